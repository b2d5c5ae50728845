"""Two bare trips through the broker: answers each event, unread, with a decision's length."""

import sys

from confluent_kafka import Consumer, Producer, TopicPartition


def main():
    brokers, events, _, decisions, _, _, length = sys.argv[1:]
    connection, answer = {"bootstrap.servers": brokers, "log_level": 3}, bytes(int(length))
    consumer = Consumer(connection | {"group.id": "unused", "enable.auto.commit": False})
    producer = Producer(connection | {"linger.ms": 0})
    consumer.assign([TopicPartition(events, 0, 0)])
    while True:
        if not (event := consumer.poll()).error():
            producer.produce(decisions, answer, event.key(), 0)
            producer.poll(0)


if __name__ == "__main__":
    main()

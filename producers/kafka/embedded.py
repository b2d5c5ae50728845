"""A broker inside this process: librdkafka's mock cluster.

Every topic has four partitions, and each silently drops its oldest messages past 5 MiB.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from producers.kafka.settings import KafkaSettings

_START_SECONDS = 30


@contextmanager
def embedded_broker() -> Iterator[KafkaSettings]:
    from confluent_kafka import Producer

    # The cluster lives as long as the client that asked for it. Level 3 hides its greeting.
    owner = Producer({"test.mock.num.brokers": 1, "log_level": 3})
    try:
        (broker,) = owner.list_topics(timeout=_START_SECONDS).brokers.values()
        yield KafkaSettings(bootstrap_servers=f"{broker.host}:{broker.port}", embedded=True)
    finally:
        owner.close()

"""What the job is measured against: Bytewax flows over its stock Kafka connectors."""

import json
import sys

from bytewax import operators as op
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.testing import run_main

from benchmarks import obvious
from producers.kafka.settings import KafkaSettings, TopicSettings

# The job's own settings, so that no baseline loses by a default's pauses.
FETCHING = {"fetch.queue.backoff.ms": "5", "fetch.wait.max.ms": "100", "log_level": "3"}
SENDING = {"linger.ms": "1", "enable.idempotence": "true"}


def source(kafka, topics, tail=False):
    names = [topics.events, topics.labels]
    return KafkaSource([kafka.bootstrap_servers], names, tail=tail, add_config=FETCHING)


def sink(kafka):
    return KafkaSink([kafka.bootstrap_servers], None, add_config=SENDING)


def copying_flow(kafka, topics, tail=False):
    """Events to the decisions topic and labels to the outcomes topic, unread."""
    targets = {topics.events: topics.decisions, topics.labels: topics.outcomes}
    flow = Dataflow("copy")
    read = op.input("read", flow, source(kafka, topics, tail))
    moved = op.map(
        "move", read, lambda one: KafkaSinkMessage(one.key, one.value, targets[one.topic])
    )
    op.output("write", moved, sink(kafka))
    return flow


def obvious_flow(kafka, topics, boosters):
    """JSON, `predict` and one Boltzmann learner in NumPy, all per event."""

    def parse(record):
        message = obvious.score(boosters, json.loads(record.value))
        return message.get("key", "default"), message

    def decide(state, message):
        energies, waiting = state = state or (obvious.no_energies(boosters), {})
        if "scores" in message:
            decision, context = obvious.decide(energies, message)
            waiting[message["id"]] = context, decision["action"]
            return state, (topics.decisions, decision)
        if message["id"] not in waiting:
            return state, (topics.dead_letters, message)
        outcome = obvious.learn(energies, *waiting.pop(message["id"]), message)
        return state, (topics.outcomes, outcome)

    def encode(item):
        key, (topic, message) = item
        return KafkaSinkMessage(key, json.dumps(message), topic)

    flow = Dataflow("obvious")
    parsed = op.map("parse", op.input("read", flow, source(kafka, topics)), parse)
    op.output(
        "write", op.map("encode", op.stateful_map("decide", parsed, decide), encode), sink(kafka)
    )
    return flow


def main():
    """The copying flow, until it is killed."""
    brokers, *names = sys.argv[1:]
    topics = TopicSettings(**dict(zip(TopicSettings.__struct_fields__, names, strict=False)))
    run_main(copying_flow(KafkaSettings(bootstrap_servers=brokers), topics, tail=True))


if __name__ == "__main__":
    main()

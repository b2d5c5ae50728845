"""The job's messages with chosen contents, and a way to put them on topics."""

from contextlib import closing

import msgspec
from confluent_kafka import Consumer, Producer, TopicPartition

from flows.messages import DeadLetter, Decision, Offsets, Outcome, Versions
from producers.kafka.connection import librdkafka_config

NOON = 1_700_049_600_000
"""2023-11-15T12:00:00Z"""
HOSTILE = '</td><img src=x onerror="document.title=1337">[bold]{{7*7}}\x1b[2J\x07\n\u202e&#"\''


def decision(id="a", action="allow", *, partition=0, models="m1", **fields):
    defaults = {
        "key": "default",
        "time": NOON,
        "probabilities": {"allow": 0.75, "block": 0.25},
        "scores": [0.2],
        "baseline": "allow",
        "decided_by": "threshold",
        "versions": Versions(models, "s1", "j1"),
        "offsets": Offsets(partition, 7, 3),
    }
    return Decision(version=1, id=id, action=action, **defaults | fields)


def outcome(sequence, label, action, baseline, **fields):
    """At a cost of 1 for either mistake."""

    def cost(chosen):
        return None if label is None else float((chosen == "block") != (label == "1"))

    defaults = {
        "id": "a",
        "key": "default",
        "time": NOON,
        "label_time": NOON + 3_600_000,
        "revision": 0,
        "job": "j1",
        "status": "labelled",
        "probabilities": {"allow": 0.75, "block": 0.25},
        "scores": [0.2],
        "cost": cost(action),
        "baseline_cost": cost(baseline),
        "weight": 1.0,
    }
    chosen = {"sequence": sequence, "label": label, "action": action, "baseline": baseline}
    return Outcome(version=1, **chosen, **defaults | fields)


def letter(topic, offset, kind="malformed", message=b"{", **fields):
    defaults = {"reason": "event: cut off", "partition": 0, "timestamp": -1, "key": b"default"}
    defaults["length"] = len(message)
    return DeadLetter(1, kind, topic=topic, offset=offset, message=message, **defaults | fields)


def publish(kafka, topic, messages, partition=0, **record):
    """Bytes go as they are, anything else as JSON."""
    producer = Producer(librdkafka_config(kafka) | {"linger.ms": 1})
    for message in messages:
        value = message if isinstance(message, bytes) else msgspec.json.encode(message)
        producer.produce(topic, value, partition=partition, **record)
    assert producer.flush(60) == 0


def commit(kafka, topic, offset, metadata=b"", partitions=(0,)):
    """As the job does at a checkpoint."""
    with closing(Consumer(librdkafka_config(kafka) | {"group.id": kafka.group})) as consumer:
        positions = [TopicPartition(topic, one, offset, metadata.decode()) for one in partitions]
        consumer.commit(offsets=positions, asynchronous=False)

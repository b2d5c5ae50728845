"""A job's `Progress` with chosen contents."""

import msgspec
from confluent_kafka import TopicPartition

from flows.messages import JobDescription, Progress
from tests.support.job_outputs import NOON


def described(**fields):
    defaults = {"id": "j1", "decisions_topic": "decisions", "models_version": "m1"}
    defaults |= {"shadow": False, "frozen": False, "feedback": "full"}
    return JobDescription(**defaults | {"checkpoint_interval": 10_000} | fields)


def progress(sent=NOON, **fields):
    defaults = {"time": sent, "waiting": 0, "keys": 1, "counts": {}, "job": described()}
    return Progress(1, **defaults | {"sent": sent, "interval": 5000} | fields)


def committed(*partitions, offset=8):
    """As Kafka gives them. None stands for a partition without an offset."""
    return [
        TopicPartition("events", number, offset, msgspec.json.encode(one).decode())
        for number, one in enumerate(partitions)
        if one
    ]

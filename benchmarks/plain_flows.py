"""What the job is measured against: Bytewax flows over its stock Kafka connectors."""

import json
import math

import lightgbm
import numpy as np
from bytewax import operators as op
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow

from learners.classifiers.folder import model_paths

BETA, KEPT = 100.0, math.exp(-0.1)
COSTS = 1 - np.eye(2)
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


def load_boosters(folder):
    return [lightgbm.Booster(model_file=path) for path in model_paths(folder)]


def obvious_flow(kafka, topics, boosters):
    """JSON, `predict` and one Boltzmann learner in NumPy, all per event."""

    def parse(record):
        message = json.loads(record.value)
        if "features" in message:
            row = np.array([message.pop("features")], np.float32)
            message["scores"] = [float(one.predict(row, num_threads=1)[0]) for one in boosters]
        return message.get("key", "default"), message

    def decide(state, message):
        energies, waiting = state = state or (np.zeros((2 * len(boosters), 2)), {})
        if "scores" in message:
            scores = np.array(message["scores"])
            context = np.column_stack([1 - scores, scores]).ravel() / len(scores)
            weights = np.exp(-BETA * (energies - energies.min(axis=1, keepdims=True)))
            chances = context @ (weights / weights.sum(axis=1, keepdims=True))
            action = int(np.random.random() < chances[1])
            waiting[message["id"]] = context, action
            return state, (topics.decisions, message | {"action": action, "p": chances.tolist()})
        if message["id"] not in waiting:
            return state, (topics.dead_letters, message)
        context, action = waiting.pop(message["id"])
        energies *= KEPT
        energies += np.outer(context, COSTS[message["label"]])
        return state, (topics.outcomes, message | {"cost": COSTS[message["label"], action]})

    def encode(item):
        key, (topic, message) = item
        return KafkaSinkMessage(key, json.dumps(message), topic)

    flow = Dataflow("obvious")
    parsed = op.map("parse", op.input("read", flow, source(kafka, topics)), parse)
    op.output(
        "write", op.map("encode", op.stateful_map("decide", parsed, decide), encode), sink(kafka)
    )
    return flow

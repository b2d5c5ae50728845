"""`Client.decide`: its round trip against plain Kafka clients', and its CPU for others' decisions.

python -m benchmarks.client [MODELS TABLE]
"""

import argparse
import itertools
import json
import multiprocessing
import time

import numpy as np
from confluent_kafka import Producer

from benchmarks import latency
from benchmarks.stage import open_stage
from benchmarks.targets import show
from boltzflow import Decision
from producers.kafka.connection import librdkafka_config
from tests.support.brokers import read_topic
from tests.support.topics import connect

RATE, EVENTS, DECISIONS = 40, 30, 30_000


def round_trips(stage):
    workload, numbers = stage.workload, itertools.count()
    (side,) = stage.sides("job")

    def through(client):
        due, answered = time.perf_counter() + np.arange(1, EVENTS + 1) / RATE, []
        for moment, number in zip(due, numbers, strict=False):
            time.sleep(max(0, moment - time.perf_counter()))
            answer = client.decide(number, workload.rows[number], key="key0", timeout=60)
            answered.append(time.perf_counter())
            assert isinstance(answer, Decision)
        return 1000 * (np.array(answered) - due)

    def measure(_):
        if next(is_client):
            # Anew each turn, since it would read the plain turn's decisions too.
            with connect(workload.kafka, side.topics) as client:
                client.connect()
                times = through(client)
            side.wait_for(EVENTS)
            return times
        return side.one_by_one(stage.prompt_producer, RATE, EVENTS)

    is_client = itertools.cycle([True, False])
    times = latency.in_turns([side, side], 5, measure)
    latency.describe("One event at a time", ("Client.decide", "plain clients"), times)
    show("Client.decide's round trip, over plain clients'", *latency.compare(*times, 50))
    return read_topic(workload.kafka, side.topics.decisions)[-1].value


def reading_cpu(workload, decision, key):
    """Microseconds for a decision of this key, while a call with the key "own" is waiting."""
    topics = workload.new_topics()
    last = json.loads(decision) | {"id": "last", "key": "own"}
    last["offsets"] = {"partition": 0, "event": 0, "label": 0}
    writer = multiprocessing.get_context("spawn").Process(
        target=write, args=(workload.kafka, topics, key, decision, json.dumps(last))
    )
    with connect(workload.kafka, topics) as client:
        client.connect()
        writer.start()
        start = time.process_time()
        assert isinstance(client.decide("last", [1], key="own", timeout=60), Decision)
        seconds = time.process_time() - start
    writer.join()
    return 1e6 * seconds / DECISIONS


def write(kafka, topics, key, decision, last):
    """At 10,000 a second, in batches of ten."""
    producer, start = Producer(librdkafka_config(kafka) | {"linger.ms": 1}), time.monotonic()
    for number in range(DECISIONS):
        if number % 10 == 0:
            time.sleep(max(0, start + number / 10_000 - time.monotonic()))
            producer.poll(0)
        producer.produce(topics.decisions, decision, key)
    producer.produce(topics.decisions, last, "own")
    producer.flush()


def main():
    with open_stage(argparse.ArgumentParser(description=__doc__.splitlines()[0])) as (stage, _):
        decision = round_trips(stage)
        other, own = (reading_cpu(stage.workload, decision, key) for key in ("other", "own"))
    print(
        f"CPU µs for another caller's decision of {len(decision)} bytes: {other:.1f}, "
        f"or {own:.1f} if it has the key of a waiting call"
    )


if __name__ == "__main__":
    main()

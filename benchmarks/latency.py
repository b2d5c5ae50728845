"""From an event produced to its decision consumed, for the job and for a flow that only copies.

    python -m benchmarks.latency [MODELS TABLE]

Both run in processes of their own and take turns at a quarter of the job's full load, with a label
for every event. Full load is the rate at which the job works off a backlog on one core.
"""

import argparse
import itertools
import multiprocessing
import time

import numpy as np
from bytewax.testing import run_main
from confluent_kafka import Consumer, TopicPartition

from benchmarks.job import job_cpu
from benchmarks.plain_flows import copying_flow
from benchmarks.workload import LABEL_DELAY, add_arguments, open_workload
from flows.kafka.config import consumer_config
from flows.launch import run_job
from flows.settings.tree import JobSettings, ModelSettings, Settings

BACKLOG = 20_000


def run_copying_flow(settings):
    run_main(copying_flow(settings.kafka, settings.topics, tail=True))


class Contestant:
    def __init__(self, workload, target):
        self._workload, self._topics = workload, workload.new_topics()
        self._numbers = itertools.count()
        settings = Settings(
            kafka=workload.kafka,
            topics=self._topics,
            models=ModelSettings(path=str(workload.models)),
            job=JobSettings(state=str(workload.folder / "state")),
        )
        self.process = multiprocessing.get_context("spawn").Process(
            target=target, args=(settings,), daemon=True
        )
        self.process.start()
        self._consumer = Consumer(consumer_config(workload.kafka))
        self._consumer.assign([TopicPartition(self._topics.decisions, 0, 0)])

    def latencies(self, rate, seconds):
        """In milliseconds, from when each event was due, so that a stalled sender hides nothing."""
        due = time.perf_counter() + np.arange(int(rate * seconds)) / rate
        sent, answered = 0, []
        while len(answered) < len(due):
            assert self.process.is_alive()
            while sent < len(due) and due[sent] <= time.perf_counter():
                number, sent = next(self._numbers), sent + 1
                self._workload.send_event(self._topics, number)
                if number >= LABEL_DELAY:
                    self._workload.send_label(self._topics, number - LABEL_DELAY)
            self._workload.producer.poll(0)
            found = self._consumer.consume(1000, 0.001)
            answered += [time.perf_counter()] * sum(not one.error() for one in found)
        return 1000 * (np.array(answered) - due)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_arguments(parser)
    parser.add_argument("--seconds", type=float, default=4, help="of each turn")
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    with open_workload(arguments) as workload:
        job_cpu(workload, workload.filled_topics(1000))
        rate = BACKLOG / job_cpu(workload, workload.filled_topics(BACKLOG))[0] / 4
        sides = {
            "job": Contestant(workload, run_job),
            "copy": Contestant(workload, run_copying_flow),
        }
        # The first two let each side start, load its code and warm the broker's.
        turns = [
            [side.latencies(rate, arguments.seconds) for side in sides.values()]
            for _ in range(2 + arguments.turns)
        ][2:]
        for side in sides.values():
            side.process.kill()
    print(f"At {rate:,.0f} events a second:")
    pooled = np.percentile(np.concatenate(turns, axis=1), [50, 99], axis=1)
    for name, (median, worst) in zip(sides, pooled.T, strict=True):
        print(f"  {name:<5} median {median:.1f} ms, p99 {worst:.1f} ms")
    ratios = np.divide(*np.percentile(turns, 99, axis=2).T)
    print(
        f"p99 over the copying flow's: {pooled[1, 0] / pooled[1, 1]:.2f}  "
        f"(turns {ratios.min():.2f} to {ratios.max():.2f}; target 3 or less)"
    )


if __name__ == "__main__":
    main()

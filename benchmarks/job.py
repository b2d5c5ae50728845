"""The whole job's CPU on Apache Kafka, against the obvious Bytewax job and a flow that only copies.

    python -m benchmarks.job [MODELS TABLE]

Every flow works off a backlog in this process, and is charged the CPU of all its threads from its
first connection to its last. Loading models and compiled code is left out on every side.
"""

import argparse
import tempfile
import time
from contextlib import closing

import numpy as np
from bytewax.testing import run_main

from benchmarks.plain_flows import copying_flow, load_boosters, obvious_flow
from benchmarks.workload import add_arguments, open_workload
from flows.graph import build
from flows.job.startup import Runtime
from flows.settings.tree import JobSettings, Settings

OBVIOUS_EVENTS = 1000


class TimedScorer:
    def __init__(self, scorer):
        self._scorer, self.seconds = scorer, 0.0

    def __getattr__(self, name):
        return getattr(self._scorer, name)

    def score(self, features):
        start = time.thread_time()
        scored = self._scorer.score(features)
        self.seconds += time.thread_time() - start
        return scored


def cpu_of(flow):
    start = time.process_time()
    run_main(flow)
    return time.process_time() - start


def job_cpu(workload, inputs):
    """In all, and without scoring."""
    scorer, topics = TimedScorer(workload.scorer), workload.new_topics(inputs=inputs)
    with tempfile.TemporaryDirectory(dir=workload.folder) as state:
        settings = Settings(
            kafka=workload.kafka, topics=topics, job=JobSettings(state=state, until_end=True)
        )
        with closing(Runtime(settings, scorer)) as runtime:
            seconds = cpu_of(build(runtime))
    return seconds, seconds - scorer.seconds


def measure(workload, events, turns):
    """Microseconds an event, by name and turn."""
    kafka, boosters = workload.kafka, load_boosters(workload.models)
    plain, tenth = workload.filled_topics(events), workload.filled_topics(events // 10)
    keyed = workload.filled_topics(events, keys=1000)
    texts = workload.filled_topics(OBVIOUS_EVENTS, as_json=True)
    job_cpu(workload, tenth)
    names, rows = ("job", "rest", "copy", "obvious", "tenth", "keys"), []
    for _ in range(turns):
        seconds = [
            *job_cpu(workload, plain),
            cpu_of(copying_flow(kafka, workload.new_topics(inputs=plain))),
            cpu_of(obvious_flow(kafka, workload.new_topics(inputs=texts), boosters)),
            job_cpu(workload, tenth)[0],
            job_cpu(workload, keyed)[0],
        ]
        rows.append(1e6 * np.array(seconds) / [*[events] * 3, OBVIOUS_EVENTS, events // 10, events])
    return dict(zip(names, np.array(rows).T, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_arguments(parser)
    parser.add_argument("--events", type=int, default=50_000)
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    with open_workload(arguments) as workload:
        cpu = measure(workload, arguments.events, arguments.turns)
    print(
        "CPU µs an event:", ", ".join(f"{name} {np.median(one):,.1f}" for name, one in cpu.items())
    )
    for title, ratios, target in (
        (
            "Events per CPU second, over the obvious job's",
            cpu["obvious"] / cpu["job"],
            "15 or more",
        ),
        ("CPU without scoring, over the copying flow's", cpu["rest"] / cpu["copy"], "3 or less"),
        ("CPU for ten times the events", 10 * cpu["job"] / cpu["tenth"], "11 or less"),
        ("CPU for a thousand keys, over one", cpu["keys"] / cpu["job"], "2 or less"),
    ):
        spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
        print(f"{title:<47}{np.median(ratios):>6.2f}  ({spread}; target {target})")


if __name__ == "__main__":
    main()

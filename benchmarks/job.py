"""The whole job's CPU on Apache Kafka, against the obvious Bytewax job and a flow that only copies.

    python -m benchmarks.job [MODELS TABLE] [--scaling]

Every flow works off a backlog in this process, and is charged the CPU of all its threads from its
first connection to its last. Loading models and compiled code is left out on every side.
"""

import argparse
import tempfile
import time
from contextlib import closing

import numpy as np
from bytewax.testing import run_main

from benchmarks import cores
from benchmarks.obvious import load_boosters
from benchmarks.plain_flows import copying_flow, obvious_flow
from benchmarks.targets import show
from benchmarks.workload import add_arguments, open_workload
from flows.graph import build
from flows.job.startup import Runtime
from flows.settings.tree import JobSettings, Settings
from learners.classifiers.folder import model_paths
from learners.classifiers.scorers import Scorers

EVENTS, OBVIOUS_EVENTS = 50_000, 1000


class TimedScorers(Scorers):
    seconds = 0.0

    def score(self, features):
        start = time.thread_time()
        scored = super().score(features)
        self.seconds += time.thread_time() - start
        return scored


def cpu_of(flow):
    start = time.process_time()
    run_main(flow)
    return time.process_time() - start


def job_cpu(workload, inputs):
    """In all, and without scoring."""
    scorer, topics = TimedScorers(workload.scorer), workload.new_topics(inputs=inputs)
    with tempfile.TemporaryDirectory(dir=workload.folder) as state:
        settings = Settings(
            kafka=workload.kafka, topics=topics, job=JobSettings(state=state, until_end=True)
        )
        with cores.on(cores.FLOW), closing(Runtime(settings, scorer)) as runtime:
            seconds = cpu_of(build(runtime))
    return seconds, seconds - scorer.seconds


def plain_cpu(workload, inputs, build_flow, *arguments):
    topics = workload.new_topics(inputs=inputs)
    with cores.on(cores.FLOW):
        return cpu_of(build_flow(workload.kafka, topics, *arguments))


def warm_up(workload):
    job_cpu(workload, workload.filled_topics(2000))


def in_turns(turns, measures):
    """Microseconds an event, by name and turn. Each measure gives seconds an event."""
    rows = [[1e6 * measure() for measure in measures.values()] for _ in range(turns)]
    cpu = dict(zip(measures, np.array(rows).T, strict=True))
    print(
        "CPU µs an event:", ", ".join(f"{name} {np.median(one):,.1f}" for name, one in cpu.items())
    )
    return cpu


def run(workload, events=EVENTS, turns=3):
    """Gives the job's full load, in events a second."""
    boosters = load_boosters(model_paths(workload.models))
    warm_up(workload)
    plain = workload.filled_topics(events)
    texts = workload.filled_topics(OBVIOUS_EVENTS, as_json=True)
    measures = {
        "job": lambda: job_cpu(workload, plain)[0] / events,
        "obvious": lambda: plain_cpu(workload, texts, obvious_flow, boosters) / OBVIOUS_EVENTS,
    }
    cpu = in_turns(turns, measures)
    ratios = cpu["obvious"] / cpu["job"]
    show("Events per CPU second, over the obvious job's", np.median(ratios), ratios, at_least=35)
    return 1e6 / np.median(cpu["job"])


def scaling(workload, events, turns):
    plain, tenth = workload.filled_topics(events), workload.filled_topics(events // 10)
    keyed = workload.filled_topics(events, keys=1000)
    measures = {
        "job": lambda: job_cpu(workload, plain)[0] / events,
        "without scoring": lambda: job_cpu(workload, plain)[1] / events,
        "copy": lambda: plain_cpu(workload, plain, copying_flow) / events,
        "a tenth": lambda: job_cpu(workload, tenth)[0] / (events // 10),
        "keys": lambda: job_cpu(workload, keyed)[0] / events,
    }
    cpu = in_turns(turns, measures)
    for title, ratios, target in (
        ("CPU without scoring, over the copying flow's", cpu["without scoring"] / cpu["copy"], 3),
        ("CPU for ten times the events", 10 * cpu["job"] / cpu["a tenth"], 11),
        ("CPU for a thousand keys, over one", cpu["keys"] / cpu["job"], 2),
    ):
        show(title, np.median(ratios), ratios, at_most=target)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_arguments(parser)
    parser.add_argument("--events", type=int, default=EVENTS)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--scaling", action="store_true", help="also by events and by keys")
    arguments = parser.parse_args()
    with open_workload(arguments, pinned=True) as workload:
        run(workload, arguments.events, arguments.turns)
        if arguments.scaling:
            scaling(workload, arguments.events, arguments.turns)


if __name__ == "__main__":
    main()

"""From when an event was due until its decision is read.

    python -m benchmarks.latency [MODELS TABLE]

One event at a time, the job is compared with two bare trips through the broker. At a quarter of its
full load, with a label for every event, it is compared with a flow that only copies. Full load is
the rate at which the job works off a backlog on its core.
"""

import argparse
import time

import numpy as np

from benchmarks import job
from benchmarks.stage import open_stage
from benchmarks.targets import show

BACKLOG = 20_000
_SETTLING = 0.15
"""Seconds for what fell due while a flow was paused."""


def in_turns(sides, turns, measure):
    """[side, turn, event]. A first turn warms the broker's code, and is left out."""
    times = []
    for _ in range(1 + turns):
        for side in sides:
            with side.turn():
                time.sleep(_SETTLING)
                times.append(measure(side))
    return np.reshape(times, (1 + turns, len(sides), -1)).swapaxes(0, 1)[:, 1:]


def compare(ours, theirs, percentile):
    """The ratio over all turns, and that of each."""
    whole = np.percentile(ours, percentile) / np.percentile(theirs, percentile)
    return whole, np.divide(*np.percentile([ours, theirs], percentile, axis=2))


def describe(title, names, times):
    figures = (
        "{} {:.2f} and {:.1f}".format(name, *np.percentile(own, [50, 99]))
        for name, own in zip(names, times, strict=True)
    )
    print(f"{title}, median and p99 in ms: {', '.join(figures)}")


def round_trips(stage, names, turns=5):
    times = in_turns(
        stage.sides(*names),
        turns,
        lambda side: side.one_by_one(stage.prompt_producer, rate=40, events=30),
    )
    describe("One event at a time", names, times)
    return times


def run(stage, full_load, turns=5, seconds=2):
    times = round_trips(stage, ("job", "bare"), turns)
    show("One event's round trip, over two bare trips", *compare(*times, 50), at_most=1.5)
    names, rate = ("job", "copy"), full_load / 4
    times = in_turns(stage.sides(*names), turns, lambda side: side.at_rate(rate, seconds))
    describe(f"At {rate:,.0f} events a second", names, times)
    for name, percentile, target in (("median", 50, 1.3), ("p99", 99, 1.5)):
        title = f"At a quarter of full load, {name} over the copying flow's"
        show(title, *compare(*times, percentile), at_most=target)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=2, help="of each turn under load")
    parser.add_argument("--turns", type=int, default=5)
    with open_stage(parser) as (stage, arguments):
        job.warm_up(workload := stage.workload)
        full_load = BACKLOG / job.job_cpu(workload, workload.filled_topics(BACKLOG))[0]
        run(stage, full_load, arguments.turns, arguments.seconds)


if __name__ == "__main__":
    main()

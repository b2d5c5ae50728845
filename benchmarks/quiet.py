"""What the job costs with little or nothing to do.

    python -m benchmarks.quiet [MODELS TABLE] [--only idle|trickle]

On a trickle it is compared with a flow that only copies. Idle, 64 partitions are compared with one.
"""

import argparse
import time

import numpy as np

from benchmarks.stage import PARTITIONS, open_stage
from benchmarks.targets import show
from flows.settings.tree import JobSettings
from producers.messages.times import duration

RATE = 100
_CHECKPOINT_SECONDS = duration(JobSettings().checkpoint_interval) / 1000
_SETTLING = 7
"""Seconds for what fell due in the pause, and for the partitions to stop answering each other."""


def trickle(stage, turns=4, seconds=1.5):
    """A checkpoint that falls due while the job is paused is charged to its next turn."""
    sides, shares = stage.sides("job", "copy"), []
    for side in turns * sides:
        start = side.cpu_seconds()
        with side.turn():
            side.at_rate(RATE, seconds)
        shares.append((side.cpu_seconds() - start) / seconds)
    job, copy = np.reshape(shares, (turns, 2)).T
    print(f"At {RATE} events a second, of a core: job {job.mean():.1%}, copy {copy.mean():.1%}")
    title = f"CPU at {RATE} events a second, over the copying flow's"
    show(title, job.sum() / copy.sum(), job / copy, at_most=1.5)


def idle(stage):
    """Both during the same whole checkpoint interval, once their last events have been saved."""
    sides = stage.sides("job", "wide job")
    saved = max(side.last_sent for side in sides) + _CHECKPOINT_SECONDS
    with sides[0].turn(), sides[1].turn():
        time.sleep(max(0, saved - time.monotonic()) + _SETTLING)
        start = np.array([side.cpu_seconds() for side in sides])
        time.sleep(_CHECKPOINT_SECONDS)
        shares = ([side.cpu_seconds() for side in sides] - start) / _CHECKPOINT_SECONDS
        threads, descriptors = ([side.count(what) for side in sides] for what in ("task", "fd"))
    print(
        f"Idle, with 1 and {PARTITIONS} partitions: {shares[0]:.2%} and {shares[1]:.2%} of a core,",
        "{} and {} threads, {} and {} descriptors".format(*threads, *descriptors),
    )
    for name, (one, many) in (("CPU", shares), ("threads", threads), ("descriptors", descriptors)):
        show(f"Idle {name} at {PARTITIONS} partitions, over one's", many / one, at_most=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=("idle", "trickle"))
    with open_stage(parser) as (stage, arguments):
        for measure in (idle, trickle):
            if arguments.only in (None, measure.__name__):
                measure(stage)


if __name__ == "__main__":
    main()

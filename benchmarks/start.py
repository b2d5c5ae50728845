"""The job's CPU up to its first decision, without compiled code on disk and with it.

    python -m benchmarks.start [MODELS TABLE] [--turns N]

Each start is a new process with a new state, and finds one event waiting. A first start has an
empty NUMBA_CACHE_DIR, and the warm one that follows it has what that left there. Kernels that
came with a wheel serve both.
"""

import argparse
import tempfile
from contextlib import closing

import numpy as np

from benchmarks.stage import Side
from benchmarks.targets import show
from benchmarks.workload import add_arguments, open_workload
from tests.support.command import command_line


def cpu_to_first_decision(workload, cache):
    topics = workload.new_topics()
    state = workload.folder / f"{topics.events}-state"
    run = command_line("run", "--models", workload.models, "--state", state)
    with closing(Side(workload, topics, ["env", f"NUMBA_CACHE_DIR={cache}", *run])) as job:
        job.one_by_one(workload.producer, rate=1000, events=1)
        return job.cpu_seconds()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=1)
    add_arguments(parser)
    arguments, seconds = parser.parse_args(), []
    with open_workload(arguments, pinned=True) as workload:
        for _ in range(arguments.turns):
            cache = tempfile.mkdtemp(dir=workload.folder)
            seconds.append([cpu_to_first_decision(workload, cache) for _ in ("first", "warm")])
    first, warm = np.transpose(seconds)
    print(
        f"CPU seconds to the first decision: {np.median(first):.1f} at a first start,",
        f"{np.median(warm):.1f} at a warm one",
    )
    title = "CPU from a first start, over a warm start's"
    show(title, np.median(first / warm), first / warm, at_most=4)


if __name__ == "__main__":
    main()

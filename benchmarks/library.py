"""What a call to `boltzflow.Engine` costs, and what its state takes.

    python -m benchmarks.library [--waiting N]

One model of 200 trees reads 6 features, so that the figures are the engine's and not the scorer's.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import boltzflow
from tests.support.models import examples, saved, trained

ROWS, CALLS = 10_000, 3000


def seconds_of(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--waiting", type=int, default=1_000_000)
    frames = parser.parse_args().waiting // ROWS
    features, labels = examples(rows=ROWS)
    columns = {f"Column_{at}": column for at, column in enumerate(features.T)} | {"label": labels}

    def frame(number):
        return columns | {"id": np.arange(ROWS) + number * ROWS}

    with tempfile.TemporaryDirectory() as name:
        models = saved(Path(name, "models"), a=trained(features, labels, rounds=200))
        engine = boltzflow.Engine(models)
        engine.decide_many(frame(-1))
        engine.learn_many(frame(-1))
        times = {
            "decide": seconds_of(
                lambda: [engine.decide(f"e{n}", features[n]) for n in range(CALLS)]
            )
            / CALLS,
            "learn": seconds_of(lambda: [engine.learn(f"e{n}", labels[n]) for n in range(CALLS)])
            / CALLS,
            "decide_many": seconds_of(lambda: engine.decide_many(frame(-2))) / ROWS,
            "learn_many": seconds_of(lambda: engine.learn_many(frame(-2))) / ROWS,
        }
        for call, seconds in times.items():
            print(f"{call:<12} {seconds * 1e6:6.1f} µs a row")
        before = peak_bytes()
        for start in (0, frames, 2 * frames):
            for number in range(start, start + frames):
                engine.decide_many(frame(number))
            grown, waiting = (peak_bytes() - before) / 2**20, engine.counts()["waiting"]
            print(f"{(start + frames) * ROWS:,} events, {waiting:,} waiting: {grown:,.0f} MB more")
        state = Path(name, "state")
        print(f"save {seconds_of(lambda: engine.save(state)):.1f} s")
        print(f"load {seconds_of(lambda: boltzflow.Engine.load(state)):.1f} s")


if __name__ == "__main__":
    main()

"""How often the monitor's top cries wolf, and how soon it names a bad key.

    python -m benchmarks.attention [steady] [delay] [speed] [--seed N] [--real DECISIONS ...]

DECISIONS is the decisions.parquet of a backtest with two labels and equal costs.
"""

import argparse
import time
from collections import Counter, defaultdict
from itertools import product

import numpy as np
import pyarrow.parquet as pq

from flows.messages import Limits
from flows.text import span
from tests.support.watched_streams import (
    DAY,
    FAULTS,
    HOUR,
    beyond_chance,
    decided_by_engine,
    from_backtest,
    look,
    new_tally,
    steady,
    watch,
)

DAYS = 14
RANKS = 10, 100, 500
"""Of the bad keys among 1,000, the busiest first."""


def audited(stream):
    stream.audit(0.05)
    return stream


def too_low(stream):
    """Scores that the learner soon corrects, which doubles its block rate."""
    stream.margins -= 3
    return stream


STEADY = {
    "unit costs": steady,
    "money costs": lambda **size: steady(money=True, **size),
    "5% audit": lambda **size: audited(steady(**size)),
    "daily cycle": lambda **size: steady(cycle=True, **size),
    "real learner": lambda **size: decided_by_engine(steady(**size)),
    "real learner, poor baseline": lambda **size: decided_by_engine(too_low(steady(**size))),
}


def false_alarms(seed, kinds, streams):
    print("stream, keys: looks | with a concern, on day one | with only an alert's | keys named")
    for kind in kinds:
        for keys in (3, 100, 5000):
            looks, named = Counter(), 0
            for own in range(seed, seed + streams):
                stream = STEADY[kind](seed=own, keys=keys, events=200_000, span=DAYS * DAY)
                times = np.arange(stream.times[0] + HOUR, stream.times[-1], HOUR)
                found = list(watch(stream, times))
                for hour, each in enumerate(found):
                    tested = bool(beyond_chance(each))
                    looks["all"] += 1
                    looks["any"] += tested
                    looks["first"] += tested and hour < 24
                    looks["alert"] += bool(each.top) and not tested
                named += len({key for each in found for key in each.by_key})
            print(
                f"{kind}, {keys}: {looks['all']} | {looks['any']}, {looks['first']} | "
                f"{looks['alert']} | {named}",
                flush=True,
            )


def delays(stream, start, faults, found):
    """Adds each faulty key's events and time until it is named, or infinity, to `found`."""
    for (fault, _), key in faults.items():
        FAULTS[fault](stream, stream.rows(start, key=key))
    waits, waiting = np.geomspace(60_000, 4 * DAY, 70), dict(faults)
    for wait, each in zip(waits, watch(stream, start + waits), strict=True):
        for case, key in list(waiting.items()):
            if f"k{key}" in each.by_key:
                found[case].append((stream.rows(start, start + wait, key).sum(), wait))
                del waiting[case]
    for case in waiting:
        found[case].append((np.inf, np.inf))


def print_delays(found):
    for (fault, size), results in sorted(found.items()):
        events, wait = np.quantile(results, 0.5, axis=0, method="higher")
        median = f"{events:.0f} events, {span(wait)}" if wait < np.inf else "over 4 d"
        print(f"{fault}, {size}: {median} ({np.isfinite(results)[:, 0].sum()} of {len(results)})")


def simulated_delays(seed, streams):
    """Keys of neighbouring ranks take the different faults of one stream."""
    print("fault, the key's rank: median delay (streams in which it was found within 4 days)")
    faults = {(fault, rank): rank + at for at, fault in enumerate(FAULTS) for rank in RANKS}
    found = defaultdict(list)
    for own in range(seed, seed + streams):
        stream = steady(own, keys=1000, events=600_000, span=DAYS * DAY)
        delays(stream, stream.at(10 / DAYS), faults, found)
    print_delays(found)
    print("events a day:", [int((stream.keys == rank + 3).sum() / DAYS) for rank in RANKS])


def real(path, seed):
    """What it names as it is, and then how soon it finds faults put into the busiest key."""
    table = pq.read_table(path)
    stream = from_backtest(table)
    found = list(watch(stream, np.linspace(stream.times[0] + HOUR, stream.times[-1], 1000)))
    titles = Counter(one.title for each in found for one in each.top)
    keys = {key for each in found for key in each.by_key}
    print(f"{path}: {sum(bool(each.top) for each in found)} of 1000 looks, {len(keys)} keys")
    print(f"at most {max(len(each.top) for each in found)} at once: {dict(titles)}")
    busiest, waited = np.bincount(stream.keys).argmax(), defaultdict(list)
    shares = np.random.default_rng(seed).uniform(0.1, 0.9, 9)
    for fault, share in product(("blocks everything", "labels flip"), shares):
        stream = from_backtest(table)
        delays(stream, stream.at(share), {(fault, "the busiest key"): busiest}, waited)
    print_delays(waited)


def speed(seed):
    """Against reading the same stream, in the same run."""
    stream, tally = steady(seed, keys=10_000, events=1_500_000, span=60 * DAY), new_tally()
    FAULTS["scores shift"](stream, stream.rows(stream.at(0.97)) & (stream.keys % 10 == 9))
    start = time.perf_counter()
    for _ in watch(stream, np.linspace(stream.times[0], stream.times[-1], 20), tally=tally):
        pass
    read = time.perf_counter()
    named = len(look(tally, Limits(0.01, {"block": 100})).by_key)
    seconds = time.perf_counter() - read
    print(
        f"One look at {len(tally.keys.listed()):,} keys, {named} of them named: {seconds:.2f} s, "
        f"as long as making and reading {seconds / (read - start) * len(stream.keys):,.0f} events"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="steady, delay or speed")
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--streams", type=int, default=3, help="and three times as many for delay")
    parser.add_argument("--kinds", nargs="+", default=list(STEADY), choices=list(STEADY))
    parser.add_argument("--real", nargs="+", default=[], metavar="DECISIONS")
    given = parser.parse_args()
    parts = given.parts or ([] if given.real else ["steady", "delay", "speed"])
    if "steady" in parts:
        false_alarms(given.seed, given.kinds, given.streams)
    if "delay" in parts:
        simulated_delays(given.seed, 3 * given.streams)
    if "speed" in parts:
        speed(given.seed)
    for path in given.real:
        real(path, given.seed)


if __name__ == "__main__":
    main()

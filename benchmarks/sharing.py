"""Keys that learn together: what they save, and what that costs in CPU, memory and disk.

python -m benchmarks.sharing simulations [--seeds 5]
python -m benchmarks.sharing cpu [MODELS TABLE] [--events 200000] [--partitions 1 8 64]
python -m benchmarks.sharing keys [--keys 1000000]
python -m benchmarks.sharing checkpoints MODELS TABLE [--partitions 1 8]
"""

import argparse
import resource
import tempfile
import time
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.histories import print_row
from benchmarks.job import cpu_of
from benchmarks.scoring import table_rows
from benchmarks.workload import add_arguments, open_workload
from flows.graph import build
from flows.job import descriptors
from flows.job.startup import Runtime
from flows.settings.tree import DecisionSettings, JobSettings, Settings
from flows.state.store import FolderStore
from learners.engine.engine import Engine
from learners.engine.inputs import Events, Labels, ScoredBatch, steps_from
from learners.sharing.exchange import Link
from learners.sharing.replica import RoundCache
from learners.sharing.rounds import NOT_AWAITED
from producers.messages.times import now
from tests.support.engine import SECRETS, setup_from
from tests.support.keyed_streams import compromised, drifted

MODES = "none", "shared"


def simulations(arguments):
    def row(name, figures):
        found = np.array([figures(seed) for seed in range(arguments.seeds)])
        print_row(name, [f"{column.mean():.3f}/{column.max():.3f}" for column in found.T])

    def against_apart(stream):
        apart, together = (stream.run(shared=shared).ratio() for shared in (False, True))
        return apart, together, together / apart

    def flipped(seed):
        stream = drifted(seed)
        honest, hostile = (one.run().ratio(stream.keys != 0) for one in (stream, stream.flipped(0)))
        return honest, hostile, hostile / honest

    print_row("Keys that turn bad: mean/worst", ["1:5", "5:1"])
    for options in ({}, {"delay": 7}, {"bad_share": 0.5}):
        row(
            str(options),
            lambda seed, own=options: [
                compromised(seed, **own).run(costs).ratio() for costs in ((1, 5), (5, 1))
            ],
        )
    print_row("Keys", [*MODES, "ratio"])
    for opposite in (None, "labels", "leaves"):
        for keys in (2, 20, 200):
            own = {"keys": keys, "opposite": opposite}
            row(str(own), lambda seed, own=own: against_apart(drifted(seed, **own)))
    print_row("One key of twenty", ["honest", "flipped", "ratio"])
    row("the other keys' cost", flipped)


def job_cpu(workload, inputs, events, sharing, live):
    topics = workload.new_topics(inputs.partitions, inputs)
    with tempfile.TemporaryDirectory(dir=workload.folder) as state:
        job, decisions = (
            JobSettings(state=state, until_end=not live),
            DecisionSettings(sharing=sharing),
        )
        settings = Settings(kafka=workload.kafka, topics=topics, job=job, decisions=decisions)
        with closing(Runtime(settings, workload.scorer)) as runtime:
            done = []

            def count(batch):
                done.append(batch)
                runtime.job.stop.asked = live and sum(done) >= events

            runtime.job.on_progress = count
            return 1e6 * cpu_of(build(runtime)) / events


def cpu(arguments):
    """On a backlog, which is live traffic unless the job is told to stop at its end."""
    descriptors.raise_soft_limit()
    events = arguments.events
    print_row("CPU µs an event", [*MODES, "ratio", "spread"])
    with open_workload(arguments) as workload:
        for partitions in arguments.partitions:
            start = now() - events - 60_000
            inputs = workload.filled_topics(events, keys=512, partitions=partitions, start=start)
            job_cpu(workload, inputs, events, "shared", live=False)
            for live in (True, False)[: 1 + (partitions > 1)]:
                turns = [
                    [job_cpu(workload, inputs, events, mode, live) for mode in MODES]
                    for _ in range(arguments.turns)
                ]
                ratios = np.divide(*np.transpose(turns)[::-1])
                name = f"{partitions} partition(s), {'live' if live else 'in step'}"
                spread = f"{ratios.min():.2f}-{ratios.max():.2f}"
                print_row(name, [*np.median(turns, axis=0), np.median(ratios), spread])


class Feed:
    """Batches of events, each with the labels of the batch before."""

    def __init__(self, setup, folder, rows=None, partitions=1):
        self.engine = Engine(
            setup.engine.for_partition(0, partitions), FolderStore(folder), SECRETS
        )
        self._setup, self._rows, self._random = setup, rows, np.random.default_rng(0)
        self._waiting, self._count = ([], [], np.zeros(0, np.int64)), 0

    def play(self, keys, moment):
        count, random = len(keys), self._random
        ids = [f"{number:032x}" for number in range(self._count, self._count + count)]
        if self._rows is None:
            features, scores = np.zeros((count, 0), np.float32), random.random((count, 1)) ** 4
        else:
            features = self._rows[random.integers(len(self._rows), size=count)]
            scores = np.full((count, self._setup.score_width), np.nan)
        events = Events(
            ids, keys, np.full(count, moment), np.zeros(count, np.int64), features, scores
        )
        scored, (names, owners, values) = self._setup.score(events), self._waiting
        labels = Labels(names, owners, np.full(len(names), moment), values, np.zeros(len(names)))
        steps = steps_from(np.full(count, len(names)), len(names))
        self.engine.process(ScoredBatch(events, scored, labels, steps))
        chances = scored.classes[:, :, 1].mean(axis=1) ** 0.7
        self._waiting = ids, keys, (random.random(count) < chances).astype(np.int64)
        self._count += count


def keys(arguments):
    """Each key has two events with their labels, and the ledger is kept small."""
    setup = setup_from(ledger={"max_entries": 10_000, "max_keys": arguments.keys})
    with tempfile.TemporaryDirectory() as folder:
        feed = Feed(setup, Path(folder))
        for number, start in enumerate([*range(0, arguments.keys, 4000)] * 2):
            feed.play(
                [f"merchant-{key:012}" for key in range(start, start + 4000)], 10**12 + number
            )
            if number % 25 == 24:
                feed.engine.release(feed.engine.snapshot())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        started, saved = time.process_time(), feed.engine.snapshot()
        print(f"{len(feed.engine.keys):,} keys: the whole process peaks at {peak:,.0f} MB")
        print(f"A checkpoint with nothing changed: {time.process_time() - started:.3f} s")
        del feed
        started = time.process_time()
        Engine(setup.engine, FolderStore(Path(folder)), SECRETS, saved)
        print(f"Opening: {time.process_time() - started:.1f} s")


def checkpoints(arguments):
    """100 events a second over 1,000 keys, with a checkpoint every 10 seconds. It counts the last
    third of the time, when the keys have had the labels to try learners of their own."""
    print_row("GB a day", ["learners", "other logs", "checkpoint", "all", "control topic"])
    for partitions in arguments.partitions:
        for mode in MODES:
            setup = setup_from(models={"path": str(arguments.models)}, decisions={"sharing": mode})
            with tempfile.TemporaryDirectory() as folder:
                written = _written(
                    setup, Path(folder), table_rows(arguments.table, setup.scorer), partitions
                )
            print_row(f"{partitions} partition(s), {mode}", [f"{one:.1f}" for one in written])


def _written(setup, folder, rows, partitions, periods=450):
    for number in range(partitions):
        (folder / str(number)).mkdir()
    feeds = [Feed(setup, folder / str(number), rows, partitions) for number in range(partitions)]
    cache, random = RoundCache(), np.random.default_rng(0)
    links = (feed.engine.link(Link(n, partitions, cache), "") for n, feed in enumerate(feeds))
    exchanges, totals, manifests, control, offset = [one for one in links if one], [], 0, 0, 0
    for period in range(periods):
        # A report a second would change no cell more, so only the last seconds have their own.
        for second, count in ((0, 800), (8, 100), (9, 100)):
            keys, moment = random.integers(1000, size=count), 10_000 * period + 1000 * second
            for exchange in exchanges:
                exchange.adopt_before(NOT_AWAITED)
            for number, feed in enumerate(feeds):
                feed.play([f"k{key}" for key in keys[keys % partitions == number]], 10**12 + moment)
            for report in [
                r for one in exchanges for r in one.reports(NOT_AWAITED, 0, 1 << 19, live=True)
            ]:
                offset, control = offset + 1, control + len(msgspec.msgpack.encode(report))
                for exchange in exchanges:
                    exchange.receive(offset - 1, report)
            for exchange in exchanges if second < 9 else ():
                exchange.catch_up(NOT_AWAITED)
        for feed in feeds:
            feed.engine.release(saved := feed.engine.snapshot())
            manifests += len(msgspec.json.encode(saved))
        ends = [[log.end for log in feed.engine.logs.values()] for feed in feeds]
        *others, learners = np.sum(ends, axis=0)
        totals.append(
            [learners, sum(others), manifests, learners + sum(others) + manifests, control]
        )
    return np.subtract(totals[-1], totals[-1 - periods // 3]) * 8640 / (periods // 3) / 1e9


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {
        run: commands.add_parser(run.__name__) for run in (simulations, cpu, keys, checkpoints)
    }
    for run, own in parsers.items():
        own.set_defaults(run=run)
    parsers[simulations].add_argument("--seeds", type=int, default=5)
    add_arguments(parsers[cpu])
    parsers[cpu].add_argument("--events", type=int, default=200_000)
    parsers[cpu].add_argument("--turns", type=int, default=3)
    parsers[cpu].add_argument("--partitions", type=int, nargs="+", default=[1, 8, 64])
    parsers[keys].add_argument("--keys", type=int, default=1_000_000)
    parsers[checkpoints].add_argument("models", type=Path)
    parsers[checkpoints].add_argument("table", type=Path)
    parsers[checkpoints].add_argument("--partitions", type=int, nargs="+", default=[1, 8])
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()

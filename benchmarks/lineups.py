"""What swaps and retraining cost and save, in whole backtests.

    python -m benchmarks.lineups swaps TRAINING STREAM --models DIR [--label-delay 7d]
    python -m benchmarks.lineups retraining TRAINING STREAM --models DIR [--hardships TEXT]
    python -m benchmarks.lineups simulations [--events 15000] [--seeds 3]

Costs are shares of the first models' static threshold's. Tables are Parquet, with labels 0 and 1.
"""

import argparse
import hashlib
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import boltzflow
from benchmarks.costs import hardships
from benchmarks.histories import RATIOS, Tables, add_table_arguments, print_row
from flows.settings.tree import Settings
from flows.training import train_table
from learners.classifiers.training import Examples, train_classifiers
from learners.retraining import challenger
from producers.messages.times import duration
from tests.support.drift import DRIFTING, LITTLE_TO_GAIN, simulate
from tests.support.lineups import NAMES, table_of

WEEK = np.timedelta64(7, "D")


def remember_challengers():
    """With every label, the costs do not change what is trained. So each is trained once."""
    known, train = {}, challenger.train_challenger

    def remembered(blocks, request):
        digest = hashlib.sha256(b"".join(b"".join(block.data) for block in blocks))
        for block in blocks:
            digest.update(block.examples[["label", "decided"]].astype("i2,i8").tobytes())
        if (key := digest.digest()) not in known:
            known[key] = train(blocks, request)
        return known[key]

    challenger.train_challenger = remembered


def summaries(table, models, **options):
    for fp, fn in RATIOS.values():
        yield boltzflow.backtest(table, models, fp_cost=fp, fn_cost=fn, **options).summary


def with_fewer_trees(models, folder, fewer):
    """The last model file loses its last trees."""
    folder.mkdir()
    *others, last = sorted(models.glob("*.txt"))
    for path in others:
        (folder / path.name).symlink_to(path.resolve())
    booster = lightgbm.Booster(model_file=last)
    booster.save_model(folder / last.name, booster.current_iteration() - fewer)
    return folder


def trained_on(table, folder):
    pq.write_table(table, path := folder.with_suffix(".parquet"))
    train_table(path, folder, Settings())
    return folder


def swaps(arguments):
    def row(name, table, schedule, figure="cost"):
        own = [*summaries(table, models, label_delay=delay, swaps=schedule)]
        usual = [one["baseline_cost"] for one in steady.setdefault(len(table), own)]
        print_row(name, [one["cost"] / cost for one, cost in zip(own, usual, strict=True)])
        if figure != "cost":
            ratios = [one[figure] / cost for one, cost in zip(own, usual, strict=True)]
            print_row("  those models' own threshold", ratios)

    models, delay, steady = arguments.models, arguments.label_delay, {}
    past, stream = pq.read_table(arguments.training), pq.read_table(arguments.stream)
    times = stream["time"].to_numpy().astype("M8[ms]")
    year = stream.slice(0, times.searchsorted(times[0] + 53 * WEEK))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        print_row(f"the first year, {len(year):,} events", RATIOS)
        row("never swapped", year, {})
        weekly = {
            (times[0] + n * WEEK).item(): with_fewer_trees(models, folder / f"week-{n}", n)
            for n in range(1, 53)
        }
        row("a tree fewer each week", year, weekly)
        print_row(f"all {len(stream):,} events", RATIOS)
        row("never swapped", stream, {})
        labels = pa.array(np.random.default_rng(0).permutation(past["label"].to_numpy()))
        shuffled = past.set_column(past.schema.get_field_index("label"), "label", labels)
        middle = times[len(times) // 4].item()
        row("shuffled labels", stream, {middle: trained_on(shuffled, folder / "shuffled")})
        both, yearly = pa.concat_tables([past, stream.cast(past.schema)]), {}
        for start in np.arange(times[0].astype("M8[Y]") + 1, times[-1].astype("M8[Y]") + 1):
            end = len(past) + times.searchsorted(
                start - np.timedelta64(duration(delay or "0s"), "ms")
            )
            known = both.slice(0, end).slice(max(end - challenger.MOST_ROWS, 0))
            yearly[start.astype("M8[ms]").item()] = trained_on(known, folder / str(start))
        row("retrained each year", stream, yearly, "baseline_cost")


def retraining(arguments):
    def rows(name, table, **options):
        found = [*summaries(table, arguments.models, retrain=True, **options)]
        print_row(name, [one["cost_ratio"] for one in found])
        without = [one["retraining"]["cost_without"] / one["baseline_cost"] for one in found]
        print_row("  without retraining", without)
        return found[0]

    remember_challengers()
    print_row("", RATIOS)
    if arguments.hardships is None:
        made = rows("all labels", arguments.stream, label_delay=arguments.label_delay)["retraining"]
        print(f"{made['challengers']} challengers, in {made['cpu_seconds']:.0f} CPU seconds")
        return
    stream = pq.read_table(arguments.stream)
    stream = stream.drop_columns([n for n in ("label", "label_time") if n in stream.column_names])
    for name, harder in hardships(Tables(arguments).stream(len)[1]).items():
        if arguments.hardships in name:
            # A label that is never reported comes too late, and so still prices its decision.
            times = np.where(harder.reported < 0, harder.times[-1] + 1, harder.label_times)
            table = stream.append_column("label", pa.array(harder.labels, mask=harder.labels < 0))
            table = table.append_column("label_time", pa.array(times, pa.timestamp("ms")))
            rows(name, table, config={"ledger": {"label_window": "3650d"}})


def simulations(arguments):
    def ratios(stream):
        times = np.where(stream.reported < 0, stream.times[-1] + 1, stream.label_times)
        table = table_of(
            stream, label=stream.labels, label_time=pa.array(times, pa.timestamp("ms"))
        )
        with tempfile.TemporaryDirectory() as folder:
            past = Examples(stream.past_features, stream.past_labels, "01", NAMES)
            train_classifiers(past, Path(folder), tree_share=0.15, threads=1)
            return [
                (one["cost_ratio"], one["retraining"]["cost_without"] / one["baseline_cost"])
                for one in summaries(table, folder, retrain=True)
            ]

    remember_challengers()
    print_row(f"mean/worst of {arguments.seeds} seeds", [*RATIOS, "1:1 without"])
    for name, scenario in (LITTLE_TO_GAIN | {"drift": DRIFTING["drift"]}).items():
        streams = (simulate(scenario, arguments.events, seed) for seed in range(arguments.seeds))
        found = np.array([*map(ratios, streams)])
        columns = [*found[:, :, 0].T, found[:, 0, 1]]
        print_row(name, [f"{column.mean():.3f}/{column.max():.3f}" for column in columns])


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {run: commands.add_parser(run.__name__) for run in (swaps, retraining, simulations)}
    for run, own in parsers.items():
        own.set_defaults(run=run)
    add_table_arguments(parsers[swaps])
    add_table_arguments(parsers[retraining])
    parsers[retraining].add_argument("--hardships", help="those whose names hold this text")
    parsers[simulations].add_argument("--events", type=int, default=15_000)
    parsers[simulations].add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()

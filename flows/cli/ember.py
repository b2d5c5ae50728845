"""`boltzflow ember`: from an EMBER download to tables, and on to the paper's figure."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from flows.cli import options
from flows.cli.console import progress_bar, say
from flows.settings.loading import flag_settings, load_settings
from producers.messages.times import iso_time

if TYPE_CHECKING:
    from flows.ember.experiment import Experiment
    from producers.ember.tables import Summary

ember = Typer(
    help="Turn an EMBER download into tables to train on and replay.", no_args_is_help=True
)

_SYNTHETIC = "These are synthetic records. Results on them say nothing about EMBER."

Sources = Annotated[
    list[Path],
    Argument(metavar="SOURCE...", help="The archive as downloaded, its folder, or .jsonl files."),
]


@ember.callback()
def _clean_up_when_terminated() -> None:
    # An exception unwinds, which removes the unfinished files.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: sys.exit(128 + number))


@ember.command()
def vectorize(
    sources: Sources,
    out: Annotated[Path, Option("--out", metavar="FILE", help="The Parquet table to write.")],
    config: options.Config = None,
) -> None:
    """Convert raw records to one table of feature vectors, in file order."""
    from producers.ember import tables

    load_settings(config)
    _show(tables.vectorize(sources, out, progress_bar))


@ember.command()
def prepare(
    sources: Sources,
    out: Annotated[Path, Option("--out", metavar="DIR", help="Where the tables go.")],
    protocol: Annotated[
        Literal["first-sighting", "paper"],
        Option(help="Order by the month first seen, or as the paper: by PE header time."),
    ] = "first-sighting",
    train_size: Annotated[
        int | None,
        Option(
            min=0,
            metavar="N",
            help="Train on the first N labelled records (50,000, plus any opening run of a single "
            "class). 0 streams everything.",
        ),
    ] = None,
    config: options.Config = None,
) -> None:
    """Split a download by time into train.parquet and stream.parquet."""
    from producers.ember import tables

    load_settings(config)
    _show(tables.prepare(sources, out, protocol, train_size, progress_bar))


@ember.command()
def figure(
    prepared: Annotated[
        Path, Argument(metavar="PREPARED", help="The folder from `prepare --protocol paper`.")
    ],
    out: Annotated[Path, Option("--out", metavar="DIR", help="Where the figure goes.")],
    models: options.Models = None,
    seed: options.Seed = None,
    config: options.Config = None,
) -> None:
    """Draw the paper's figure 1(b). Without --models, first train its three classifiers."""
    from flows.ember.experiment import run_experiment
    from flows.ember.figure import save_figure
    from producers.ember.output import staged

    settings = load_settings(config, flag_settings(models=models, seed=seed))
    experiment = run_experiment(prepared, settings, out, progress_bar)
    with staged(out / "figure.png") as partial:
        save_figure(experiment, partial)
    _show_costs(experiment)
    say(f"The figure is {out / 'figure.png'}")


@ember.command()
def generate(
    out: Annotated[
        Path, Option("--out", metavar="PATH", help="A new folder, or a name ending in .tar.bz2.")
    ],
    records: Annotated[int, Option(min=1, max=100_000_000, metavar="N")] = 10_000,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same records.")] = 0,
    config: options.Config = None,
) -> None:
    """Write synthetic records in EMBER's format, for trials and benchmarks."""
    from producers.ember import generator

    load_settings(config)
    with progress_bar("Generating", records) as advance:
        generator.generate(out, records, seed, advance)
    say(f"Wrote {records:,} synthetic records to {out}.")


def _show(summary: "Summary") -> None:
    say(
        f"Read {summary.records:,} records of feature version {summary.version} "
        f"({summary.width:,} features)."
    )
    if summary.synthetic:
        say(_SYNTHETIC)
    if summary.repeats:
        say(f"Records with a repeated sha256: {summary.repeats:,}, such as")
        say(*(f"  {repeat}" for repeat in summary.first_repeats))
    for reason, count in summary.dropped.items():
        say(f"Dropped, {reason}: {count:,}")
    for table in summary.tables:
        say(
            f"Wrote {table.path}: {table.rows:,} records ({table.benign:,} benign, "
            f"{table.malicious:,} malicious, {table.unlabelled:,} unlabelled), "
            f"{iso_time(table.first_time)[:10]} to {iso_time(table.last_time)[:10]}"
        )
    if summary.model:
        say(f"Wrote {summary.model}: the download's own model")


def _show_costs(experiment: "Experiment") -> None:
    if experiment.synthetic:
        say(_SYNTHETIC)
    if experiment.order != "paper":
        say("The paper orders records differently: for its figure, prepare with --protocol paper.")
    for learner in experiment.unfitted:
        say(f"The stream ended before {learner} was first fitted, so it acted as a threshold.")
    say(f"Mean cost of {len(experiment.times):,} events, with {', '.join(experiment.models)}:")
    say(f"  {'':<16}" + "".join(f"{f'{cost}:1':>9}" for cost in experiment.costs))
    for policy in experiment.costs[1]:
        means = (f"{costs[policy].mean():9.5f}" for costs in experiment.costs.values())
        say(f"  {policy:<16}{''.join(means)}")

"""Whether the interval of the saving under chargebacks holds the true saving.

    python -m benchmarks.holdout simulate
    python -m benchmarks.holdout live HOST:PORT TABLE [--models DIR]

Both are closed loops: a chargeback comes only for a positive that the job allowed. `simulate`
runs the engine on seeded payments with drift and spread delays. `live` runs `boltzflow run` on a
Kafka broker, on topics of its own, and then `boltzflow estimate` and the monitor.
"""

import argparse
import sys
import tempfile
import uuid
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flows.amounts import other_fields
from flows.settings.loading import flag_settings, load_settings
from flows.settings.setup import load_setup, wanted_features
from producers.kafka.settings import KafkaSettings
from producers.tables.reader import open_table
from producers.tables.timeline import timeline
from tests.support import closed_loop
from tests.support.jobs import Deployment


class Scenario(NamedTuple):
    holdout: float
    sigma: float = 0.0
    """Of the amounts' logarithm. With none, a miss costs 5 false alarms."""
    cap: float | None = None

    def tables(self):
        fp, fn = (15, "amount") if self.sigma else (1, 5)
        feedback = {"kind": "chargeback", "mature_after": "14d", "holdout": self.holdout}
        return {
            "costs": {"false_positive": fp, "false_negative": fn},
            "feedback": feedback | {"holdout_cap": self.cap},
        }


SCENARIOS = {
    "flat costs, 1%": Scenario(0.01),
    "flat costs, 5%": Scenario(0.05),
    "amounts, 1%": Scenario(0.01, 1.2),
    "amounts, 5%": Scenario(0.05, 1.2),
    "amounts, 5%, cap": Scenario(0.05, 1.2, 400),
}


class Coverage(NamedTuple):
    unknown: float
    covered: float
    """Among the runs with an estimate, as are the rest."""
    share_covered: float
    held_out: float
    """The median number of held-out events on which the two sides differ."""
    width: float
    """The median, as a share of the baseline's cost. So are the two means below."""
    saving: float
    error: float


def coverage(name, events, runs, monitor=False):
    scenario, rows = SCENARIOS[name], []
    for seed in range(runs):
        world = closed_loop.payments(events, seed, scenario.sigma)
        run = closed_loop.simulate(world, seed, monitor, **scenario.tables())
        if total := (found := run.monitor or run.saving).total:
            saved, whole = run.saved[: found.events].sum(), run.baseline_costs[: found.events].sum()
            share = found.share.low <= saved / whole <= found.share.high if found.share else np.nan
            sizes = np.array([total.high - total.low, saved, total.value - saved]) / whole
            rows.append([total.low <= saved <= total.high, share, found.held_out, *sizes])
    if not rows:
        return Coverage(1, *[np.nan] * 6)
    covered, share, held_out, width, saving, error = np.array(rows).T
    medians, means = map(np.median, (held_out, width)), map(np.mean, (saving, error))
    return Coverage(1 - len(rows) / runs, covered.mean(), np.nanmean(share), *medians, *means)


def simulate(arguments):
    print(
        "Coverage of the total and of the share. The last three are shares of the baseline's cost."
    )
    print(f"{'':17}", *(f"{name:>13}" for name in Coverage._fields))
    for name in SCENARIOS:
        found = coverage(name, arguments.events, arguments.runs, arguments.monitor)
        cells = (f"{one:13.0f}" if at == 3 else f"{one:13.1%}" for at, one in enumerate(found))
        print(f"{name:17}", *cells, flush=True)


def table_rows(setup, table, labels):
    """As `closed_loop.drive` takes them. Appends to `labels`, and skips rows that have none."""
    for chunk in (batch.events for batch in timeline(table)):
        for row, value in enumerate(chunk.labels):
            if (label := setup.vocabulary.label_index(value)) is None:
                continue
            event = {"key": chunk.keys[row], "time": int(chunk.times[row])}
            if chunk.features is None:
                event["scores"] = chunk.scores[row]
            else:
                event["features"] = chunk.features[row]
            if chunk.amounts is not None:
                event["fields"] = dict(zip(table.field_names, chunk.amounts[row], strict=True))
            if chunk.baselines:
                event["baseline"] = chunk.baselines[row]
            labels.append(label)
            yield event, None if label == 0 else value


def true_costs(vocabulary, decisions, labels):
    """[event]: of the action taken, and of the baseline."""
    amounts = [[each.amounts[name] for name in vocabulary.costs.fields] for each in decisions]
    rows, matrices = np.arange(len(labels)), vocabulary.costs.matrices(np.array(amounts))
    costs = np.broadcast_to(matrices, (len(rows), *matrices.shape[1:]))[rows, labels]
    return [
        costs[rows, [vocabulary.actions.index(getattr(each, side)) for each in decisions]]
        for side in ("action", "baseline")
    ]


def live(arguments):
    settings = load_settings(
        None, flag_settings(models=arguments.models, fn_cost=arguments.fn_cost)
    )
    setup, labels = load_setup(settings), []
    kafka = KafkaSettings(bootstrap_servers=arguments.brokers, group=uuid.uuid4().hex)
    models = ["--models", arguments.models] if arguments.models else []
    flags = ["--feedback", "chargeback", "--mature-after", "14d", "--holdout", arguments.holdout]
    fields = other_fields(setup.problem.costs, setup.features)
    with (
        tempfile.TemporaryDirectory() as folder,
        Deployment(kafka, Path(folder), decisions_seed=arguments.seed) as deployment,
        open_table(
            arguments.table, settings.table, wanted_features(setup.features), fields
        ) as table,
    ):
        job = deployment.started(*models, *flags, "--fn-cost", arguments.fn_cost)
        decisions = closed_loop.drive(deployment, job, table_rows(setup, table, labels))
        job.terminate()
        job.wait()
        print(text := deployment.command("estimate", *models).stdout)
        shown = closed_loop.monitored_saving(deployment, settings)
    cost, baseline = true_costs(setup.vocabulary, decisions, labels)
    held = []
    for name, (events, total) in (
        ("estimate", closed_loop.printed_saving(text)),
        ("monitor", (shown.events, shown.total)),
    ):
        if total is None:
            print(f"{name}: unknown, as {shown.reason}")
            continue
        saved = (baseline - cost)[:events].sum()
        held.append(total.low <= saved <= total.high)
        print(
            f"{name}: {total.value:,.0f} ({total.low:,.0f} to {total.high:,.0f}) on {events:,} "
            f"events; the truth, {saved:,.0f}, is {'inside' if held[-1] else 'outside'}"
        )
    print(f"True cost over the baseline's, on all {len(cost):,}: {cost.sum() / baseline.sum():.3f}")
    return not all(held)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    (command := commands.add_parser("simulate")).set_defaults(run=simulate)
    command.add_argument("--runs", type=int, default=200, help="for each scenario")
    command.add_argument("--events", type=int, default=20_000)
    command.add_argument("--monitor", action="store_true", help="judge the monitor's interval")
    (command := commands.add_parser("live")).set_defaults(run=live)
    command.add_argument("brokers")
    command.add_argument("table", type=Path)
    command.add_argument("--models", type=Path)
    command.add_argument("--fn-cost", default="5")
    command.add_argument("--holdout", default="0.01")
    command.add_argument("--seed", default="0")
    arguments = parser.parse_args()
    sys.exit(arguments.run(arguments))


if __name__ == "__main__":
    main()

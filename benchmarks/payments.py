"""`adaptive` on costs in money, on chargebacks and against a user's threshold; and its risk.

    python -m benchmarks.payments table TRAINING STREAM --models DIR [--label-delay 7d]
                                        [--amount distance --slope 0.002] [--seeds 5]
    python -m benchmarks.payments simulations [--events 10000] [--seeds 50]

Costs are over the baseline's, on all true labels. The risk's errors are over the mean score's.
"""

import argparse
from dataclasses import replace

import numpy as np

from benchmarks.costs import hardships, perfect
from benchmarks.histories import RATIOS, Tables, add_table_arguments, print_row
from learners.problem import LeafLayout, mean_scores
from tests.support.adaptive import binary_scores, cost_matrix, costs_by_amount, event_costs
from tests.support.calibration import calibration, inflated, tuned_threshold
from tests.support.chargeback_runs import with_chargebacks
from tests.support.drift import Scenario, simulate

DAY = 86_400_000
MATRICES = [cost_matrix(*ratio) for ratio in RATIOS.values()]
ERRORS = "Brier", "log loss", "calibration"
SCENARIOS = {
    "no drift": Scenario(),
    "rare positives": Scenario(rarity=7.0),
    "drift": Scenario(drift=0.5),
}


def cost_ratio(history, rows, among=slice(None)):
    own, usual = (
        event_costs(rows.costs, history.labels, actions)[among].sum()
        for actions in (rows.action, rows.baseline)
    )
    return own / usual


def risk_errors(history, risk):
    score = mean_scores(history.scores)[:, 1]
    return calibration(risk, history.labels) / calibration(score, history.labels)


def charged_back(history, costs, delays, mature, holdout, seed=0):
    stream = history.scores, history.labels, history.times, delays
    leaves = {"leaves": history.leaves, "layout": history.layout}
    return with_chargebacks(costs, *stream, mature=mature, holdout=holdout, seed=seed, **leaves)


def mean_and_worst(runs):
    return [f"{column.mean():.3f}/{column.max():.3f}" for column in np.array(runs).T]


def print_money(history, amounts, slope):
    costs, events = costs_by_amount(slope), np.arange(len(amounts))
    print_row("costs in money", ["cost"])
    print_row("the amounts", [cost_ratio(history, history.rows(costs, amounts=amounts))])
    for name, at in (("first", 0), ("middle", len(events) // 2)):
        huge = np.where(events[:, None] == at, 1e9, amounts)
        others = cost_ratio(history, history.rows(costs, amounts=huge), events != at)
        print_row(f"the others, if the {name} amount is 1e9", [others])
    spread = amounts * np.random.default_rng(0).lognormal(-2, 2, amounts.shape)
    print_row("log-normal amounts", [cost_ratio(history, history.rows(costs, amounts=spread))])


def print_chargebacks(history, seeds):
    spread = np.random.default_rng(0).integers(DAY, 60 * DAY, len(history.times))
    cases = {
        "7d, mature at 14d, holdout 0.01": (7 * DAY, 14 * DAY, 0.01),
        "7d, mature at 14d, no holdout": (7 * DAY, 14 * DAY, 0.0),
        "1d..60d, mature at 90d, holdout 0.01": (spread, 90 * DAY, 0.01),
    }
    print_row(f"chargebacks: mean/worst of {seeds} seed(s)", [*RATIOS, *ERRORS])
    for name, case in cases.items():
        draws = range(seeds if case[-1] else 1)
        runs = [[charged_back(history, costs, *case, seed) for costs in MATRICES] for seed in draws]
        errors = [risk_errors(history, run.risk) for row in runs for run in row]
        ratios = [[run.ratio for run in row] for row in runs]
        print_row(name, mean_and_worst(ratios) + mean_and_worst(errors))


def print_own_threshold(history):
    """The scores' odds are inflated tenfold, and the threshold is the best one in hindsight."""
    history = replace(history, scores=binary_scores(inflated(history.scores[:, :, 1], 10)))
    score, ratios = mean_scores(history.scores)[:, 1], []
    order = np.argsort(score)
    for costs in MATRICES:
        allowing = np.cumsum(-np.diff(costs)[history.labels[order], 0])
        baseline = score > score[order[allowing.argmin()]]
        ratios.append(cost_ratio(history, history.rows(costs, baseline=baseline)))
    print_row("inflated scores", RATIOS)
    print_row("against the best threshold in hindsight", ratios)


def print_risk(history):
    print_row("risk: mean/worst of the cost ratios", ERRORS)
    cases = {"all events": history, "precomputed scores": history.without_leaves()}
    for name, case in (cases | hardships(history)).items():
        errors = [risk_errors(case, case.rows(costs).risk) for costs in MATRICES]
        print_row(name, mean_and_worst(errors))


def table(arguments):
    tables = Tables(arguments)
    field = [tables.feature_names.index(arguments.amount)] if arguments.amount else []
    amounts, history = tables.stream(lambda features: features[:, field].astype(float))
    if field:
        print_money(history, np.concatenate(amounts), arguments.slope)
    print_own_threshold(history)
    print_risk(history)
    print_chargebacks(history, arguments.seeds)


def against_tuned_threshold(history, factor, seed):
    """Odd seeds have leaves that say nothing."""
    score = inflated(history.scores[:, 0, 1], factor)
    history = replace(history, scores=binary_scores(score))
    if seed % 2:
        leaves = np.random.default_rng(seed).integers(16, size=(len(score), 20))
        history = replace(history, leaves=leaves, layout=LeafLayout(0, (16,) * 20))
    cuts = [(costs, score > tuned_threshold(costs, factor)) for costs in MATRICES]
    runs = [history.rows(costs, baseline=baseline) for costs, baseline in cuts]
    return [*(cost_ratio(history, rows) for rows in runs), *risk_errors(history, runs[-1].risk)]


def simulations(arguments):
    events, seeds = arguments.events, range(arguments.seeds)
    histories = {
        name: [perfect(simulate(scenario, events, seed)) for seed in seeds]
        for name, scenario in SCENARIOS.items()
    }
    print_row("a tuned threshold: mean/worst", [*RATIOS, *ERRORS])
    for name, own in histories.items():
        for factor in (1, 3, 10, 50):
            runs = [against_tuned_threshold(own[seed], factor, seed) for seed in seeds]
            print_row(f"{name}, odds times {factor}", mean_and_worst(runs))
    print_row("chargebacks, before the holdout's cost", RATIOS)
    for name, own in histories.items():
        for share in (0.01, 0.25):
            mature = int(1000 * events * share)
            delays = np.random.default_rng(0).integers(mature * 2 // 3, size=events)
            runs = [
                [
                    charged_back(own[seed], costs, delays, mature, 0.01, seed).ratio_before_holdout
                    for costs in MATRICES
                ]
                for seed in seeds
            ]
            print_row(f"{name}, mature after {share:.0%} of it", mean_and_worst(runs))


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {run: commands.add_parser(run.__name__) for run in (table, simulations)}
    for (run, own), seeds in zip(parsers.items(), (5, 50), strict=True):
        own.set_defaults(run=run)
        own.add_argument("--seeds", type=int, default=seeds)
    add_table_arguments(parsers[table])
    parsers[table].add_argument("--amount", help="the feature that a false negative costs")
    parsers[table].add_argument("--slope", type=float, default=1.0, help="its cost for each unit")
    parsers[simulations].add_argument("--events", type=int, default=10_000)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()

"""The report's tables. `facts` is the summary."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import numpy as np
from markupsafe import Markup

from flows import text
from flows.pages.charts import swatch
from flows.pages.markup import name
from flows.pages.tables import Cell, Column, Row, table
from flows.report import charts
from flows.report.conditions import cost_text
from flows.report.evaluation import Evaluation, Policy
from flows.report.limits import HELD
from flows.report.ranges import between
from flows.text import UNKNOWN, count, percent
from learners.arrays import Floats

MOST_KEYS = 2000
MOST_ROWS = 12
MOST_LABELS = 50
_MOST_ACTIONS = 5


def by_key(evaluation: Evaluation) -> Markup:
    """Those that gain or lose most, and then the busiest."""
    keys, names = evaluation.keys, evaluation.keys.names
    saved = keys.saved(censored=evaluation.is_censored)
    slots = np.lexsort((-keys["events"], -np.nan_to_num(abs(saved))))[:MOST_KEYS]

    def cells(values: Floats, show: Callable[[float], str], *theirs: Floats) -> list[Cell]:
        return [
            Cell(
                show(values[slot]), "".join(show(own[slot]) for own in theirs), float(values[slot])
            )
            for slot in slots
        ]

    def ratio(part: Floats, whole: str) -> Floats:
        return np.asarray(part / np.where(keys[whole] > 0, keys[whole], np.nan))

    columns = {
        "Key": [Cell(name(names[slot]), value=names[slot]) for slot in slots],
        "Saved": cells(saved, lambda own: text.signed(evaluation.amount(own))),
    }
    if not evaluation.is_censored and not evaluation.survey.has_gains:
        columns["Share saved"] = cells(ratio(saved, "total_baseline_cost"), percent)
    columns |= {"Events": cells(keys["events"], count), "Labelled": cells(keys["labelled"], count)}
    for title, part, whole in (
        ("False-positive rate", "false_positives", "negatives"),
        ("Recall", "true_positives", "positives"),
    ) * evaluation.has_rates:
        ours, theirs = (ratio(keys[side + part], whole) for side in ("", "baseline_"))
        columns[title] = cells(ours, percent, theirs)
    rows = zip(*columns.values(), strict=True)
    return table("Each key against the baseline", [*columns], rows, interactive=True, first=10)


def by_label(evaluation: Evaluation) -> Markup:
    """The commonest labels, in their own order."""
    sides, record = (evaluation.main, evaluation.static), evaluation.record
    actions = record.actions if len(record.actions) <= _MOST_ACTIONS else ()
    commonest = np.argsort(-evaluation.survey.by_label, kind="stable")[:MOST_LABELS]
    rows: list[list[str | Cell]] = [
        [
            name(record.labels[label]) + " (harmless)" * (label == record.roles.harmless),
            count(evaluation.survey.by_label[label]),
            *(
                _pair(count(side.outcomes[label, at]) for side in sides)
                for at in range(len(actions))
            ),
            _pair(percent(evaluation.hit_rates(side)[label]) for side in sides),
        ]
        for label in sorted(commonest.tolist())
    ]
    return table("Actions by label", ["Label", "Events", *actions, "Cheapest action"], rows)


def by_action(evaluation: Evaluation) -> Markup:
    sides = evaluation.main, evaluation.static
    commonest = np.argsort(-sum(side.taken for side in sides), kind="stable")[:MOST_ROWS]
    rows = [
        [name(evaluation.record.actions[action]), *(count(side.taken[action]) for side in sides)]
        for action in commonest
    ]
    return table("Actions", ["Action", *(charts.title(evaluation, side) for side in sides)], rows)


def comparison(evaluation: Evaluation) -> Markup:
    cpu = {one.name: f"{one.cpu_seconds:.1f} s" for one in evaluation.record.learners}
    columns = ["Policy", "Cost per event", "Saving", "95% interval"]
    if evaluation.is_censored:
        columns = ["Policy", "Cost per labelled event", "Saving", "Range"]
    columns += ["False-positive rate", "Recall"] * evaluation.has_rates + ["CPU"]
    rows = [
        Row(
            [
                swatch(charts.style(evaluation, policy)) + charts.title(evaluation, policy),
                evaluation.amount(evaluation.cost(policy)),
                *_saving(evaluation, policy),
                *(percent(rate) for rate in evaluation.rates(policy) if evaluation.has_rates),
                cpu[policy.name] if policy.kind == "learner" else UNKNOWN,
            ],
            main=policy is evaluation.main,
        )
        for policy in evaluation.shown
    ]
    return table("Each policy on the same events", columns, rows)


def selective(evaluation: Evaluation, facts: dict[str, Any]) -> Markup:
    seen, show = facts["selective"], evaluation.amount
    rows: list[Row | list[str]] = [
        Row(["True, from all labels", show(facts["cost"]), "", show(facts["baseline_cost"])], True),
        [
            "Estimated: received labels, weighted by their chance",
            show(seen["estimated_cost"]),
            between(seen["estimated_cost_interval"], show),
            show(seen["estimated_baseline_cost"]),
        ],
        ["Biased: received labels as they come", show(seen["unweighted_cost"]), "", ""],
    ]
    columns = ["Cost per event", facts["learner"], "95% interval", evaluation.baseline.name]
    return table("The true cost and its estimates", columns, rows)


def chargeback(evaluation: Evaluation, facts: dict[str, Any]) -> Markup:
    true, guess = facts["saving"], facts["chargeback"]["estimated_saving"]
    measures = ("per_event", evaluation.amount), ("share", percent)
    estimates: list[str | Cell] = [
        Cell(show(guess[at]), f"95% interval: {between(guess[f'{at}_interval'], show)}")
        if guess
        else "unknown"
        for at, show in measures
    ]
    rows: list[Row | list[str | Cell]] = [
        Row(["True, from all labels", *(show(true[at]) for at, show in measures)], main=True),
        ["Estimated: chargebacks and the holdout", *estimates],
    ]
    return table("The true saving and its estimate", ["Saving", "Per event", "Share"], rows)


def learned(key: dict[str, Any], *, by_label: bool) -> Markup:
    """For one of the `keys` of the summary's `learned`."""
    measures = (
        ("labels", count, "the newest"),
        *((at, percent, "of those,") for at in ("share", "expected")),
    )
    rows = [
        [
            row["condition"],
            *[name(row["label"])] * by_label,
            text.signed(text.decimal(row["shift"], 2)),
            *(
                Cell(show(row[at]), f"{of} {show(row['recent'][at])}" if row["recent"] else "")
                for at, show, of in measures
            ),
        ]
        for row in key["conditions"]
    ]
    share = "With that label" if by_label else "Positive"
    columns = ["Condition", *["Label"] * by_label, "Shift", "Labels", share, "Models expected"]
    return table("Where the learner corrects the models", columns, rows)


def deployed(evaluation: Evaluation, facts: dict[str, Any]) -> Markup:
    rows = [
        [
            name(one["folder"]),
            one["version"],
            "at the start" if arrival.time is None else evaluation.timeline.moment(arrival.time),
            *(percent(one[at]) for at in ("most_weight", "last_weight")),
        ]
        for one, arrival in zip(
            facts["lineup"], evaluation.record.learners[0].arrivals, strict=True
        )
        if one["folder"]
    ]
    columns = ["Models", "Version", "Deployed", "Most weight", "Weight at the end"]
    return table("The models that were swapped in", columns, rows[-MOST_ROWS:])


def calibration(facts: dict[str, Any]) -> Markup:
    measures = "brier", "log_loss", "calibration_error"
    rows = [
        [title, *(text.amount(facts["calibration"][at][measure]) for measure in measures)]
        for at, title in (("risk", "risk"), ("score", "models’ mean score"))
    ]
    columns = ["Prediction", "Brier score", "Log loss", "Calibration error"]
    return table("Calibration", columns, rows)


def regret(evaluation: Evaluation, facts: dict[str, Any]) -> Markup | None:
    """Each learner's on the busiest keys, if any has one."""
    rows = []
    for learner, about in facts["learners"].items():
        for key in islice(facts["keys"], MOST_ROWS):
            if own := about["keys"].get(key, {}).get("regret"):
                cost, best, bound = own["discounted_cost"], own["best_fixed_cost"], own["bound"]
                said = "vacuous"
                if bound is not None and not own["vacuous"]:
                    said = "within the bound" if cost <= bound else "above the bound"
                who = learner + (", " + name(key) if len(evaluation.keys) > 1 else Markup())
                costs = map(evaluation.amount, (cost, best, cost - best, bound))
                rows.append([who, count(own["discounted_labels"]), *costs, said])
    columns = ["Learner", "Labels remembered", "Discounted cost", "Best fixed policy", "Regret"]
    return table("Regret", [*columns, "Bound on the cost", "Verdict"], rows) if rows else None


def costs(evaluation: Evaluation, facts: dict[str, Any]) -> Markup | None:
    record = evaluation.record
    if len(record.labels) > MOST_LABELS or len(record.actions) > 2 * _MOST_ACTIONS:
        return None
    rows = [
        [name(label), *(cost_text(cost, record.currency) for cost in row)]
        for label, row in zip(record.labels, facts["costs"], strict=True)
    ]
    return table("What each action costs", ["Cost, by label", *record.actions], rows)


def limits(facts: dict[str, Any], badge: Callable[[str, str], Markup]) -> Markup:
    tones = {True: "good", False: "bad", None: "unknown"}
    rows: list[list[str | Cell]] = []
    for one in facts["limits"]:
        ours, theirs = one["learner"], one["baseline"]
        also = ", missed" * (theirs["held"] is False)
        cells = Cell(ours["text"], ours["note"]), Cell(theirs["text"] + also, theirs["note"])
        rows.append([one["title"], badge(tones[one["held"]], HELD[one["held"]]), *cells])
    columns = [Column(title, text=True) for title in ("Result", "boltzflow", "Baseline")]
    return table("Each limit, and what was reached", ["Limit", *columns], rows)


def _saving(evaluation: Evaluation, policy: Policy) -> tuple[str, str]:
    """With its interval or, on a censored history, its range."""
    found, ends = evaluation.saving(policy), evaluation.saving_range(policy)
    if policy is evaluation.static:
        return UNKNOWN, UNKNOWN
    if evaluation.is_censored and ends:
        known = f"{evaluation.amount(found.per_event)} per event" if found else "unknown"
        if ends.share:
            return known, between(ends.share, percent)
        return known, between(ends.per_event, evaluation.amount)
    assert found
    if found.share is None:
        interval = between(found.per_event_interval, evaluation.amount)
        return f"{evaluation.amount(found.per_event)} per event", interval
    return text.signed(percent(found.share)), between(found.share_interval, percent)


def _pair(figures: Iterable[str]) -> Cell:
    """The learner's, with the baseline's in small print."""
    ours, theirs = figures
    return Cell(ours, theirs)

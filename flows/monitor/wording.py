"""Figures as text, the same in the terminal and on the page."""

from typing import NamedTuple

from flows.monitor.drift import Drift
from flows.monitor.figures import Figures, Scope, ratio, saving
from flows.text import UNKNOWN, amount, count, percent, span

_DRIFT_LEVELS = ((0.25, "large shift"), (0.1, "shift"))

KEY_COLUMNS = (
    "Decisions",
    "Per s",
    "Blocked",
    "Cost",
    "Saving",
    "FPR",
    "Recall",
    "Labelled",
    "Delay",
    "Drift",
)


class Headline(NamedTuple):
    """One of the main figures at the top of the monitor."""

    title: str
    value: str
    detail: str


def drift_level(drift: Drift) -> str:
    return next((level for least, level in _DRIFT_LEVELS if drift.index > least), "steady")


def drift_row(drift: Drift) -> list[str]:
    return [f"{drift.first_mean:.3f}", f"{drift.latest_mean:.3f}", f"{drift.index:.2f}"]


def headlines(figures: Figures) -> list[Headline]:
    scope, sums = figures.scope, figures.scope.sums
    about = "Estimated " if figures.estimated else ""
    all_keys = "" if scope.key is None else ", all keys"
    assumed = f", {count(sums.assumed)} assumed" if sums.assumed else ""
    return [
        Headline(
            f"{about}saving".capitalize(),
            percent(scope.saving),
            f"cost {amount(sums.cost)}, static threshold {amount(scope.baseline_cost)}",
        ),
        Headline("Decisions", count(sums.decisions), f"{scope.rate:,.1f} a second"),
        Headline(
            f"{about}false-positive rate".capitalize(),
            percent(ratio(sums.false_positives, sums.negatives)),
            f"static threshold {percent(ratio(sums.baseline_false_positives, sums.negatives))}",
        ),
        Headline(
            f"{about}recall".capitalize(),
            percent(ratio(sums.true_positives, sums.positives)),
            f"static threshold {percent(ratio(sums.baseline_true_positives, sums.positives))}",
        ),
        Headline(
            "Label coverage",
            percent(ratio(sums.labelled, sums.decisions)),
            f"{count(sums.labelled)} labelled{assumed}",
        ),
        Headline(
            "Label delay", span(scope.median_delay), f"median; 95% in {span(scope.p95_delay)}"
        ),
        Headline(
            f"Waiting for a label{all_keys}",
            count(figures.waiting),
            f"{count(figures.job_count('labels_early_waiting'))} labels wait for their event",
        ),
        Headline(
            f"Unmatched labels{all_keys}",
            count(figures.job_count("labels_unmatched")),
            f"{count(figures.job_count('labels_expired'))} more came too late",
        ),
    ]


def shadow_verdict(scope: Scope) -> str | None:
    sums = scope.sums
    if not sums.shadowed:
        return None
    return (
        f"{count(sums.shadowed)} decisions were made in shadow mode. On those with a label, the "
        f"learner would have cost {amount(sums.shadow_cost)} against the static threshold's "
        f"{amount(sums.shadow_baseline_cost)}: a saving of "
        f"{percent(saving(sums.shadow_cost, sums.shadow_baseline_cost))}."
    )


def key_row(scope: Scope) -> list[str]:
    """Under KEY_COLUMNS."""
    sums = scope.sums
    return [
        count(sums.decisions),
        f"{scope.rate:,.1f}",
        percent(ratio(sums.blocked, sums.decisions)),
        amount(sums.cost),
        percent(scope.saving),
        percent(ratio(sums.false_positives, sums.negatives)),
        percent(ratio(sums.true_positives, sums.positives)),
        percent(ratio(sums.labelled, sums.decisions)),
        span(scope.median_delay),
        f"{max(drift.index for drift in scope.drifts):.2f}" if scope.drifts else UNKNOWN,
    ]

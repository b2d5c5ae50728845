"""Figures as text, the same in the terminal and on the page."""

from collections.abc import Callable
from typing import NamedTuple

from flows.estimates.holdout import Saving
from flows.estimates.totals import Total
from flows.monitor.drift import Drift
from flows.monitor.figures import Figures, Scope, ratio, saving
from flows.text import UNKNOWN, amount, count, percent, span
from flows.weight_charts import CHALLENGERS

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
        Headline(f"{about}saving".capitalize(), *_saving(scope)),
        Headline("Decisions", count(sums.decisions), f"{scope.rate:,.1f} a second"),
        Headline(
            f"{about}false-positive rate".capitalize(),
            percent(scope.share("false_positives", "negatives")),
            f"baseline {percent(scope.share('baseline_false_positives', 'negatives'))}",
        ),
        Headline(
            f"{about}recall".capitalize(),
            percent(scope.share("true_positives", "positives")),
            f"baseline {percent(scope.share('baseline_true_positives', 'positives'))}",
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


def _saving(scope: Scope) -> tuple[str, str]:
    costs = f"cost {amount(scope.cost)}, baseline {amount(scope.baseline_cost)}"
    if scope.mature is None:
        return percent(scope.saving), costs
    if not (found := scope.mature.saving).total:
        return UNKNOWN, "unknown"
    if found.share:
        return percent(found.share.value), f"{_interval(found.share, percent)}; {costs}"
    return amount(found.total.value), f"in all; {_interval(found.total, amount)}"


def _interval(total: Total, text: Callable[[float], str]) -> str:
    return "exact" if total.low == total.high else f"95%: {text(total.low)} to {text(total.high)}"


def _in_words(found: Saving) -> str:
    if found.total is None:
        return f"cannot be known, as {found.reason}"
    share = f", or {percent(found.share.value)} of the baseline's cost" if found.share else ""
    return f"is {amount(found.total.value)} ({_interval(found.total, amount)}){share}"


def notices(scope: Scope) -> list[str]:
    return [each for each in (_maturity(scope), shadow_verdict(scope)) if each]


def _maturity(scope: Scope) -> str | None:
    if not (mature := scope.mature):
        return None
    text = (
        f"Labels are chargebacks, so only mature events are compared: "
        f"{count(mature.sums.decisions)} of {count(scope.sums.decisions)}. "
        f"Held out so far: {count(mature.held_out)}. The saving {_in_words(mature.saving)}."
    )
    if mature.gap and mature.sums.decisions:
        text += f" Cost, false-positive rate and recall are unknown, as {mature.gap}."
    return text


def shadow_verdict(scope: Scope) -> str | None:
    sums = scope.sums
    if not sums.shadowed:
        return None
    made = f"{count(sums.shadowed)} decisions were made in shadow mode."
    if scope.mature:
        return (
            f"{made} On the mature ones, the learner's saving {_in_words(scope.mature.proposals)}."
        )
    return (
        f"{made} On those with a label, the learner would have cost {amount(sums.shadow_cost)} "
        f"against the baseline's {amount(sums.shadow_baseline_cost)}: a saving of "
        f"{percent(saving(sums.shadow_cost, sums.shadow_baseline_cost))}."
    )


def key_row(scope: Scope) -> list[str]:
    """Under KEY_COLUMNS."""
    sums = scope.sums
    return [
        count(sums.decisions),
        f"{scope.rate:,.1f}",
        percent(ratio(sums.blocked, sums.decisions)),
        amount(scope.cost),
        percent(scope.saving),
        percent(scope.share("false_positives", "negatives")),
        percent(scope.share("true_positives", "positives")),
        percent(ratio(sums.labelled, sums.decisions)),
        span(scope.median_delay),
        f"{max(drift.index for drift in scope.drifts):.2f}" if scope.drifts else UNKNOWN,
    ]


def model_lines(figures: Figures) -> list[str]:
    if not (models := figures.models):
        return []
    shares = ", ".join(f"{name} {percent(weight)}" for name, weight in models.latest.items())
    lines = [f"Weight of the models now: {shares}."]
    if CHALLENGERS not in models.bands:
        return lines
    if models.saved is None:
        return [*lines, "What retraining has saved is unknown until its decisions have labels."]
    if figures.scope.mature or figures.scope.baseline_cost is None:
        return [*lines, "These labels cannot tell what retraining has saved; a backtest can."]
    share = saving(models.cost, models.cost + models.saved)
    part = "" if share is None else f", or {percent(abs(share))} of the cost without it"
    verb = "saved" if models.saved >= 0 else "cost"
    about = "about " * figures.estimated
    return [*lines, f"Retraining has {verb} {about}{amount(abs(models.saved))}{part}."]

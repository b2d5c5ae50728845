"""The report's charts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from flows import text
from flows.backtest.record import LearnerRecord
from flows.backtest.setups import REFERENCE, WITHOUT_RETRAINING
from flows.pages import charts, markup
from flows.pages.axes import PERCENT, Axis
from flows.pages.charts import Bar, Limit, Line, Mark, bar_chart, line_chart, share_chart
from flows.report.evaluation import Evaluation, Policy
from flows.report.models import model_bands
from learners.arrays import Floats, Ints

_WINDOWS_PER_STREAM = 25
_MOST_MARKED_PERIODS = 24
_LEAST_IN_A_BIN = 20
_MOST_BARS = 5
_DOMINANT_WEIGHT = 0.95


def title(evaluation: Evaluation, policy: Policy) -> str:
    name = policy.name
    if policy is evaluation.main:
        name = f"boltzflow ({name})"
    elif name == WITHOUT_RETRAINING:
        name = "boltzflow without retraining"
    elif name == REFERENCE:
        name += " (the paper’s learner, for comparison)"
    proposes = evaluation.record.engine.guards.shadow and policy.kind == "learner"
    return name + ", as proposed" * proposes


def style(evaluation: Evaluation, policy: Policy) -> str:
    if policy.kind != "learner":
        return charts.BASELINE if policy is evaluation.static else charts.REFERENCE
    place = [one.name for one in evaluation.policies].index(policy.name)
    return charts.OTHERS[(place - 1) % len(charts.OTHERS)] if place else charts.MAIN


def total_saving(evaluation: Evaluation, policies: Sequence[Policy]) -> Markup:
    return _over_time(
        evaluation,
        f"Saved so far against {evaluation.baseline.in_text}",
        evaluation.bin_times,
        _lines(
            evaluation, policies, lambda one: (evaluation.static.bin_costs - one.bin_costs).cumsum()
        ),
        y_axis=Axis("amount", low=0, high=0, currency=evaluation.record.currency),
        show_last=True,
    )


def rolling_cost(evaluation: Evaluation) -> Markup:
    window = np.ones(max(1, len(evaluation.bin_events) // _WINDOWS_PER_STREAM))
    events = np.convolve(evaluation.bin_events, window, "valid")
    sides = evaluation.main, evaluation.static
    about = f"mean of the last {text.counted(events[0], 'labelled event')}"
    return _over_time(
        evaluation,
        "Cost per event",
        evaluation.bin_times[len(window) - 1 :],
        _lines(evaluation, sides, lambda one: np.convolve(one.bin_costs, window, "valid") / events),
        y_axis=Axis("amount", about, low=0, currency=evaluation.record.currency),
    )


def error_rate(evaluation: Evaluation, *, recall: bool) -> Markup:
    periods, ceiling = evaluation.periods, evaluation.record.engine.guards.max_fpr
    sides, few = (evaluation.main, evaluation.static), len(periods.starts) <= _MOST_MARKED_PERIODS
    lines = _lines(evaluation, sides, lambda one: evaluation.period_rates(one)[:, int(recall)])
    return _over_time(
        evaluation,
        "Recall" if recall else "False-positive rate",
        periods.starts.clip(evaluation.timeline.first),
        [line._replace(dots=few) for line in lines],
        y_axis=PERCENT._replace(
            title=f"per {evaluation.timeline.period(periods)}", high=1 if recall else None
        ),
        limits=[Limit("limit", ceiling)] if ceiling and not recall else [],
    )


def largest_keys(evaluation: Evaluation) -> Markup:
    """On one scale, so that a small loss looks small."""
    saved, names = evaluation.keys.saved(censored=evaluation.is_censored), evaluation.keys.names
    gains, losses = (np.argsort(-sign * saved, kind="stable")[:_MOST_BARS] for sign in (1, -1))
    bars = [
        Bar(markup.name(names[slot]), saved[slot], text.signed(evaluation.amount(saved[slot])))
        for slot in (*gains[saved[gains] > 0], *losses[saved[losses] < 0])
    ]
    return bar_chart("The largest gains, then the largest losses", bars) if bars else Markup()


def reliability(calibration: dict[str, Any]) -> Markup:
    """From the summary's `calibration`."""
    lines, top = [], 0.01
    for name, label, look in (
        ("risk", "risk", charts.MAIN),
        ("score", "models’ mean score", charts.BASELINE),
    ):
        bins = [one for one in calibration[name]["bins"] if one["events"] >= _LEAST_IN_A_BIN]
        predicted, observed = ([one[axis] for one in bins] for axis in ("predicted", "observed"))
        lines.append(Line(label, observed, look, x=predicted, dots=True))
        top = max([top, *predicted])
    return line_chart(
        "Share that was positive",
        [0, top],
        [*lines, Line("calibrated", [0, top], charts.REFERENCE)],
        x_axis=PERCENT._replace(title="Predicted chance of a positive"),
        y_axis=PERCENT,
    )


def model_weights(evaluation: Evaluation) -> Markup:
    learner = evaluation.record.learners[0]
    return _shares(evaluation, "Which models held the weight", learner, model_bands(learner))


def expert_weights(evaluation: Evaluation) -> list[Markup]:
    """For each learner, but for a further one with a dominant expert."""
    drawn = []
    for place, learner in enumerate(evaluation.record.learners):
        if len(set(learner.weight_times)) < 2 or learner.name == WITHOUT_RETRAINING:
            continue
        weights = np.array(learner.weights)
        if weights.mean(axis=0).max() < (_DOMINANT_WEIGHT if place else 1):
            heading = f"Which experts of {learner.name} held the weight"
            bands = dict(zip(learner.experts, weights.T, strict=True))
            drawn.append(_shares(evaluation, heading, learner, bands))
    return drawn


def _lines(
    evaluation: Evaluation, policies: Sequence[Policy], values: Callable[[Policy], Floats]
) -> list[Line]:
    return [Line(title(evaluation, one), values(one), style(evaluation, one)) for one in policies]


def _over_time(
    evaluation: Evaluation, heading: str, times: Ints, lines: Sequence[Line], **options: Any
) -> Markup:
    timeline = evaluation.timeline
    swaps = [
        Mark("Models swapped", float(timeline.places(one.time)))
        for one in evaluation.record.learners[0].arrivals
        if one.folder and one.time is not None
    ]
    places = timeline.places(times)
    return line_chart(heading, places, lines, x_axis=timeline.axis, marks=swaps, **options)


def _shares(
    evaluation: Evaluation, heading: str, learner: LearnerRecord, bands: dict[str, Floats]
) -> Markup:
    named = {text.name(name): band for name, band in bands.items() if band.any()}
    places = evaluation.timeline.places(learner.weight_times)
    return share_chart(heading, places, named, x_axis=evaluation.timeline.axis)

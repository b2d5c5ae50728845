"""The report's charts. Call them inside `chart_style()`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from flows.backtest.record import LearnerRecord
from flows.report.charts_style import (
    ACCENT,
    BASELINE,
    INK,
    MUTED,
    PALETTE,
    chart_text,
    new_figure,
    use_dates,
)
from flows.report.evaluation import Evaluation, Policy
from learners.arrays import Floats, Ints

_WINDOWS_PER_STREAM = 25
_MOST_MEMBERS = 8
_OTHERS = "#ccd2d9"


def colour(evaluation: Evaluation, policy: Policy) -> str:
    if policy is evaluation.main:
        return ACCENT
    if policy.kind in ("static", "hindsight"):
        return BASELINE if policy.kind == "static" else INK
    place = [other is policy for other in evaluation.policies].index(True)
    return PALETTE[2:][(place - 1) % len(PALETTE[2:])]


def window_bins(evaluation: Evaluation) -> int:
    return max(1, len(evaluation.bin_events) // _WINDOWS_PER_STREAM)


def rolling_cost(evaluation: Evaluation) -> Figure:
    figure = new_figure(height=3.6)
    axes = figure.subplots()
    window = np.ones(window_bins(evaluation))
    events = np.convolve(evaluation.bin_events, window, "valid")
    times = _dates(evaluation.bin_times[len(window) - 1 :])
    for policy in evaluation.policies:
        costs = np.convolve(policy.bin_costs, window, "valid") / events
        axes.plot(times, costs, **_line(evaluation, policy))
    axes.set_ylabel("Cost per event")
    if evaluation.record.costs.min() >= 0:
        axes.set_ylim(bottom=0)
    _finish(figure, axes)
    return figure


def total_saving(evaluation: Evaluation) -> Figure:
    figure = new_figure(height=2.7)
    axes = figure.subplots()
    for policy in evaluation.policies:
        saved = np.cumsum(evaluation.static.bin_costs - policy.bin_costs)
        axes.plot(_dates(evaluation.bin_times), saved, **_line(evaluation, policy))
    axes.set_ylabel("Cost saved so far")
    _finish(figure, axes)
    return figure


def error_rates(evaluation: Evaluation) -> Figure:
    figure = new_figure(height=3.0)
    panels = figure.subplots(1, 2)
    starts = _dates(evaluation.periods.starts)
    for column, title in enumerate(("False-positive rate", "Recall")):
        axes = panels[column]
        for policy in evaluation.policies:
            if policy.kind != "hindsight":
                line = _line(evaluation, policy) | {
                    "marker": "o",
                    "markersize": 2,
                    "clip_on": False,
                }
                axes.plot(starts, evaluation.period_rates(policy)[:, column], **line)
        axes.set_title(title)
        axes.set_ylim(0, 1 if column else None)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    _finish(figure, *panels)
    return figure


def member_weights(learner: LearnerRecord) -> Figure:
    figure = new_figure(height=3.2)
    axes = figure.subplots()
    names, weights = _leading_members(learner.members, np.array(learner.weights))
    colours = [*PALETTE[: len(names) - 1], _OTHERS if len(names) > _MOST_MEMBERS else PALETTE[-1]]
    times = _dates(np.array(learner.weight_times))
    axes.stackplot(times, weights.T, labels=names, colors=colours, linewidth=0, alpha=0.85)
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylabel("Share of the weight", color=MUTED)
    _finish(figure, axes)
    return figure


def _leading_members(members: tuple[str, ...], weights: Floats) -> tuple[list[str], Floats]:
    order = np.argsort(-weights.mean(axis=0), kind="stable")
    leading, rest = np.sort(order[:_MOST_MEMBERS]), order[_MOST_MEMBERS:]
    names = [chart_text(members[place]) for place in leading]
    if not len(rest):
        return names, weights
    others = weights[:, rest].sum(axis=1)
    return [*names, f"{len(rest):,} more"], np.column_stack([weights[:, leading], others])


def _line(evaluation: Evaluation, policy: Policy) -> dict[str, Any]:
    main = policy is evaluation.main
    return {
        "label": chart_text(policy.name),
        "color": colour(evaluation, policy),
        "linewidth": 2.0 if main else 1.4 if policy.kind == "static" else 1.0,
        "linestyle": (0, (3, 2)) if policy.kind == "hindsight" else "-",
        "zorder": 4 if main else 3 if policy.kind == "static" else 2,
    }


def _dates(times: Ints) -> Any:
    return times.astype("datetime64[ms]")


def _finish(figure: Figure, *panels: Axes) -> None:
    for axes in panels:
        use_dates(axes)
    handles, names = panels[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper left", ncols=4, columnspacing=1.6)

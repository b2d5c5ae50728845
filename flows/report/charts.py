"""The report's charts. Call them inside `chart_style()`."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from flows.backtest.record import LearnerRecord
from flows.backtest.setups import REFERENCE, WITHOUT_RETRAINING
from flows.rendering import (
    ACCENT,
    BASELINE,
    INK,
    MUTED,
    PALETTE,
    WIDTH,
    chart_dates,
    new_figure,
    use_dates,
)
from flows.report.evaluation import Evaluation, Policy
from flows.report.models import model_bands
from flows.weight_charts import model_chart, weight_chart
from learners.arrays import Floats

_WINDOWS_PER_STREAM = 25
_MOST_EXPERTS = 16
_VISIBLE_WEIGHT = 0.05
_MOST_MARKED_PERIODS = 24
_LEAST_IN_A_BIN = 20
_LEGEND_CHARACTERS = 100
_OTHERS = "#ccd2d9"


def colour(evaluation: Evaluation, policy: Policy) -> str:
    if policy is evaluation.main:
        return ACCENT
    if policy.kind in ("static", "hindsight"):
        return (
            BASELINE if policy is evaluation.static else MUTED if policy.kind == "static" else INK
        )
    place = [other is policy for other in evaluation.policies].index(True)
    return PALETTE[2:][(place - 1) % len(PALETTE[2:])]


def title(evaluation: Evaluation, policy: Policy) -> str:
    name = f"{policy.name} (the paper’s learner)" if policy.name == REFERENCE else policy.name
    name = f"{evaluation.main.name}, without retraining" if name == WITHOUT_RETRAINING else name
    proposes = evaluation.record.engine.guards.shadow and policy is not evaluation.main
    return name + ", as proposed" * (proposes and policy.kind == "learner")


def window_bins(evaluation: Evaluation) -> int:
    return max(1, len(evaluation.bin_events) // _WINDOWS_PER_STREAM)


def rolling_cost(evaluation: Evaluation) -> Figure:
    figure = new_figure(height=3.6)
    axes = figure.subplots()
    window = np.ones(window_bins(evaluation))
    events = np.convolve(evaluation.bin_events, window, "valid")
    times = chart_dates(evaluation.bin_times[len(window) - 1 :])
    for policy in evaluation.policies:
        costs = np.convolve(policy.bin_costs, window, "valid") / events
        axes.plot(times, costs, **_line(evaluation, policy))
    axes.set_ylabel("Cost per event", labelpad=10)
    if not evaluation.survey.has_gains:
        axes.set_ylim(bottom=0)
    _finish(figure, axes)
    return figure


def total_saving(evaluation: Evaluation) -> Figure:
    figure = new_figure(height=2.7)
    axes = figure.subplots()
    for policy in evaluation.policies:
        saved = np.cumsum(evaluation.baseline_of(policy).bin_costs - policy.bin_costs)
        axes.plot(chart_dates(evaluation.bin_times), saved, **_line(evaluation, policy))
    axes.set_ylabel("Cost saved so far", labelpad=10)
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    _finish(figure, axes)
    return figure


def error_rates(evaluation: Evaluation) -> Figure:
    figure = new_figure(height=3.0)
    panels = figure.subplots(1, 2)
    starts = chart_dates(evaluation.periods.starts)
    few = len(starts) <= _MOST_MARKED_PERIODS
    marks: dict[str, Any] = {"marker": "o", "markersize": 3 if few else 1, "clip_on": False}
    for column, heading in enumerate(("False-positive rate", "Recall")):
        axes = panels[column]
        for policy in evaluation.policies:
            if policy.kind != "hindsight":
                line = _line(evaluation, policy) | marks
                axes.plot(starts, evaluation.period_rates(policy)[:, column], **line)
        axes.set_title(heading)
        axes.set_ylim(0, 1 if column else None)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    _finish(figure, *panels)
    return figure


def reliability(calibration: dict[str, Any]) -> Figure:
    """From the summary's `calibration`."""
    figure = new_figure(height=3.2)
    axes = figure.subplots()
    top = 0.01
    for name, label, hue in (("score", "models’ mean score", BASELINE), ("risk", "risk", ACCENT)):
        bins = [one for one in calibration[name]["bins"] if one["events"] >= _LEAST_IN_A_BIN]
        predicted, observed = ([one[axis] for one in bins] for axis in ("predicted", "observed"))
        axes.plot(predicted, observed, "o-", color=hue, markersize=4, clip_on=False, label=label)
        top = min(1.0, max([top, *(1.1 * value for value in predicted + observed)]))
    dashed = (0, (3, 2))
    axes.plot([0, top], [0, top], color=MUTED, linewidth=1, linestyle=dashed, label="calibrated")
    axes.set(xlim=(0, top), ylim=(0, top), xlabel="Predicted chance of a positive")
    axes.set_ylabel("Share that was positive", labelpad=10)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper left", ncols=3, columnspacing=1.6)
    return figure


def expert_weights(learner: LearnerRecord) -> Figure:
    weights = np.array(learner.weights)
    bands = {learner.experts[expert]: weights[:, expert] for expert in _leading_experts(weights)}
    colours = _expert_colours(list(bands))
    if rest := len(learner.experts) - len(bands):
        others = f"{rest:,} more"
        bands[others], colours[others] = weights.sum(axis=1) - sum(bands.values()), _OTHERS
    times, ordered = np.array(learner.weight_times), {name: bands[name] for name in colours}
    return weight_chart(times, ordered, [*colours.values()], (WIDTH, 3.2))


def model_weights(learner: LearnerRecord) -> Figure:
    return model_chart(np.array(learner.weight_times), model_bands(learner), (WIDTH, 2.8))


def _leading_experts(weights: Floats) -> list[int]:
    """Heaviest first, without those whose bands would be too thin to see."""
    order = np.argsort(-weights.mean(axis=0), kind="stable")[:_MOST_EXPERTS].tolist()
    return [expert for expert in order if weights[:, expert].max() >= _VISIBLE_WEIGHT]


def _expert_colours(names: list[str]) -> dict[str, Any]:
    """A hue for each family, such as `leaves-…`, and a paler shade for each further expert."""
    families: dict[str, list[str]] = {}
    for name in names:
        families.setdefault(name.partition("-")[0], []).append(name)
    hues, colours = cycle([ACCENT, *PALETTE[2:]]), {}
    for family, experts in families.items():
        hue = np.array(to_rgb(BASELINE if family == "threshold" else next(hues)))
        for place, name in enumerate(experts):
            colours[name] = hue + (1 - hue) * (0.15 + 0.75 * place / len(experts))
    return colours


def _line(evaluation: Evaluation, policy: Policy) -> dict[str, Any]:
    main = policy is evaluation.main
    return {
        "label": title(evaluation, policy),
        "color": colour(evaluation, policy),
        "linewidth": 2.0 if main else 1.4 if policy.kind == "static" else 1.0,
        "linestyle": (0, (3, 2)) if policy.kind == "hindsight" else "-",
        "alpha": 0.7 if policy.kind == "learner" and not main else 1.0,
        "zorder": 4 if main else 3 if policy.kind == "static" else 2,
    }


def _finish(figure: Figure, *panels: Axes) -> None:
    for axes in panels:
        use_dates(axes)
    handles, names = panels[0].get_legend_handles_labels()
    columns = 4 if sum(sorted(map(len, names))[-4:]) <= _LEGEND_CHARACTERS else 3
    figure.legend(handles, names, loc="outside upper left", ncols=columns, columnspacing=1.6)

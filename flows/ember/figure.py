"""The paper's figure 1(b): each policy's rolling cost, under both cost settings."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from flows.ember.experiment import THRESHOLDS, Experiment
from flows.rendering import ACCENT, INK, MUTED, PALETTE, chart_style, new_figure
from learners.arrays import Floats, Ints

PAPER_WINDOW = 100_000

_POINTS = 1000
_DATES = 7
_LINES: dict[str, dict[str, Any]] = {
    **{
        name: {"color": colour, "linestyle": dashes, "linewidth": 1.1}
        for name, colour, dashes in zip(
            THRESHOLDS, (MUTED, INK, MUTED), (":", "--", "-."), strict=True
        )
    },
    "svm": {"color": PALETTE[4]},
    "mlp": {"color": PALETTE[5]},
    "boltzmann": {"color": PALETTE[2]},
    "adaptive": {"color": ACCENT, "linewidth": 2},
}


def save_figure(experiment: Experiment, path: Path) -> None:
    with chart_style():
        draw(experiment).savefig(path, format="png")


def draw(experiment: Experiment) -> Figure:
    """As in the paper, events are evenly spaced and the axis gives their dates."""
    events = len(experiment.times)
    window = min(PAPER_WINDOW, max(1, events // 4))
    ends = np.unique(np.linspace(window, events, _POINTS).astype(np.int64))
    figure = new_figure(height=6.4)
    panels = figure.subplots(len(experiment.costs), sharex=True)
    for panel, (false_positive, policies) in zip(panels, experiment.costs.items(), strict=True):
        for policy, costs in policies.items():
            panel.plot(ends, _rolling_mean(costs, window, ends), label=policy, **_LINES[policy])
        panel.set(title=f"A false positive costs {false_positive}, a false negative 1")
        panel.set(ylabel=f"mean cost of the last {window:,} events", ylim=(0, None))
    ticks = np.unique(np.linspace(window, events, _DATES).astype(np.int64))
    days = experiment.times[ticks - 1].astype("datetime64[ms]").astype("datetime64[D]")
    panels[-1].set_xticks(ticks, [f"{day}\n{n:,}" for day, n in zip(days, ticks, strict=True)])
    panels[-1].set(xlabel="date and number of the event")
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=len(_LINES))
    source = "Synthetic records, not EMBER" if experiment.synthetic else "EMBER"
    order = "the paper's protocol" if experiment.order == "paper" else "first sighting"
    figure.suptitle(f"{source}: {events:,} labelled events, ordered by {order}", weight="bold")
    return figure


def _rolling_mean(costs: Floats, window: int, ends: Ints) -> Floats:
    totals = np.concatenate([[0], np.cumsum(costs)])
    return np.asarray((totals[ends] - totals[ends - window]) / window)

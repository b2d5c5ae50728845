"""Figure 1(a) of Anderson and Hespanha, as two panels: the sweep of λ, and the baselines."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from flows.rendering import ACCENT, MUTED, PALETTE, chart_style, new_figure
from flows.simulations.rps import PUBLISHED, SWEEP, SWITCH, WINDOW, Result

ROUNDS_PER_POINT = 50


def save_chart(results: Sequence[Result], path: Path) -> None:
    """The published setting is in both panels, in the same colour."""
    panels = {
        "Boltzmann learning at β = 1": [each for each in results if each.player in SWEEP],
        "Against the baselines": [
            each for each in results if each.player == PUBLISHED or each.player not in SWEEP
        ],
    }
    colours = (colour for colour in PALETTE if colour != ACCENT)
    with chart_style():
        figure = new_figure(height=5.4)
        column = figure.subplots(2, sharex=True, sharey=True)
        for axes, (title, shown) in zip(column, panels.items(), strict=True):
            for result in shown:
                published = result.player == PUBLISHED
                costs = result.rolling_cost[::ROUNDS_PER_POINT]
                axes.plot(
                    WINDOW + ROUNDS_PER_POINT * np.arange(len(costs)),
                    costs,
                    label=result.player.name,
                    color=ACCENT if published else next(colours),
                    linewidth=1.6 if published else 1.0,
                    zorder=3 if published else 2,
                )
            axes.axvline(SWITCH, color=MUTED, linestyle=":", linewidth=1)
            axes.set(title=title, ylabel=f"cost, last {WINDOW:,} rounds", xlim=(0, None))
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        column[-1].set_xlabel(f"round (the opponent changes its cycle at {SWITCH:,})")
        column[-1].xaxis.set_major_formatter("{x:,.0f}")
        figure.savefig(path)

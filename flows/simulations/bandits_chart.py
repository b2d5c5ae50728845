"""Regret through the longest run, and against the horizon."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.ticker import LogLocator

from flows.rendering import PALETTE, chart_style, new_figure
from flows.simulations.bandits import Result


def save_chart(results: Sequence[Result], world: str, path: Path) -> None:
    """A stationary learner is dashed, in the colour of the learner that it is compared with."""
    colours = dict(zip((result.player.name for result in results), PALETTE, strict=False))
    with chart_style():
        figure = new_figure(height=3.6)
        through, across = figure.subplots(1, 2, width_ratios=(3, 2))
        for result in results:
            player = result.player
            colour = colours[player.counterpart_of or player.name]
            style = {"color": colour, "linestyle": "--" if player.counterpart_of else "-"}
            curves = np.array([regret.curve for regret in result.regrets[-1]])
            rounds = np.linspace(0, result.horizons[-1], curves.shape[1])
            through.plot(rounds, curves.mean(axis=0), label=player.name, **style)
            if not player.counterpart_of:
                low, high = curves.min(axis=0), curves.max(axis=0)
                through.fill_between(rounds, low, high, color=colour, alpha=0.12, linewidth=0)
            per_round = result.by_seed("dynamic").mean(axis=1) / result.horizons
            across.loglog(result.horizons, per_round, marker="o", markersize=3, **style)
        through.set(title=f"Dynamic regret, {world} costs (mean and range of seeds)")
        through.set(xlabel="round", ylim=(0, None))
        through.xaxis.set_major_formatter("{x:,.0f}")
        through.yaxis.set_major_formatter("{x:,.0f}")
        through.locator_params(axis="x", nbins=5)
        through.legend(ncols=2)
        across.set(title="Regret per round", xlabel="horizon", xmargin=0.08)
        across.minorticks_off()
        across.set_xticks(results[0].horizons)
        across.xaxis.set_major_formatter("{x:,.0f}")
        across.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        across.yaxis.set_major_formatter("{x:g}")
        figure.savefig(path)

"""Charts of which models or experts held the weight, for the report and the monitor."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from flows.rendering import (
    ACCENT,
    BASELINE,
    PALETTE,
    chart_dates,
    chart_text,
    new_figure,
    use_dates,
)
from flows.text import CHALLENGERS as CHALLENGERS
from learners.arrays import Floats, Ints

_MOST_BANDS = 7


def model_chart(times: Ints, weights: Mapping[str, Floats], size: tuple[float, float]) -> Figure:
    """`weights` has each band's share at these times. Call it inside `chart_style()`."""
    heaviest = sorted(weights, key=lambda name: -weights[name].sum())[:_MOST_BANDS]
    bands = {name: weights[name] for name in weights if name in heaviest}
    hues = cycle(PALETTE[2:])
    colours = [ACCENT if name == CHALLENGERS else next(hues) for name in bands]
    if rest := [weights[name] for name in weights if name not in heaviest]:
        bands[f"{len(rest):,} more"] = np.sum(rest, axis=0)
        colours.append(BASELINE)
    return weight_chart(times, bands, colours, size)


def weight_chart(
    times: Ints, bands: Mapping[str, Floats], colours: Sequence[Any], size: tuple[float, float]
) -> Figure:
    figure = new_figure(*size)
    axes = figure.subplots()
    labels = list(map(chart_text, bands))
    axes.stackplot(
        chart_dates(times), [*bands.values()], labels=labels, colors=colours, linewidth=0
    )
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylabel("Share of the weight", labelpad=10)
    use_dates(axes)
    # Top to bottom, as the bands lie.
    figure.legend(loc="outside right upper", reverse=True, labelspacing=0.3)
    return figure

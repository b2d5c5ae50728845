"""The page's charts: each figure by period, beside the static threshold's."""

from collections.abc import Callable, Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, PercentFormatter

from flows.monitor.figures import Figures, ratio
from flows.monitor.tally import Sums
from flows.rendering import (
    ACCENT,
    BASELINE,
    PALETTE,
    chart_dates,
    chart_style,
    inline_svg,
    new_figure,
    use_dates,
)

PROPOSED = PALETTE[2]

Line = tuple[str, Sequence[float | None]]


def trend_charts(figures: Figures) -> Markup | None:
    if len(figures.periods) < 2:
        return None
    times = chart_dates(figures.period_starts)
    with chart_style():
        figure = new_figure(11.5, 4.3)
        panels = zip(figure.subplots(2, 2, sharex=True).flat, _lines(figures).items(), strict=True)
        for axes, (title, lines) in panels:
            for colour, values in lines:
                axes.plot(times, np.array(values, np.float64), color=colour)
            _format_axes(axes, title)
        figure.axes[0].yaxis.set_major_formatter(EngFormatter(sep=""))
        return inline_svg(figure, "Cost, blocked share, false-positive rate and recall by period")


def _format_axes(axes: Axes, title: str) -> None:
    axes.set_title(title)
    # The data limit is infinite until a label has come.
    drawn = np.isfinite(axes.dataLim.ymin)
    axes.set_ylim(*((min(axes.dataLim.ymin, 0), None) if drawn else (0, 1)))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    use_dates(axes)


def _lines(figures: Figures) -> dict[str, list[Line]]:
    def share(part: str, whole: str) -> list[float | None]:
        return [ratio(getattr(each, part), getattr(each, whole)) for each in figures.periods]

    def running(amount: Callable[[Sums], float]) -> list[float]:
        return list(np.cumsum([amount(each) for each in figures.periods]))

    cost: list[Line] = [(ACCENT, running(lambda each: each.cost))]
    if figures.scope.baseline_cost is not None:
        cost.insert(0, (BASELINE, running(lambda each: each.baseline_cost)))
    blocked: list[Line] = [
        (BASELINE, share("baseline_blocked", "decisions")),
        (ACCENT, share("blocked", "decisions")),
    ]
    if figures.scope.sums.shadowed:
        proposed = running(lambda each: each.cost - each.shadow_baseline_cost + each.shadow_cost)
        cost.insert(0, (PROPOSED, proposed))
        blocked.insert(0, (PROPOSED, share("proposed_blocked", "decisions")))
    return {
        "Cost so far": cost,
        "Blocked": blocked,
        "False-positive rate": [
            (BASELINE, share("baseline_false_positives", "negatives")),
            (ACCENT, share("false_positives", "negatives")),
        ],
        "Recall": [
            (BASELINE, share("baseline_true_positives", "positives")),
            (ACCENT, share("true_positives", "positives")),
        ],
    }

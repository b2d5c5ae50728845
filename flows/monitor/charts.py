"""The page's charts: each figure by period, beside the baseline's."""

from collections.abc import Callable, Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, PercentFormatter

from flows.monitor.figures import Figures, share_of
from flows.monitor.sums import Sums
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
from flows.weight_charts import model_chart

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


def models_chart(figures: Figures) -> Markup | None:
    if not (models := figures.models) or len(models.period_starts) < 2:
        return None
    with chart_style():
        figure = model_chart(models.period_starts, models.bands, (11.5, 2.2))
        return inline_svg(figure, "Weights of the models by period")


def _format_axes(axes: Axes, title: str) -> None:
    axes.set_title(title)
    # The data limit is infinite until a label has come.
    drawn = np.isfinite(axes.dataLim.ymin)
    axes.set_ylim(*((min(axes.dataLim.ymin, 0), None) if drawn else (0, 1)))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    use_dates(axes)


def _lines(figures: Figures) -> dict[str, list[Line]]:
    judged, so_far = figures.judged_periods, " so far" * bool(figures.scope.mature)
    if so_far:
        # One period has too few held-out events for a rate of its own.
        totals = np.cumsum([each or [0.0] * len(Sums._fields) for each in judged], axis=0)
        judged = [each and Sums(*row) for each, row in zip(judged, totals.tolist(), strict=True)]

    def share(part: str, whole: str) -> list[float | None]:
        periods = figures.periods if whole == "decisions" else judged
        return [share_of(each, part, whole) for each in periods]

    def running(amount: Callable[[Sums], float]) -> list[float]:
        amounts = np.array([amount(each) if each else np.nan for each in figures.judged_periods])
        return list(np.where(np.isnan(amounts), np.nan, np.nancumsum(amounts)))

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
        f"False-positive rate{so_far}": [
            (BASELINE, share("baseline_false_positives", "negatives")),
            (ACCENT, share("false_positives", "negatives")),
        ],
        f"Recall{so_far}": [
            (BASELINE, share("baseline_true_positives", "positives")),
            (ACCENT, share("true_positives", "positives")),
        ],
    }

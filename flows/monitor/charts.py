"""The page's charts: each figure by period, beside the baseline's."""

from collections.abc import Sequence

from markupsafe import Markup

from flows.monitor import wording
from flows.monitor.drift import CENTRES
from flows.monitor.figures import Figures
from flows.monitor.results import Pair
from flows.monitor.spans import Series
from flows.pages.axes import PERCENT, Axis
from flows.pages.charts import BASELINE, MAIN, Line, Mark, Shade, line_chart, share_chart
from flows.text import name

_UNKNOWN = "The labels cannot tell this, or not yet."


def trend_charts(figures: Figures, lifetime: bool) -> list[Markup]:
    series = figures.lifetime_series if lifetime else figures.recent_series
    start, end = figures.window_times
    shades = [] if lifetime else [Shade(wording.span_titles(figures)[0].lower(), start, end)]
    so_far = " so far" * (lifetime and figures.basis.chargebacks)
    judged = series.running if so_far else series.results
    rates = {
        wording.blocked_title(figures): [each.blocked for each in series.results],
        f"False-positive rate{so_far}": [each.false_positive_rate for each in judged],
        f"Recall{so_far}": [each.recall for each in judged],
    }
    charts = [
        _chart(figures, title, series, pairs, PERCENT, shades) for title, pairs in rates.items()
    ]
    return [cost_chart(figures, series, shades), *charts]


def cost_chart(figures: Figures, series: Series, shades: Sequence[Shade] = ()) -> Markup:
    costs, axis = [each.cost for each in series.running], Axis(low=0, currency=figures.currency)
    return _chart(figures, "Cost, added up", series, costs, axis, shades)


def models_chart(figures: Figures) -> Markup | None:
    if not (models := figures.models) or len(models.period_starts) < 2:
        return None
    bands = {name(version): shares for version, shares in models.bands.items()}
    title = "Weights of the models"
    return share_chart(title, models.period_starts, bands, marks=_marks(figures))


def score_charts(figures: Figures) -> list[Markup]:
    return [
        line_chart(
            f"Scores of {name(scores)}",
            CENTRES,
            [
                Line(f"latest, mean {drift.latest_mean:.3f}", drift.latest_shares, MAIN),
                Line(f"first, mean {drift.first_mean:.3f}", drift.first_shares, BASELINE),
            ],
            x_axis=Axis(title="Log-odds"),
            y_axis=PERCENT,
        )
        for scores, drift in figures.drifts.items()
    ]


def _chart(
    figures: Figures,
    title: str,
    series: Series,
    pairs: Sequence[Pair],
    axis: Axis,
    shades: Sequence[Shade],
) -> Markup:
    own = "learner's proposals" if figures.basis.shadow else "boltzflow"
    lines = [
        Line(own, [each.own for each in pairs], MAIN),
        Line(
            wording.baseline_name(figures).removeprefix("the "),
            [each.baseline for each in pairs],
            BASELINE,
        ),
    ]
    return line_chart(
        title,
        series.times,
        lines,
        y_axis=axis,
        marks=_marks(figures),
        shades=shades,
        show_last=axis is not PERCENT,
        empty=_UNKNOWN,
    )


def _marks(figures: Figures) -> list[Mark]:
    return [Mark(each.title, each.time) for each in figures.marks]

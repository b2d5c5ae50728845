"""The page's charts: each figure by period, beside the baseline's."""

from collections.abc import Sequence

from markupsafe import Markup

from flows.monitor import wording
from flows.monitor.drift import LOG_ODDS
from flows.monitor.figures import Figures
from flows.monitor.results import Pair
from flows.monitor.spans import Series
from flows.pages.axes import PERCENT, TIME, Axis
from flows.pages.charts import BASELINE, MAIN, Line, Mark, Shade, line_chart, share_chart
from flows.text import name

_UNKNOWN = "The labels cannot tell this, or not yet."


def trend_charts(figures: Figures, lifetime: bool) -> list[Markup]:
    series = figures.lifetime_series if lifetime else figures.recent_series
    window = Shade(
        wording.span_titles(figures)[0].lower(),
        figures.window_times[0],
        series.times.max(initial=0),
    )
    shades, so_far = [window] * (not lifetime), " so far" * (lifetime and figures.basis.chargebacks)
    judged = series.running if so_far else series.results
    rates = {
        wording.blocked_title(figures): [each.blocked for each in series.results],
        f"False-positive rate{so_far}": [each.false_positive_rate for each in judged],
        f"Recall{so_far}": [each.recall for each in judged],
    }
    charts = [_chart(figures, one, series, pairs, PERCENT, shades) for one, pairs in rates.items()]
    return [cost_chart(figures, series, shades), *charts]


def cost_chart(figures: Figures, series: Series, shades: Sequence[Shade] = ()) -> Markup:
    costs, axis = [each.cost for each in series.running], Axis(low=0, currency=figures.currency)
    return _chart(figures, "Cost, added up", series, costs, axis, shades)


def models_chart(figures: Figures) -> Markup | None:
    if not (models := figures.models) or len(models.period_starts) < 2:
        return None
    bands = {name(version): shares for version, shares in models.bands.items()}
    title = "Weights of the models"
    return share_chart(
        title, models.period_starts, bands, x_axis=_reaching_marks(figures), marks=_marks(figures)
    )


def score_charts(figures: Figures) -> list[Markup]:
    return [
        line_chart(
            f"Share of {name(scores)}'s scores up to",
            LOG_ODDS,
            [
                Line(
                    f"latest, mean score {drift.latest_mean:.3f}", drift.latest_shares.cumsum()[:-1]
                ),
                Line(
                    f"first, mean score {drift.first_mean:.3f}",
                    drift.first_shares.cumsum()[:-1],
                    BASELINE,
                ),
            ],
            x_axis=Axis(title="Score, as log-odds"),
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
    rival = wording.baseline_name(figures).removeprefix("the ")
    if axis is PERCENT and wording.is_limited(figures):
        rival = wording.acting_name(figures)
    lines = [
        Line(own, [each.own for each in pairs], MAIN),
        Line(rival, [each.baseline for each in pairs], BASELINE),
    ]
    return line_chart(
        title,
        series.times,
        lines,
        x_axis=_reaching_marks(figures),
        y_axis=axis,
        marks=_marks(figures),
        shades=shades,
        # Under chargebacks, the saving itself comes from a better estimate than these sums.
        show_last=axis is not PERCENT and not figures.mature,
        empty=_UNKNOWN,
    )


def _marks(figures: Figures) -> list[Mark]:
    return [Mark(each.title, each.time) for each in figures.marks]


def _reaching_marks(figures: Figures) -> Axis:
    """A restart comes after the last event, until the next."""
    return TIME._replace(high=max((each.time for each in figures.marks), default=None))

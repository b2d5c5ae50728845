"""Charts that fit any width: the drawing stretches, and every word is HTML text.

A value that is None, NaN or infinite is unknown, and leaves a gap. x values ascend.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from flows import text
from flows.pages.axes import AMOUNT, TIME, Axis, Scale, fit, numbers
from flows.pages.markup import render
from learners.arrays import Array, Floats

Values = Sequence[float | None] | Array

MAIN, BASELINE, REFERENCE = "main", "baseline", "reference"
"""The styles of boltzflow's line, of its baseline's, and of an ideal such as hindsight."""
OTHERS = ("other-1", "other-2", "other-3", "other-4", "other-5")
"""The styles of further lines."""

_MOST_BANDS = 8
_FLAG_GAP = 10
"""In percent of the width: what two flags need on the narrowest chart."""
_MOST_PER_FLAG = 3


class Line(NamedTuple):
    """A series, with perhaps an interval around it."""

    label: str
    values: Values
    style: str = MAIN
    band: tuple[Values, Values] | None = None
    x: Values | None = None
    """Its own x values, in place of the chart's."""
    dots: bool = False


class Limit(NamedTuple):
    """A horizontal line. The legend gives its label and value."""

    label: str
    value: float


class Mark(NamedTuple):
    """A vertical line where something happened."""

    label: str
    at: float


class Shade(NamedTuple):
    """A shaded range of x."""

    label: str
    start: float
    end: float


class Bar(NamedTuple):
    """A gain if `value` is above zero, and a loss if below."""

    label: str
    value: float
    shown: str


def line_chart(
    title: str,
    x: Values,
    lines: Sequence[Line],
    *,
    x_axis: Axis = TIME,
    y_axis: Axis = AMOUNT,
    limits: Sequence[Limit] = (),
    marks: Sequence[Mark] = (),
    shades: Sequence[Shade] = (),
    show_last: bool = False,
    empty: str = "Nothing to draw yet.",
) -> Markup:
    """`show_last` puts each line's last value in the legend. `empty` stands in for no data."""
    xs = [_floats(x if line.x is None else line.x) for line in lines]
    ys = [
        np.where(np.isnan(at), np.nan, _floats(line.values))
        for at, line in zip(xs, lines, strict=True)
    ]
    if all(np.isnan(each).all() for each in ys):
        return render("chart.html", title=title, empty=empty)
    bands = [[_floats(edge) for edge in line.band or ()] for line in lines]
    limits = [limit for limit in limits if np.isfinite(limit.value)]
    heights = [*ys, *(edge for band in bands for edge in band)]
    heights.append(numbers([limit.value for limit in limits]))
    across = fit(x_axis, np.concatenate(xs), steps=7)
    up = fit(y_axis, np.concatenate(heights), steps=6, widen=True)
    drawn = []
    for line, at, values, band in zip(lines, xs, ys, bands, strict=True):
        known = values[~np.isnan(values)]
        left = across.place(at)
        runs = _runs(left, 100 - up.place(values))
        drawn.append(
            {
                "label": line.label,
                "style": line.style,
                "last": y_axis.format(known[-1]) if len(known) else "unknown",
                "path": _path(runs),
                "dots": _dots(runs, line.dots),
                "band": _area(left, *(100 - up.place(edge) for edge in band)) if band else "",
            }
        )
    return _chart(
        title,
        x_axis,
        across,
        up,
        marks,
        lines=drawn,
        show_last=show_last,
        limits=[(each.label, y_axis.format(each.value), up.place(each.value)) for each in limits],
        shades=[
            (shade.label, *across.place([shade.start, shade.end]))
            for shade in shades
            if shade.start < across.high and shade.end > across.low
        ],
    )


def share_chart(
    title: str,
    x: Values,
    shares: Mapping[str, Values],
    *,
    x_axis: Axis = TIME,
    marks: Sequence[Mark] = (),
    empty: str = "Nothing to draw yet.",
) -> Markup:
    """Shares of a whole, stacked from the bottom. The smallest of many share one band."""
    at = _floats(x)
    bands = {label: np.nan_to_num(_floats(each)).clip(0, 1) for label, each in shares.items()}
    known = ~np.isnan(at) & (sum(bands.values()) > 0)
    if not known.any():
        return render("chart.html", title=title, empty=empty)
    labels, rows = _largest({label: each[known] for label, each in bands.items()})
    across = fit(x_axis, at[known], steps=7)
    up = fit(Axis("percent"), numbers([0, 1]), steps=2)
    left, tops = across.place(at[known]), 100 - up.place(np.cumsum(rows, axis=0))
    if left[0] == left[-1]:
        left, tops = numbers([0, 100]), tops[:, [-1, -1]]
    drawn = [
        {
            "label": label,
            "last": text.percent(row[-1]),
            "path": _path(_runs(left, top)),
            "outline": ",".join(
                f"{a:g}% {b:g}%"
                for a, b in [(left[0], 100), *zip(left, top, strict=True), (left[-1], 100)]
            ),
        }
        for label, row, top in zip(labels, rows, tops, strict=True)
    ]
    return _chart(title, x_axis, across, up, marks, bands=drawn)


def bar_chart(title: str, bars: Sequence[Bar]) -> Markup:
    """Gains to the right and losses to the left, each with its label and figure."""
    drawings = gain_bars([bar.value for bar in bars])
    return render("bars.html", title=title, bars=list(zip(bars, drawings, strict=True)))


def gain_bars(values: Values) -> list[Markup]:
    """A bar for each value, all on one scale, to stand beside the figures in a table."""
    known = np.nan_to_num(_floats(values))
    scale = Scale(known.min(initial=0), known.max(initial=0) or float(not known.any()), {}, "")
    zero = float(scale.place(0))
    bar = Markup(
        '<span class="bar" style="--zero:{:g}%"><i class="{}" style="left:{:g}%;width:{:g}%">'
        "</i></span>"
    )
    return [
        bar.format(zero, "loss" if end < zero else "gain", min(zero, end), abs(end - zero))
        for end in scale.place(known).tolist()
    ]


def swatch(style: str) -> Markup:
    """A sample of a line, to stand beside its name in a table."""
    return render("swatch.html", style=style)


def _floats(values: Values) -> Floats:
    return numbers(np.asarray(values))


def _chart(
    title: str, x_axis: Axis, across: Scale, up: Scale, marks: Sequence[Mark], **parts: Any
) -> Markup:
    inside = [mark for mark in marks if across.low <= mark.at <= across.high]
    inside.sort(key=lambda mark: mark.at)
    return render(
        "chart.html",
        {"lines": (), "bands": (), "limits": (), "shades": (), "show_last": False} | parts,
        title=title,
        across=across,
        up=up,
        marks=np.unique(across.place([mark.at for mark in inside]).round(1)),
        flags=_flags(inside, x_axis, across),
    )


def _flags(marks: Sequence[Mark], axis: Axis, scale: Scale) -> list[tuple[float, str]]:
    """Where each numbered flag stands, and what it says. Marks that are close share one."""
    groups: dict[float, list[Mark]] = {}
    start = -np.inf
    for mark in marks:
        if (place := float(scale.place(mark.at))) - start >= _FLAG_GAP:
            start = place
        groups.setdefault(start, []).append(mark)
    return [(place, _describe(group, axis)) for place, group in groups.items()]


def _describe(marks: Sequence[Mark], axis: Axis) -> str:
    tally = Counter(mark.label for mark in marks)
    said = [label + f" (×{times:,})" * (times > 1) for label, times in tally.items()]
    if len(said) > _MOST_PER_FLAG:
        said[_MOST_PER_FLAG - 1 : -1] = [f"{len(said) - _MOST_PER_FLAG:,} more"]
    when = " to ".join(dict.fromkeys(axis.format(mark.at) for mark in (marks[0], marks[-1])))
    return Markup("; ").join(said) + f": {when}"


def _largest(bands: Mapping[str, Floats]) -> tuple[list[str], list[Floats]]:
    if len(bands) <= _MOST_BANDS:
        return list(bands), list(bands.values())
    small = set(sorted(bands, key=lambda label: -bands[label].sum())[_MOST_BANDS - 1 :])
    kept = [label for label in bands if label not in small]
    rest = np.sum([each for label, each in bands.items() if label in small], axis=0)
    return [*kept, f"{len(small):,} more"], [*(bands[label] for label in kept), rest]


def _runs(left: Floats, top: Floats) -> list[Floats]:
    """The points of each stretch between gaps."""
    known = np.flatnonzero(~np.isnan(left + top))
    runs = np.split(np.column_stack([left, top])[known], np.flatnonzero(np.diff(known) > 1) + 1)
    return [run for run in runs if len(run)]


def _path(runs: Sequence[Floats]) -> str:
    return "".join("M" + " ".join(f"{each:g}" for each in run.ravel().tolist()) for run in runs)


def _dots(runs: Sequence[Floats], everywhere: bool) -> str:
    """At least where a run is too short to be seen as a line."""
    dotted = (run for run in runs if everywhere or np.ptp(run, axis=0).max() < 1)
    return "".join(f"M{a:g} {b:g}h0" for run in dotted for a, b in run.tolist())


def _area(left: Floats, low: Floats, high: Floats) -> str:
    left = np.where(np.isnan(low + high), np.nan, left)
    edges = zip(_runs(left, low), _runs(left, high), strict=True)
    return _path([np.concatenate([lower, upper[::-1]]) for lower, upper in edges])

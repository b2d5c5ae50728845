import io
import re

import numpy as np
import pytest
from matplotlib.image import imread

from flows.pages import charts
from flows.pages.axes import PERCENT, TIME, Axis
from flows.pages.charts import Bar, Limit, Line, Mark, Shade, line_chart, share_chart
from flows.pages.markup import name
from flows.text import EARLIEST, LATEST
from tests.support.gallery import DAY, START, page_of
from tests.support.page_checks import assert_self_contained, assert_whole

ROWS = Axis("count")


def paths(chart, kind):
    return re.findall(rf'class="{kind}[^"]*" d="([^"]*)"', chart.partition('class="plot"')[2])


def test_unknown_values_leave_gaps_and_a_lone_point_is_a_dot():
    values = [0, 2, None, 5, np.nan, np.inf]
    band = [0, 1, 0, 4, 0, 0], [1, 3, None, 5, None, None]
    chart = line_chart("Cost", range(6), [Line("ours", values, band=band)], x_axis=ROWS)
    assert paths(chart, "line") == ["M0 100 20 60M60 0"]
    assert paths(chart, "dots") == ["M60 0h0"]
    assert paths(chart, "band") == ["M0 100 20 80 20 40 0 80M60 20 60 0"]
    brief = line_chart("Cost", [0, 1, 2, 999], [Line("ours", [1, 1, None, None])], x_axis=ROWS)
    assert paths(brief, "dots") == ["M0 0h0M0.1 0h0"]


def test_the_text_alternative_has_each_last_value():
    lines = [Line("ours", [0.1, 0.171, None]), Line("theirs", [None] * 3, charts.BASELINE)]
    chart = line_chart("Recall", [START, START + DAY, START + 2 * DAY], lines, y_axis=PERCENT)
    said = "Recall. 14 Nov 2023 to 16 Nov 2023, UTC. Last values: ours 17.1%; theirs unknown."
    assert f'role="img" aria-label="{said}"' in chart


def test_a_limit_above_the_data_is_on_the_chart():
    limits = [Limit("Ceiling", 0.05), Limit("None", np.nan)]
    chart = line_chart("Rate", [0, 1], [Line("ours", [0, 0.01])], y_axis=PERCENT, limits=limits)
    assert paths(chart, "line limit") == ["M0 0.0h100"]
    assert "Ceiling 5.0%" in chart.striptags()


def test_close_marks_share_a_flag_and_those_outside_are_left_out():
    marks = [Mark("Swap", 90), Mark("Before", -1), *(Mark("Restart", at) for at in (1, 2, 3))]
    marks += [Mark(f"Swap {at}", at) for at in range(40, 46)]
    chart = line_chart("Cost", [0, 100], [Line("ours", [0, 1])], x_axis=ROWS, marks=marks)
    assert re.findall(r"</b><span>(.*?)</span>", chart) == [
        "Restart (×3): 1 to 3",
        "Swap 40; Swap 41; 3 more; Swap 45: 40 to 45",
        "Swap: 90",
    ]
    assert paths(chart, "mark")[0].count("M") == 10


def test_the_smallest_shares_are_one_band():
    shares = {f"model-{number}": [number / 55] * 2 for number in range(11)}
    chart = share_chart("Weights", [0, 1], shares, x_axis=ROWS)
    assert "model-10 18.2%; 4 more 10.9%." in chart
    assert "model-3" not in chart
    assert paths(chart, "edge")[-1] == "M0 0 100 0"


@pytest.mark.parametrize("x", [[], [1], [None]])
def test_a_chart_without_data_says_so(x):
    unknown = [None] * len(x)
    assert "No labels" in line_chart("Cost", x, [Line("ours", unknown)], empty="No labels")
    assert "No labels" in share_chart("Weights", x, {"one": unknown}, empty="No labels")
    assert "No labels" in share_chart("Weights", x, {}, empty="No labels")


def test_gains_and_losses_lie_either_side_of_one_zero():
    bars = charts.gain_bars([30, -10, None])
    assert [re.findall(r'zero:(\d+).*"(\w+)".*left:(\d+)%;width:(\d+)', bar) for bar in bars] == [
        [("25", "gain", "25", "75")],
        [("25", "loss", "0", "25")],
        [("25", "gain", "25", "0")],
    ]


def test_users_text_stays_text(browser):
    hostile = '"><img src=x>&amp;$5'
    axis, marks = Axis(title=hostile, currency="<i>"), [Mark(hostile, 0), Mark(name(hostile), 1)]
    lines = [Line(hostile, [0, 1]), Line(name(hostile), [1, 0], charts.BASELINE)]
    extras = {"marks": marks, "limits": [Limit(hostile, 1)], "shades": [Shade(hostile, 0, 1)]}
    page = browser.open(
        page_of(
            line_chart(hostile, [0, 1], lines, x_axis=axis, y_axis=axis, **extras),
            share_chart(hostile, [0, 1], {hostile: [1, 1]}),
            charts.bar_chart(hostile, [Bar(hostile, 1, hostile)]),
        )
    )
    assert page.locator("img").count() == 0
    assert page.inner_text("main").count(hostile) == 14
    assert page.get_attribute("[role=img]", "aria-label").count(hostile) == 4


def test_a_line_under_an_equal_one_shows_without_colour(browser):
    def chart(*styles):
        lines = [Line("", [0.5, 0.5], style) for style in styles]
        return line_chart("", [0, 1], lines, x_axis=ROWS, y_axis=Axis(low=0, high=1))

    both = [charts.MAIN, charts.BASELINE]
    page = browser.open(page_of(chart(both[0]), chart(both[1]), chart(*both[::-1])))
    ours, theirs, together = (
        imread(io.BytesIO(page.screenshot(clip=plot.bounding_box())))[..., :3].mean(axis=2)
        for plot in page.locator(".plot").all()
    )
    assert together.min() < ours.min() - 0.15, "the dashes are darker"
    assert (together < 0.7).sum() >= (ours < 0.7).sum() > 1.5 * (theirs < 0.7).sum()


def _odd_charts(count):
    random = np.random.default_rng(0)
    yield line_chart("All time", [EARLIEST, LATEST], [Line("huge", [-1e299, 1e308])])
    yield line_chart("One point", [LATEST], [Line("tiny", [5e-324])], marks=[Mark("End", LATEST)])
    yield share_chart("One point", [EARLIEST], {"x" * 200: [1.0]})
    for _ in range(count):
        axis = TIME if random.random() < 0.7 else ROWS
        start = START * random.random() * (axis is TIME)
        x = start + np.linspace(0, 10 ** random.uniform(2, 12), 30)
        y = random.normal(random.normal(0, 3), 1, 30) * 10 ** random.uniform(-7, 16)
        y_axis = Axis(random.choice(["amount", "percent"]))
        marks = [Mark(f"Swap {n}", at) for n, at in enumerate(random.uniform(x[0], x[-1], 40))]
        yield line_chart("Random", x, [Line("a", y)], x_axis=axis, y_axis=y_axis, marks=marks)


@pytest.mark.parametrize(
    ("count", "step"), [(8, 400), pytest.param(200, 70, marks=pytest.mark.slow)]
)
def test_any_chart_is_whole_at_any_width(browser, count, step):
    page = browser.open(page_of(*_odd_charts(count)))
    for width in range(320, 900, step):
        assert_whole(page, width)
    assert_self_contained(page)

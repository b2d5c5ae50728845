from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pytest

from flows.rendering import chart_style
from flows.report import charts
from flows.report.headline import headline
from flows.report.page import write_results
from flows.text import report_amount, report_percent
from tests.support.browser import rendered

HOSTILE = ["<script>document.body.remove()</script>", '"><img src=x>', "</table>{{ 7 * 7 }}&amp;"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sections, self.addresses, self.texts = Counter(), [], [], []
        self.feed(html)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        if tag == "section":
            self.sections.append(attributes[0][1])
        self.addresses += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.texts.append(" ".join(data.split()))


@pytest.fixture
def report(tmp_path):
    def write(evaluation):
        write_results(evaluation, tmp_path)
        return tmp_path / "report.html"

    return write


def test_in_a_browser_the_page_needs_nothing_and_names_stay_text(backtest, drifting, report):
    names = {"decisions.labels": HOSTILE[:2], "decisions.actions": HOSTILE[1:]}
    table = drifting | {"key": [f"key {name}" for name in HOSTILE] * 1000}
    evaluation = backtest(table, names, learners=["boltzmann", "threshold"], synthetic=True)
    html = rendered(report(evaluation))
    page = Page(html)
    expected = ["cost", "comparison", "rates", "calibration", "weights", "regret", "keys"]
    assert page.sections == [*expected, "labels", "setup"]
    assert page.tags["svg"] == 5
    assert not page.tags.keys() & {"script", "img", "link", "iframe"}
    assert all(address.startswith("#") for address in page.addresses)
    assert html.count("url(") == html.count("url(#")
    assert {*HOSTILE, *table["key"], headline(evaluation)[0], "Synthetic data"} <= set(page.texts)
    assert {"vacuous", "best threshold in hindsight"} <= set(page.texts)


def test_the_rolling_cost_is_that_of_the_latest_events(backtest, drifting):
    evaluation = backtest(drifting)
    with chart_style():
        lines = {line.get_label(): line for line in charts.rolling_cost(evaluation).axes[0].lines}
    assert len(lines) == 3
    times, costs = lines["static threshold"].get_data()
    wrong = (drifting["scores"] > 0.5) != drifting["label"]
    assert (times[0], times[-1]) == (drifting["time"][119], drifting["time"][-1])
    assert (costs[0], costs[-1]) == pytest.approx((wrong[:120].mean(), wrong[-120:].mean()))


def test_several_classes(backtest, drifting, report):
    random = np.random.default_rng(0)
    scores = random.dirichlet([0.3] * 3, 3000)
    labels = np.array(["cat", "dog", "eel"])[np.minimum(scores.argmax(axis=1), 1)]
    labels[0] = "eel"
    evaluation = backtest(drifting | {"label": labels, "scores": list(scores)})
    dogs_found = (scores.argmax(axis=1) == 1)[labels == "dog"].mean()
    assert evaluation.hit_rates(evaluation.static)[1] == pytest.approx(dogs_found)
    page = Page(report(evaluation).read_text(encoding="utf-8"))
    assert report_percent(dogs_found) in page.texts
    assert "hindsight" not in page.text


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize(
    ("times", "labels", "settings", "section"),
    [
        ([0], [1], {}, "comparison"),
        ([0, 1, 2], [None] * 3, {}, "actions"),
        ([0, 0, 2], [0, 0, None], {}, "cost"),
        ([0, 1, 2], [0, 1, 1], {"feedback.kind": "selective"}, "selective"),
        (["0001-01-01", "2024-01-01", "9999-12-31"], [0, 1, 1], {}, "cost"),
    ],
)
def test_odd_histories_get_a_page(backtest, report, times, labels, settings, section):
    table = {"time": times, "label": labels, "scores": [0.2] * len(times)}
    page = Page(report(backtest(table, settings, learners=["threshold"])).read_text("utf-8"))
    assert section in page.sections
    assert not {"nan", "nan%", "None", "inf"} & set(page.text.split())


def test_numbers_never_round_to_nothing_or_everything():
    shares = [0, -0.0, 0.0043, 0.052, 0.75, 0.996, -0.15]
    assert list(map(report_percent, shares)) == [
        "0%",
        "0%",
        "0.43%",
        "5.2%",
        "75%",
        "99.6%",
        "−15%",
    ]
    assert list(map(report_amount, [0, 0.0112, -2, 999.9, 12812])) == [
        "0",
        "0.0112",
        "−2.00",
        "1,000",
        "12,812",
    ]

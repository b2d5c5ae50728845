"""A page with every shared component. `python -m tests.support.gallery FILE` writes it."""

import sys
from pathlib import Path

import numpy as np

from flows import text
from flows.pages import charts
from flows.pages.axes import PERCENT, Axis
from flows.pages.charts import Bar, Limit, Line, Mark, Shade
from flows.pages.markup import name, templates
from flows.pages.tables import Cell, Column, Row, table

DAY = 86_400_000
START = 1_700_000_000_000
KEYS = [
    *("shop-7", "shop-10", " ", "", "a b", "a\xa0b", "a\u200bb", "\u202eevil", "<b>bold</b>"),
    *("متجر 7", "tenant/" * 20 + "1" + "/eu" * 20, "tenant/" * 20 + "2" + "/eu" * 20),
]

_PAGE = """
{% extends "pages/layout.html" %}
{% block title %}Gallery{% endblock %}
{% block head %}{{ offline_head() }}{% endblock %}
{% block masthead %}
{{ ui.brand("gallery", "#main") }}
<nav aria-label="Window"><a href="#charts" aria-current="true">Hour</a><a href="#keys">Day</a></nav>
{% endblock %}
{% block main %}
{% call ui.verdict("good", "Saves money", "boltzflow cost 24.1% less than your threshold") %}
<p>That is {{ 41230.4 | amount("$") }} over {{ 181 | counted("day") }}.</p>
{% endcall %}
{% for tone in ("bad", "warning", "unknown", "info") %}
{{ ui.notice(tone, text="The false-positive rate was 2.9%, and its limit is 0.50%.") }}
{% endfor %}
<dl class="tiles">
{{ ui.tile("Saved", 12341230.4 | amount("EUR"), "of 171,000 EUR", "good", "Sure") }}
{{ ui.tile("False-positive rate", 0.029 | percent, "limit: 0.50%", "bad", "Exceeded") }}
{{ ui.tile("Recall", none | percent, "no labels", "unknown") }}
{{ ui.tile("Decisions", 10234567 | count) }}
</dl>
{% call ui.section("charts", "Over time", "Lower is better.") %}
{{ charts[0] }}
<div class="columns">{% for chart in charts[1:] %}{{ chart }}{% endfor %}</div>
{% endcall %}
{% call ui.section("keys", "Keys") %}{{ keys }}{{ policies }}{% endcall %}
{% call ui.details("What was run") %}
{{ ui.facts([("Label delay", (7 * 86400000) | span), ("From", 1700000000000 | moment)]) }}
{% endcall %}
{% endblock %}
"""


def page(source, **values):
    return templates("flows.pages").from_string(source).render(values)


def page_of(*parts):
    """A page with these charts or tables in one section."""
    return page(
        '{% extends "pages/layout.html" %}{% block title %}Parts{% endblock %}'
        "{% block head %}{{ offline_head() }}{% endblock %}"
        "{% block main %}<section>{{ parts | join }}</section>{% endblock %}",
        parts=parts,
    )


def gallery():
    return page(_PAGE, charts=_charts(), keys=_keys(), policies=_policies())


def _charts():
    random = np.random.default_rng(0)
    times = START + DAY * np.arange(180)
    walks = random.normal(0.3, 1, (8, 180)).cumsum(axis=1) * 700
    rate = np.abs(walks[0]) / 2e6
    rate[40:60] = rate[61:70] = np.nan
    shares = np.exp(random.normal(0, 0.15, (11, 180)).cumsum(axis=1))
    marks = [Mark("Restart", at) for at in times[100:120:2]]
    marks += [Mark("Models swapped", times[0]), Mark("Went live", times[-1])]
    styles = (charts.BASELINE, charts.REFERENCE, *charts.OTHERS)
    chance = Axis("percent", "Predicted chance", 0, 1)
    return [
        charts.line_chart(
            "Saved so far",
            times,
            [Line("boltzflow", walks[0], band=(walks[0] * 0.7, walks[0] * 1.3))],
            y_axis=Axis(low=0, currency="$"),
            marks=marks,
            shades=[Shade("Labels not due yet", times[160], times[-1])],
            show_last=True,
        ),
        charts.line_chart(
            "Equal lines with gaps",
            times,
            [Line("boltzflow", rate), Line("baseline", rate, charts.BASELINE)],
            y_axis=PERCENT,
            limits=[Limit("Limit", 0.005)],
        ),
        charts.line_chart(
            "Every style",
            np.arange(180) * 1000,
            [Line(style, walk, style) for style, walk in zip(styles, walks, strict=False)],
            x_axis=Axis("count", "Row"),
        ),
        charts.share_chart(
            "Weights",
            times,
            {f"model-{n}": share for n, share in enumerate(shares / shares.sum(axis=0))},
        ),
        charts.line_chart(
            "Calibration",
            [0, 1],
            [
                Line("risk", [0.1, 0.45, 0.8], x=[0.1, 0.5, 0.9], dots=True),
                Line("calibrated", [0, 1], charts.REFERENCE),
            ],
            x_axis=chance,
            y_axis=chance._replace(title="share that was positive"),
        ),
        charts.bar_chart(
            "Gains and losses",
            [
                Bar(name(key), value, text.signed(text.amount(value, "$")))
                for key, value in zip(KEYS[::3], (9100, 320, -45.5, -2800), strict=True)
            ],
        ),
        charts.line_chart("No data", [], []),
    ]


def _keys():
    savings = [None, *np.linspace(9000, -3000, len(KEYS) - 1)]
    rows = [
        [
            Cell(name(key), value=key),
            Cell(text.count(1000 * place), value=1000 * place),
            Cell(text.amount(saving, "$"), "−3.1% to 12.0%", saving),
            bar,
            *map(text.percent, (0.0052, 0.934, 0.12)),
        ]
        for place, (key, saving, bar) in enumerate(
            zip(KEYS, savings, charts.gain_bars(savings), strict=True)
        )
    ]
    columns = ["Key", "Events", "Saving", "Gain or loss", "False-positive rate", "Recall", "Blocks"]
    return table("Keys", columns, rows, interactive=True, first=10)


def _policies():
    columns = ["Policy", Column("Cost", link="#keys", order="ascending"), "Recall"]
    rows = [
        Row([charts.swatch(charts.MAIN) + "boltzflow", "0.212", "93.4%", "Learns."], main=True),
        [charts.swatch(charts.BASELINE) + "your threshold", "0.280", "90.1%", "Never learns."],
    ]
    return table("Policies", [*columns, Column("What it does", text=True)], rows)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(gallery(), encoding="utf-8")

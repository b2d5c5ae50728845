"""The monitor names whatever the Prometheus alerts fire on."""

import re

import numpy as np
import pytest

from flows.messages import Limits
from flows.monitor.attention import alerts
from flows.monitor.attention.history import WORSE
from producers.messages.times import duration
from tests.support.installation import ROOT
from tests.support.watched_streams import DAY, HOUR, at_end, steady

RULES = (ROOT / "docker/prometheus/alerts.yml").read_text()
LABELLED = [alerts.LABEL_WINDOW, WORSE, alerts.LABEL_FOR]


@pytest.mark.parametrize(
    ("rule", "numbers"),
    [
        ("job_action:boltzflow_actions:share15m", [alerts.JUMP_WINDOW, alerts.JUMP_EVENTS]),
        (
            "job_action:boltzflow_actions:share1d_before",
            [DAY, alerts.JUMP_WINDOW, alerts.JUMP_EVENTS_BEFORE],
        ),
        ("BoltzflowBlockRateJump", [alerts.JUMP_FACTOR, alerts.JUMP_MARGIN, alerts.JUMP_FOR]),
        ("job:boltzflow_labels:telling6h", [alerts.LABEL_WINDOW, alerts.LEAST_LABELS]),
        ("BoltzflowWorseThanThreshold", LABELLED),
        ("BoltzflowShadowWorse", LABELLED),
        (
            "BoltzflowOverCeiling",
            [alerts.CEILING_WINDOW, alerts.CEILING_ALARMS, alerts.CEILING_FACTOR, alerts.LABEL_FOR],
        ),
        (
            "BoltzflowLabelsStopped",
            # The monitor needs neither the count of changes nor the alert's further wait.
            [
                *(alerts.SILENCE, alerts.SILENT_EVENTS, alerts.PAUSES_WITHIN, alerts.LONG_SILENCE),
                *(3, duration("15m")),
            ],
        ),
    ],
)
def test_both_have_the_same_thresholds(rule, numbers):
    text = re.search(rf": {rule}\n(.*?)(\n\n|labels: {{)", RULES, re.DOTALL)[1]
    found = re.findall(r"(?<![\w:])\d[\d.]*[mhd]?", text)
    given = {duration(each) if each[-1].isalpha() else float(each) for each in found}
    assert given - {0, 1} == set(numbers)


def test_a_jump_is_named_even_if_it_comes_every_day():
    stream = steady(events=26_000, span=25 * HOUR)
    stream.silence(stream.rows(0))
    stream.block((stream.times - stream.times[0]) % DAY < HOUR, 0.5)
    (concern,) = at_end(stream).top
    assert concern.title == "Block rate rose"
    assert alerts.UNTESTED in concern.detail


@pytest.mark.parametrize(
    ("shadow", "who"), [(False, "The job costs"), (True, "The proposals cost")]
)
def test_a_loss_is_named_even_if_it_may_be_chance(shadow, who):
    stream = steady(events=3000, span=8 * HOUR)
    stream.shift(stream.rows(0), 0)
    caught = np.flatnonzero(stream.positive & stream.blocked & stream.rows(stream.at(0.5)))[0]
    stream.shadow, stream.blocked[caught], stream.stakes[caught] = shadow, False, 50
    (concern,) = at_end(stream).top
    assert (concern.title, concern.level) == (f"{who} more than the baseline", "warning")


def test_a_ceiling_is_named_while_the_last_day_is_twice_as_high():
    stream = steady(events=15_000, span=3 * DAY)
    stream.allow(~stream.positive)
    stream.block(stream.rows(stream.at(0.75), stream.at(0.8)))
    (concern,) = at_end(stream, Limits(0.05)).top
    assert concern.title == "False-positive rate is over its ceiling"
    assert alerts.UNTESTED in concern.detail


def test_six_hours_without_one_of_a_few_labels_are_named():
    stream = steady()
    stream.silence((np.arange(len(stream.keys)) % 100 > 0) | stream.rows(stream.at(0.85)))
    assert [each.title for each in at_end(stream).top] == ["Labels have stopped"]

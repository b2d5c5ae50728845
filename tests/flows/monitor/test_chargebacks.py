import re

import pytest
from msgspec.structs import replace

from flows.messages import Superseded
from flows.monitor import mature, wording
from flows.monitor.page import render
from producers.messages.times import LATEST
from tests.flows.monitor.test_figures import headlines, shown, tallied
from tests.support import closed_loop
from tests.support.chargebacks import chargebacks
from tests.support.job_outputs import decision, outcome, publish


def tally_of(holdout, **options):
    outcomes, decisions = chargebacks(holdout, **options)
    return tallied(decisions, outcomes)


def test_only_mature_events_are_compared():
    figures = shown(tally := tally_of(0.1))
    # 180 blocks stand as the 20 held out: 135 saved 5, and 45 cost 1. Those let through cost 75.
    assert figures.scope.mature.saving.total.value == pytest.approx(630)
    value, detail = headlines(tally)["Estimated saving"]
    assert value == "84.0%"
    assert re.fullmatch(r"95%: \S+% to \S+%; cost 120, baseline 750", detail)
    assert headlines(tally)["Estimated recall"] == ("90.0%", "baseline 0.0%")
    assert "Held out so far: 20." in wording.notices(figures.scope)[0]
    assert not figures.warnings
    assert figures.judged_periods[0].positives
    assert figures.judged_periods[-1] is None
    page = render(figures)
    assert '<div class="good">' in page
    assert "Recall so far" in page


def test_without_a_holdout_what_labels_cannot_tell_is_unknown(settings, invoke):
    outcomes, decisions = chargebacks(holdout=0)
    publish(settings.kafka, settings.topics.decisions, decisions)
    publish(settings.kafka, settings.topics.outcomes, outcomes)
    out = " ".join(invoke(settings, "monitor", "--once").out.split())
    for figure in ("Saving", "False-positive rate", "Recall"):
        assert f"{figure} {wording.UNKNOWN}" in out
    assert "differ on 200 blocked events, which get no label, and there is no holdout" in out
    assert "Labels depend on the action" not in out
    figures = shown(tally_of(0))
    assert not any(figures.judged_periods)
    assert "<svg" in render(figures)


def test_blocks_that_could_not_be_held_out_hide_only_what_depends_on_them():
    outcomes, decisions = chargebacks(0.1)
    forced = decision("forced", "block", baseline="block", label_chance=0.0)
    figures = headlines(tallied([forced, *decisions], outcomes))
    assert figures["Estimated saving"][0] == "630"
    assert figures["Estimated recall"][0] == wording.UNKNOWN
    scope = shown(tallied([replace(forced, baseline="allow"), *decisions], outcomes)).scope
    assert "1 blocked events that could not be held out" in scope.mature.saving.reason


def test_a_late_chargeback_replaces_the_assumed_label():
    outcomes, decisions = chargebacks(0.1)
    was = outcomes[15]
    late = replace(
        outcomes[0],
        time=was.time,
        sequence=len(outcomes),
        revision=1,
        previous=Superseded("0", was.cost, was.baseline_cost, None, None, was.expected_cost),
    )
    saving = shown(tallied(decisions, [*outcomes, late])).scope.mature.saving
    assert saving.total.value == pytest.approx(630 + 9 * 6)


def test_shadow_proposals_are_estimated():
    scope = shown(tally_of(0.1, shadow=True)).scope
    assert scope.mature.saving.total == pytest.approx([-70] * 3)
    assert "the learner's saving is -700 (95%: " in wording.shadow_verdict(scope)


def test_proposals_are_compared_with_the_baseline_under_the_same_guards():
    priced = {"proposed": "allow", "proposed_cost": 1.0, "proposed_baseline_cost": 1.0}
    tally = tallied([decision(proposed="allow")], [outcome(0, "1", "block", "block", **priced)])
    assert wording.shadow_verdict(shown(tally).scope).endswith("a saving of 0.0%.")


def test_one_wild_time_matures_nothing():
    outcomes, decisions = chargebacks(0.1)
    wild = outcome(len(outcomes), "0", "allow", "allow", status="assumed", time=LATEST)
    assert shown(tallied(decisions, [*outcomes, wild])).scope.cost == pytest.approx(120)


def test_outcomes_whose_decisions_are_gone_are_not_compared():
    outcomes, decisions = chargebacks(0.1)
    saving = shown(tallied(decisions[-10:], outcomes)).scope.mature.saving
    assert "decisions were not read" in saving.reason


def test_keys_beyond_the_limit_count_in_the_total(monkeypatch):
    monkeypatch.setattr(mature, "MAX_ROWS", 1)
    (first, made), (second, more) = (chargebacks(0.1, key=key) for key in "ab")
    second = [replace(each, sequence=each.sequence + len(first)) for each in second]
    tally = tallied(made + more, first + second)
    assert [shown(tally, key).scope.cost for key in (None, "a", "b")] == pytest.approx(
        [240, 120, None]
    )


def test_the_monitor_agrees_with_the_estimate_on_the_engines_messages():
    feedback = {"kind": "chargeback", "mature_after": "14d", "holdout": 0.1}
    stream = closed_loop.payments(6000, 0)
    run = closed_loop.simulate(stream, 0, True, feedback=feedback, costs={"false_negative": 5})
    assert run.saving.held_out > 10
    width = run.saving.total.high - run.saving.total.low
    assert run.monitor.total == pytest.approx(run.saving.total, abs=0.15 * width)


def test_uneven_amounts_widen_the_interval_most_upwards():
    outcomes, decisions = chargebacks(0.1)
    even = shown(tallied(decisions, outcomes)).scope.mature.saving.total
    priced = [replace(each, amounts={"amount": 3.0 ** (n % 4)}) for n, each in enumerate(decisions)]
    uneven = shown(tallied(priced, outcomes)).scope.mature.saving.total
    assert uneven.value == even.value
    assert uneven.high - even.high > even.low - uneven.low > 0


@pytest.mark.parametrize("number", [1e200, -1e200, 1e-300, 1 + 1e-15, 0.0])
def test_absurd_numbers_on_a_topic_do_not_stop_the_page(number):
    outcomes, decisions = chargebacks(0.1)
    decisions[1] = replace(decisions[1], label_chance=number, risk=number, amounts={"a": number})
    outcomes[0] = replace(outcomes[0], weight=number, risk=number)
    outcomes[1] = replace(outcomes[1], cost=number, expected_cost=-number, baseline_cost=number)
    assert "Labels are chargebacks" in render(shown(tallied(decisions, outcomes)))

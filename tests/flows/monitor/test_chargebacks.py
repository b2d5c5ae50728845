import pytest
from msgspec.structs import replace

from flows.messages import Superseded
from flows.monitor import mature, wording
from flows.monitor.page import render
from flows.text import UNKNOWN
from producers.messages.times import LATEST
from tests.support import closed_loop
from tests.support.chargebacks import chargebacks
from tests.support.job_outputs import decision, outcome, publish
from tests.support.monitored import headlines, shown, tallied


def tally_of(holdout, **options):
    outcomes, decisions = chargebacks(holdout, **options)
    return tallied(decisions, outcomes)


def test_only_mature_events_are_compared():
    figures = shown(tally := tally_of(0.1))
    # 180 blocks stand as the 20 held out: 135 saved 5, and 45 cost 1. Those let through cost 75.
    assert figures.mature.saving.total.value == pytest.approx(630)
    assert headlines(tally)["Estimated saving"][:2] == ("84.0%", "cost 120, baseline 750")
    assert headlines(tally)["Estimated recall"] == ("90.0%", "baseline 0.0%")
    assert headlines(tally, span="recent")["Estimated saving"][0] == UNKNOWN
    assert "Held out so far: 20." in next(wording.notes(figures))
    assert figures.lifetime_series.running[0].recall.own
    assert figures.lifetime_series.running[-1].recall.own is None
    assert figures.lifetime.saved_interval[0] > 0
    assert "Recall so far" in render(figures)


def test_without_a_holdout_what_labels_cannot_tell_is_unknown(settings, invoke):
    outcomes, decisions = chargebacks(holdout=0)
    publish(settings.kafka, settings.topics.decisions, decisions)
    publish(settings.kafka, settings.topics.outcomes, outcomes)
    out = " ".join(invoke(settings, "monitor", "--once").out.split())
    for figure in ("Saving", "False-positive rate", "Recall"):
        assert f"{figure} {UNKNOWN}" in out
    assert "differ on 200 blocked events, which get no label, and there is no holdout" in out
    assert "Labels depend on the action" not in out
    figures = shown(tally_of(0))
    assert not any(each.cost.own for each in figures.lifetime_series.running)
    assert "<svg" in render(figures)


def test_blocks_that_could_not_be_held_out_hide_only_what_depends_on_them():
    outcomes, decisions = chargebacks(0.1)
    forced = decision("forced", "block", baseline="block", label_chance=0.0)
    figures = headlines(tallied([forced, *decisions], outcomes))
    assert figures["Estimated saving"][0] == "630"
    assert figures["Estimated recall"][0] == UNKNOWN
    figures = shown(tallied([replace(forced, baseline="allow"), *decisions], outcomes))
    assert "1 blocked events that could not be held out" in figures.mature.saving.reason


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
    saving = shown(tallied(decisions, [*outcomes, late])).mature.saving
    assert saving.total.value == pytest.approx(630 + 9 * 6)


def test_shadow_proposals_are_estimated():
    figures = shown(tally_of(0.1, shadow=True))
    assert figures.mature.saving.total == pytest.approx([-70] * 3)
    assert dict(wording.go_live_facts(figures))["Saving"].startswith("−700 (95% interval: ")


def test_proposals_are_compared_with_the_baseline_under_the_same_guards():
    priced = {"proposed": "allow", "proposed_cost": 1.0, "proposed_baseline_cost": 1.0}
    tally = tallied([decision(proposed="allow")], [outcome(0, "1", "block", "block", **priced)])
    assert shown(tally).lifetime.cost == (1, 1)


def test_one_wild_time_matures_nothing():
    outcomes, decisions = chargebacks(0.1)
    wild = outcome(len(outcomes), "0", "allow", "allow", status="assumed", time=LATEST)
    assert shown(tallied(decisions, [*outcomes, wild])).lifetime.cost.own == pytest.approx(120)


def test_outcomes_whose_decisions_are_gone_are_not_compared():
    outcomes, decisions = chargebacks(0.1)
    saving = shown(tallied(decisions[-10:], outcomes)).mature.saving
    assert "decisions were not read" in saving.reason


def test_keys_beyond_the_limit_count_in_the_total(monkeypatch):
    monkeypatch.setattr(mature, "MAX_ROWS", 1)
    (first, made), (second, more) = (chargebacks(0.1, key=key) for key in "ab")
    second = [replace(each, sequence=each.sequence + len(first)) for each in second]
    tally = tallied(made + more, first + second)
    assert [shown(tally, key).lifetime.cost.own for key in (None, "a", "b")] == pytest.approx(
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
    even = shown(tallied(decisions, outcomes)).mature.saving.total
    priced = [replace(each, amounts={"amount": 3.0 ** (n % 4)}) for n, each in enumerate(decisions)]
    uneven = shown(tallied(priced, outcomes)).mature.saving.total
    assert uneven.value == even.value
    assert uneven.high - even.high > even.low - uneven.low > 0


@pytest.mark.parametrize("number", [1e200, -1e200, 1e-300, 1 + 1e-15, 0.0])
def test_absurd_numbers_on_a_topic_do_not_stop_the_page(number):
    outcomes, decisions = chargebacks(0.1)
    decisions[1] = replace(decisions[1], label_chance=number, risk=number, amounts={"a": number})
    outcomes[0] = replace(outcomes[0], weight=number, risk=number)
    outcomes[1] = replace(outcomes[1], cost=number, expected_cost=-number, baseline_cost=number)
    assert "Labels are chargebacks" in render(shown(tallied(decisions, outcomes)))


def test_a_sure_loss_on_the_mature_events_needs_attention():
    assert not shown(tally_of(0.1)).concerns
    (concern,) = shown(tally_of(0.1, shadow=True)).concerns
    assert concern.detail == "The proposals cost 700 more on all the events that are mature."

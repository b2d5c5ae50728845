import numpy as np
import pytest

from flows.errors import JobError
from flows.estimates.estimators import Unsupported
from flows.estimates.from_topics import topic_log
from flows.settings.tree import Settings
from flows.settings.vocabulary import load_vocabulary
from producers.kafka.topics import ensure_topics
from tests.support.brokers import unique_topics, variables
from tests.support.chargebacks import chargebacks
from tests.support.command import boltzflow
from tests.support.job_outputs import NOON, decision, outcome, publish


@pytest.fixture
def settings(kafka):
    topics = unique_topics(partitions=2)
    ensure_topics(kafka, topics)
    return Settings(kafka=kafka, topics=topics)


def write(settings, outcomes, decisions=()):
    publish(settings.kafka, settings.topics.outcomes, outcomes)
    publish(settings.kafka, settings.topics.decisions, decisions, partition=1)


def read(settings, key=None):
    return topic_log(settings, load_vocabulary(settings, None), key)


def selective(audit_every):
    """400 allowed events, a quarter of them positive, and then 100 blocked negatives."""
    decisions, outcomes = [], []
    for number in range(500):
        blocked, audited = number >= 400, bool(audit_every) and number % audit_every == 0
        action, chance = ("block", 1) if blocked else ("allow", audit_every and 1 / audit_every)
        shared = {"id": str(number), "time": NOON + number}
        audit = audited and not blocked
        decisions.append(decision(action=action, label_chance=chance, audit=audit, **shared))
        if blocked or audited:
            label = "1" if number < 100 else "0"
            outcomes.append(outcome(number, label, action, "allow", weight=1 / chance, **shared))
    return outcomes, decisions


def test_each_event_counts_once_at_its_last_revision(settings, caplog):
    first = [outcome(0, "1", "allow", "allow", id=name) for name in "abc"]
    corrected = outcome(3, "0", "allow", "allow", id="b", revision=1, scores=[0.6, 0.8])
    retracted = outcome(4, None, "allow", "allow", id="c", revision=1)
    elsewhere = outcome(5, "0", "allow", "allow", key="other")
    junk = [b"{", outcome(6, "0", "allow", "allow", id="d", scores=[7.0])]
    write(settings, [*first, corrected, retracted, *first, elsewhere, *junk])
    log = read(settings, "default")
    assert sorted(zip(log.belief[:, 1], log.label, strict=True)) == [(0.2, 1), (0.7, 0)]
    assert log.estimate(log.threshold_policy(0.5)).ips.cost == 1
    assert "2 messages" in caplog.text


def test_selective_labels_are_weighed_against_every_decision(settings):
    outcomes, decisions = selective(audit_every=4)
    unasked = outcome(0, "1", "allow", "allow", id="201", time=NOON + 201, weight=0.0)
    too_recent = decision("recent", time=NOON + 999, label_chance=0.25)
    # Half of the blocked events are still without their label.
    write(settings, [*outcomes[:100], *outcomes[101::2], unasked], [*decisions * 2, too_recent])
    log = read(settings)
    assert len(log.action) == 500
    assert log.estimate().ips.cost == pytest.approx(200 / 500)
    assert log.estimate(log.static_policy()).self_normalised.cost == pytest.approx(100 / 500)


def test_labels_of_blocked_events_alone_are_not_taken_for_full_feedback(settings):
    write(settings, *selective(audit_every=0))
    with pytest.raises(Unsupported, match="400 of 500"):
        read(settings).estimate()


def test_missing_or_foreign_messages_are_named(settings):
    with pytest.raises(JobError, match="has no outcome"):
        read(settings)
    write(settings, selective(audit_every=4)[0])
    with pytest.raises(JobError, match="keep that topic for longer"):
        read(settings)
    write(settings, [outcome(0, "malware", "allow", "allow")])
    with pytest.raises(JobError, match="the label malware, but the settings have 0, 1"):
        read(settings)


def test_the_command_weighs_costs_that_came_without_labels(settings):
    actions = np.where(np.arange(400) % 4, "allow", "block").tolist()
    paid = {"allow": 10.0, "block": 30.0}
    write(
        settings,
        [outcome(0, None, a, "allow", id=str(n), cost=paid[a]) for n, a in enumerate(actions)],
    )
    run = boltzflow("estimate", "--threshold", 0.1, **variables(settings.kafka, settings.topics))
    assert "400 events with bandit feedback" in run.stdout
    assert "as logged: 15.00 (exact)" in run.stdout
    assert "IPS              30.00" in run.stdout


def payments(losses=()):
    """Allowed positives of 10, 20, ... at a cost of 2 + amount / 2, which the baseline blocks."""
    decisions, outcomes = [], []
    for n in range(20):
        shared, amount = {"id": str(n), "time": NOON + n}, 10.0 * (n + 1)
        decisions.append(decision(amounts={"Amount": amount}, baseline="block", **shared))
        cost = dict(losses).get(n, 2 + amount / 2)
        outcomes.append(outcome(n, "1", "allow", "block", cost=cost, **shared))
    return outcomes, decisions


def test_real_losses_keep_their_price_under_any_costs(settings, invoke):
    write(settings, *payments({0: 1007.0}))
    for flags in ((), ("--fn-cost", "2 + 0.5 * amount")):
        out = invoke(settings, "estimate", *flags).out
        assert "Saving against the baseline: -2,090 in all (exact)" in out
        assert "1 events are priced at their real loss" in out
        assert ("a false negative costs 2 + 0.5 * Amount" in out) == (not flags)
    out = invoke(settings, "estimate", "--fn-cost", "amount").out
    assert f"as logged: {(2100 - 10 + 1007) / 20:#.4g} (exact)" in out
    assert "No outcome shows the cost of a false positive" in out
    error = invoke(settings, "estimate", "--fn-cost", "price").error
    assert "need each event's price, but the decisions have only Amount" in error


def test_the_loss_of_a_fraud_that_both_sides_caught_prices_a_policy_that_misses_it(
    settings, invoke
):
    write(settings, [outcome(0, "1", "block", "block", id="a", cost=0, baseline_cost=0, loss=300)])
    assert "block above 1: 300.0 (exact)" in invoke(settings, "estimate", "--threshold", 1).out


def test_losses_that_follow_no_formula_are_all_real(settings, invoke):
    losses = np.random.default_rng(0).uniform(1, 90, 20).round(2).tolist()
    outcomes, decisions = payments(dict(enumerate(losses)))
    write(settings, outcomes, decisions[4:])
    out = invoke(settings, "estimate", "--fn-cost", "amount").out
    assert f"as logged: {np.mean(losses[4:]):#.4g} (exact)" in out
    assert "4 events are left out" in out


def test_a_threshold_is_on_the_scale_of_the_scores(settings, invoke):
    write(settings, [outcome(0, "1", "allow", "allow")])
    flags = "--threshold", 150, "--threshold", 250
    out = invoke(settings, "estimate", "--score-range", "0..1000", *flags).out
    assert "block above 150: 0.000 (exact)\nblock above 250: 1.000 (exact)" in out
    assert "--score-range 0..999" in invoke(settings, "estimate", *flags).error


def test_chargebacks_are_told_from_the_log_and_mature_by_partition(settings, invoke):
    outcomes, decisions = chargebacks(holdout=0.1)
    # In another partition nothing is mature, and a chargeback has come early.
    decisions.append(decision("early", partition=1))
    outcomes.append(outcome(999, "1", "allow", "block", id="early"))
    write(settings, outcomes, decisions)
    out = invoke(settings, "estimate", "--threshold", 0.1).out
    assert "over 210 mature events with chargeback feedback" in out
    assert "11 events are not mature yet" in out
    # Of 180 blocks, three quarters saved 5 and the rest cost 1.
    assert "Saving against the baseline: 630 in all  95%: " in out
    assert "differ on 180 events without a label, and on 20 held-out ones" in out
    assert f"block above 0.1: {60 / 210:#.4g}  95%: " in out


def test_without_a_holdout_the_saving_cannot_be_known(settings, invoke):
    write(settings, *chargebacks(holdout=0))
    run = invoke(settings, "estimate")
    assert run.error is None
    assert "cannot be known, as the two sides differ on 200 blocked events" in run.out
    assert "there is no holdout" in run.out
    assert "--holdout" in invoke(settings, "estimate", "--threshold", 0.1).error


def test_shadow_proposals_are_estimated_from_the_holdout(settings, invoke):
    write(settings, *chargebacks(holdout=0.1, shadow=True))
    out = invoke(settings, "estimate").out
    assert "Saving against the baseline: -70 in all (exact)" in out
    assert "Saving of 210 proposals in shadow mode: -700 in all  95%: " in out


def test_chargebacks_before_maturity_and_after_retention(settings, invoke):
    outcomes, decisions = chargebacks(holdout=0.1)
    write(settings, [], decisions[-10:])
    run = invoke(settings, "estimate", "--feedback", "chargeback")
    assert "cannot be known, as no event is mature yet" in run.out
    write(settings, outcomes)
    assert "longer than --mature-after" in invoke(settings, "estimate").error

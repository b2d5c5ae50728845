import numpy as np
import pytest

from tests.support.watched_streams import (
    DAY,
    HOUR,
    at_end,
    beyond_chance,
    decided_by_engine,
    new_tally,
    steady,
    watch,
)


def test_one_key_of_three_is_named_with_all_that_moved_and_since_when():
    stream = steady(events=9000, span=12 * HOUR)
    rows = stream.rows(start := stream.times[-1] - HOUR, key=2)
    stream.shift(rows, 14)
    stream.flip(rows & (np.arange(len(rows)) % 2 == 0))
    (concern,) = at_end(stream).top
    assert (concern.key, concern.level) == ("k2", "problem")
    assert concern.since == pytest.approx(start, abs=HOUR / 6)
    for figure in ("False-positive rate 9", "Block rate 100", "Mean score", "Cost per label"):
        assert figure in concern.detail


@pytest.mark.parametrize("span", [30_000, HOUR, 30 * DAY])
def test_a_stream_may_span_seconds_or_weeks(span):
    stream = steady(events=3000, span=span, delay=span / 1000)
    assert not at_end(stream).top
    stream.block(stream.rows(stream.at(0.9), key=1))
    assert list(at_end(stream).by_key) == ["k1"]


@pytest.mark.parametrize("kind", ["plain", "money", "audit"])
def test_many_small_steady_keys_are_never_named(kind):
    stream = steady(keys=1000, events=8000, money=kind == "money")
    if kind == "audit":
        stream.audit(0.05)
    assert not any(map(beyond_chance, watch(stream, np.linspace(stream.at(0), stream.at(1), 8))))


def test_a_small_key_among_many_is_found_within_twenty_events():
    stream = steady(keys=500, events=10_000)
    own = np.flatnonzero(stream.keys == 8)
    stream.block(stream.rows(stream.times[own[-20]], key=8))
    assert [each.key for each in at_end(stream).top] == ["k8"]


def test_one_huge_loss_is_no_change_but_many_are():
    stream = steady(money=True)
    misses = np.flatnonzero(stream.positive & ~stream.blocked & (stream.margins < 0))
    stream.stakes[misses[-1]] = 1e6
    assert not at_end(stream).top
    stream = steady(keys=1, events=20_000)
    stream.stakes[stream.rows(stream.at(0.7))] = 20
    assert [each.title for each in at_end(stream).top] == ["Cost per label rose"]


def test_audited_labels_show_misses_by_their_weight():
    stream = steady(keys=2, events=12_000)
    stream.flip(stream.rows(stream.at(0.8), key=1))
    stream.audit(0.1)
    concern = at_end(stream).by_key["k1"]
    assert "Share of positive labels" in concern.detail


def test_a_move_of_all_keys_is_one_concern_beside_a_key_that_moved_further():
    stream = steady(keys=40, events=10_000)
    stream.shift(stream.rows(stream.at(0.8)), 4)
    assert [each.key for each in at_end(stream).top] == [None]
    stream.block(stream.rows(stream.at(0.8), key=2))
    assert {each.key for each in at_end(stream).top} == {None, "k2"}


def test_many_keys_with_one_fault_are_counted_and_can_each_be_looked_up():
    stream = steady(keys=40, events=12_000)
    stream.block(stream.rows(stream.at(0.7)) & (stream.keys >= 10) & (stream.keys < 20))
    top, by_key, *_ = at_end(stream)
    assert set(by_key) == {f"k{key}" for key in range(10, 20)}
    assert len(top) < 9
    assert any("more keys" in each.title for each in top)


def test_scores_are_not_compared_across_a_swap_and_its_effects_are_put_down_to_it():
    stream = steady()
    stream.swapped = stream.rows(stream.at(0.8))
    stream.margins[stream.swapped] /= 10
    assert not at_end(stream).top
    stream.shift(stream.swapped, 0.5)
    (concern,) = at_end(stream).top
    assert concern.key is None
    assert "Models swapped at about that time" in concern.detail
    assert "score" not in concern.detail


def test_a_key_that_has_recovered_clears_and_is_named_when_it_fails_again():
    stream = steady(span=20 * HOUR)
    stream.block(stream.rows(stream.at(0.5), stream.at(0.55), key=0))
    stream.block(stream.rows(stream.at(0.98), key=0))
    during, after, later, again = watch(stream, [stream.at(each) for each in (0.55, 0.57, 0.9, 1)])
    assert (list(during.by_key), after.by_key, later.top) == (["k0"], {}, [])
    assert again.by_key["k0"].since == pytest.approx(stream.at(0.98), abs=HOUR / 6)


def test_a_lasting_change_becomes_the_new_normal_after_a_week():
    stream = steady(events=9000, span=40 * DAY)
    start = stream.times[0] + 28 * DAY
    stream.margins[stream.rows(start, key=0) & ~stream.blocked & (stream.margins < 0)] /= 20
    stream.shift(stream.rows(start + 10 * DAY, key=0), 9)
    new, old, further = watch(stream, start + DAY * np.array([6, 9, 11]))
    assert (new.by_key["k0"].title, old.top) == ("Mean score rose", [])
    assert further.by_key["k0"].since == pytest.approx(start + 10 * DAY, abs=3 * HOUR)


def test_what_happens_every_night_is_named_only_the_first_time():
    stream = steady(keys=1, events=8000, span=4 * DAY)
    stream.shift((stream.times - stream.times[0]) % DAY > 23 * HOUR, 14)
    first, *later = watch(stream, stream.times[0] + DAY * np.arange(1, 5) - 60_000)
    assert first.top
    assert not any(each.top for each in later)


def test_the_learners_own_move_is_named_only_if_it_does_not_pay():
    stream = steady(keys=1)
    stream.shift(stream.rows(0), -5)
    later = stream.rows(stream.at(0.6))
    stream.blocked[later] = stream.positive[later]
    assert not at_end(stream).top
    stream.block(later, 0.3)
    assert "the baseline's has not moved as much" in at_end(stream).top[0].detail


@pytest.mark.slow
def test_the_real_learner_raises_no_alarm_while_it_corrects_a_poor_baseline():
    stream = steady(keys=20, events=40_000, span=6 * DAY)
    stream.margins -= 3
    stream = decided_by_engine(stream)
    assert stream.blocked[-10_000:].mean() > 1.5 * (stream.margins > 0).mean()
    assert not any(each.top for each in watch(stream, np.linspace(stream.at(0), stream.at(1), 60)))


def test_in_shadow_mode_the_proposals_are_judged_and_called_so():
    stream = steady()
    stream.shadow = True
    stream.block(stream.rows(stream.at(0.9), key=1))
    (concern,) = at_end(stream).top
    assert concern.key == "k1"
    assert "The proposals' false-positive rate 9" in concern.detail
    assert "The proposals cost" in concern.detail
    assert "The job" not in concern.detail


@pytest.mark.parametrize("hidden_by", ["bandit", "no audit", "no harmless label"])
def test_no_rate_is_claimed_that_the_labels_cannot_tell(hidden_by):
    stream, tally = steady(), new_tally()
    stream.block(stream.rows(stream.at(0.9), key=1))
    stream.bandit = hidden_by == "bandit"
    if hidden_by == "no audit":
        stream.audit(0)
    if hidden_by == "no harmless label":
        tally = new_tally(labels=("0", "1", "2"))
    detail = at_end(stream, tally=tally).by_key["k1"].detail
    assert "Block rate 9" in detail
    assert "Cost per label" in detail or hidden_by == "no audit"
    assert "False-positive" not in detail
    assert ("the baseline costs" in detail) == (hidden_by == "no harmless label")


def test_a_jump_in_a_keys_chargebacks_is_named_but_not_their_first_coming():
    stream = steady(events=20_000, span=30 * DAY, delay=DAY)
    stream.positive |= stream.rows(stream.at(0.9), key=2) & (stream.times % 3 == 0)
    stream.audit(1, of_blocks=0)
    stream.silence(~stream.positive)
    times = [stream.at(each) for each in (0.05, 0.1, 0.3, 0.9, 1)]
    *before, after = watch(stream, times, tally=new_tally(chargebacks=True))
    assert not any(each.top for each in before)
    assert [(each.key, each.title) for each in after.top] == [("k2", "Chargebacks rose")]

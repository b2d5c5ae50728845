import numpy as np

from flows.messages import Limits, Versions
from tests.support.watched_streams import (
    DAY,
    HOUR,
    at_end,
    beyond_chance,
    feed,
    look,
    new_tally,
    steady,
)


def with_new_key():
    stream = steady()
    stream.keys[new := stream.rows(stream.at(0.9), key=1)] = 7
    return stream, new


def test_a_new_key_that_blocks_everything_is_named_without_a_label():
    stream, new = with_new_key()
    assert not at_end(stream).top
    stream.shift(new, 14)
    stream.silence(stream.rows(0))
    (concern,) = beyond_chance(at_end(stream))
    assert (concern.key, concern.title) == ("k7", "The job blocks nearly everything")


def test_a_new_key_that_loses_to_the_baseline_is_named():
    stream, new = with_new_key()
    stream.block(new, 0.5)
    (concern,) = beyond_chance(at_end(stream))
    assert (concern.key, concern.title) == ("k7", "The job costs more than the baseline")


def test_many_small_losses_that_buy_rare_large_gains_are_no_loss():
    stream = steady(keys=30)
    stream.stakes[:] = 100
    stream.block(stream.rows(0), 0.4)
    assert not at_end(stream).top


def test_a_ceiling_is_named_with_its_recent_and_lifetime_rates():
    stream = steady(keys=1, events=8000)
    stream.allow(~stream.positive)
    stream.margins[~stream.positive] = -3
    stream.block(stream.rows(0), 0.02)
    assert "ceiling" not in str(at_end(stream, Limits(0.02)))
    stream.block(stream.rows(stream.at(0.9)), 0.2)
    stream.margins[stream.blocked] = 0.1
    negatives = ~stream.positive & (stream.label_times <= stream.times[-1])
    concern = at_end(stream, Limits(0.02)).by_key["k0"]
    assert f"lately and {stream.blocked[negatives].mean():.1%} in all" in concern.detail
    assert "max_fpr of 2.0%" in concern.detail


def test_a_lifetime_over_the_ceiling_stays_named_after_the_burst():
    stream = steady(keys=1, span=30 * DAY)
    stream.block(stream.rows(0, stream.at(0.2)))
    stream.allow(stream.rows(stream.at(0.2)) & ~stream.positive)
    (concern,) = at_end(stream, Limits(0.05)).top
    assert concern.detail.startswith("False-positive rate 0.0% in the last week and 20.")


def test_what_the_baseline_blocked_in_shadow_mode_does_not_count_against_the_ceiling():
    stream, tally = steady(keys=1), new_tally()
    stream.margins += 2
    stream.allow(~stream.positive)
    for stream.shadow, rows in ((True, np.arange(5990)), (False, np.arange(5990, 6000))):
        feed(tally, stream.decisions(rows), stream.outcomes(rows, int(rows[0])))
        assert not look(tally, Limits(0.01)).top


def test_what_was_blocked_under_earlier_settings_does_not_count_against_the_ceiling():
    stream, tally, rows = steady(keys=1), new_tally(), np.arange(6000)
    stream.shift(stream.rows(0), 4)
    decisions = stream.decisions(rows)
    for each in decisions[4000:]:
        each.versions = Versions("m1", "s2", "j1")
    stream.shift(rows[4000:], -2)
    feed(tally, decisions, stream.outcomes(rows, 0))
    assert not look(tally, Limits(0.1)).top
    assert "under these settings" in look(tally, Limits(0.01)).top[0].detail


def test_a_capacity_is_named_only_when_it_is_exceeded():
    stream = steady(span=3 * HOUR)
    lately = stream.blocked & stream.rows(stream.times[-1] - HOUR)
    busiest, everyone = int((lately & (stream.keys == 1)).sum()), int(lately.sum())
    assert not at_end(stream, Limits(None, {"block": busiest}, {"block": everyone})).top
    limits = Limits(None, {"block": int(0.85 * busiest)}, {"block": int(0.85 * everyone)})
    top = at_end(stream, limits).top
    assert [each.key for each in top] == [None, "k1"]
    assert {each.title for each in top} == {"The action block is over its capacity"}

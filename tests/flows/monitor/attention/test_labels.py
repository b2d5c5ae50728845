import numpy as np
import pytest

from flows.monitor.attention.overview import attention
from tests.support.watched_streams import DAY, HOUR, at_end, beyond_chance, new_tally, steady, watch

STOPPED, UNEVEN = "Labels have stopped", "Labels depend on the action"


def titles(found):
    return [(each.key, each.title) for each in found.top]


def test_labels_that_stop_are_one_concern_for_all_keys_or_that_of_their_key():
    stream = steady(keys=10)
    stream.silence(stream.rows(start := stream.at(0.9), key=1))
    assert titles(at_end(stream)) == [("k1", STOPPED)]
    stream.silence(stream.rows(start))
    assert titles(found := at_end(stream)) == [(None, STOPPED)]
    assert found.top[0].since == pytest.approx(start, abs=HOUR)


def test_labels_that_stopped_long_ago_stay_named_beside_a_move():
    stream = steady(events=9000, span=70 * DAY)
    stream.silence(stream.rows(stream.at(0.05)))
    stream.shift(stream.rows(stream.at(0.99)), 14)
    stream.times[-200:] = stream.times[-1]
    stopped, moved = at_end(stream).top
    assert (stopped.title, moved.key) == (STOPPED, None)
    assert "over 60 days" in stopped.detail


def test_daily_batches_have_not_stopped_until_three_are_missing():
    stream = steady(span=9 * DAY)
    stream.label_times = (stream.times // DAY + 1.0) * DAY
    last = stream.label_times[0] + 4 * DAY
    stream.silence(stream.label_times > last)
    *usual, late = watch(stream, last + DAY * np.array([-2.1, -1.1, -0.5, -0.01, 0.99, 3.1]))
    assert not any(each.top for each in usual)
    assert titles(late) == [(None, STOPPED)]


def test_a_daily_batch_of_one_class_moves_no_figure():
    stream = steady(span=5 * DAY)
    stream.label_times[stream.positive] = (stream.times[stream.positive] // DAY + 1) * DAY
    batch = stream.label_times[stream.positive][0] + 2 * DAY
    assert not any(
        each.top for each in watch(stream, batch + np.array([0, 1, 23, 24]) * HOUR + 9e4)
    )


def test_no_label_is_missed_before_the_first_is_due_or_while_no_event_is():
    stream = steady(span=3 * DAY)
    stream.times[stream.rows(stream.at(0.5))] += 3 * DAY
    stream.label_times = stream.times + 2.0 * DAY
    times = stream.times[0] + DAY * np.array([1, 3.4, 4.6, 5.9])
    assert not any(map(beyond_chance, watch(stream, times)))


def test_a_key_that_has_left_is_not_missing_its_labels():
    stream = steady()
    stream.keys[stream.rows(stream.at(0.5), key=1)] = 0
    assert not at_end(stream).top


def test_outcomes_that_trail_their_decisions_in_a_fast_replay_have_not_stopped():
    stream, tally = steady(), new_tally()
    stream.silence(stream.rows(stream.at(0.7)))
    assert titles(at_end(stream, tally=tally)) == [(None, STOPPED)]
    assert not attention(tally, None, now=1000).top


@pytest.mark.parametrize(("of_allowed", "of_blocked"), [(0, 1), (0.3, 1), (0.05, 0.5)])
def test_labels_that_follow_blocks_are_named(of_allowed, of_blocked):
    stream = steady()
    chances = np.where(stream.blocked, of_blocked, of_allowed)
    stream.silence(np.random.default_rng(0).random(len(chances)) >= chances)
    (concern,) = at_end(stream).top
    assert concern.title == UNEVEN
    assert "--feedback selective --audit" in concern.detail
    stream = steady()
    stream.audit(max(of_allowed, 0.05))
    assert not at_end(stream).top


def test_labels_only_of_misses_are_named_as_chargebacks():
    stream = steady(events=20_000)
    stream.shift(stream.rows(0), -2)
    stream.silence(stream.blocked | ~stream.positive)
    (concern,) = at_end(stream).top
    assert "--feedback chargeback" in concern.detail


def test_a_wave_of_positives_whose_labels_are_not_due_is_no_uneven_coverage():
    stream = steady(span=3 * DAY)
    stream.label_times = stream.times + 1.0 * DAY
    stream.positive[wave := stream.rows(stream.at(0.8))] = True
    stream.shift(wave, 14)
    (concern,) = at_end(stream).top
    assert concern.key is None
    assert "Block rate" in concern.detail


@pytest.mark.parametrize("late", [0.5, 1.5, 30])
@pytest.mark.parametrize("positives_first", [True, False])
def test_one_class_whose_labels_come_sooner_is_no_uneven_coverage(positives_first, late):
    stream = steady(events=4000)
    stream.label_times[stream.positive != positives_first] += late * DAY
    assert UNEVEN not in str(at_end(stream))

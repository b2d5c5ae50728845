"""The stream clock, on messages that are pairs of their own time and their record's timestamp."""

import json
from itertools import chain, pairwise, zip_longest

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from learners.engine.clock import NOW, ORIGIN, StreamClock
from learners.engine.inputs import Events, Labels, ScoredBatch
from tests.support.engine import DAY, HOUR, Harness, event, label

PRESENT, MINUTE, YEAR = 1_772_323_200_000, 60_000, 365 * DAY
seeds = st.integers(0, 2**32)
quick = settings(max_examples=25)


def advanced(clock, messages):
    times, stamps = np.array(messages, np.int64).reshape(-1, 2).T.copy()
    events = Events([], [], times, None, None, None, stamps)
    return clock.advance(
        ScoredBatch(events, None, Labels([], [], times[:0], None, None), np.arange(len(times)))
    )


def readings(messages, max_jump=DAY, saved=()):
    return advanced(StreamClock(list(saved), max_jump), messages) - ORIGIN


def released_readings(times, max_jump=DAY):
    """State format 1's clock, on sorted times."""
    reached = np.minimum(times, np.append(times[0], times[:-1]) + HOUR)
    return np.minimum(np.diff(reached, prepend=times[0]), max_jump).cumsum()


def traffic(count, start=PRESENT, step=1000):
    return [start + step * number for number in range(count)]


def backfill(random, count, shuffled):
    times = PRESENT - random.integers(2 * HOUR, 150 * DAY, count)
    return (times if shuffled else np.sort(times)).tolist()


def unstamped(times):
    return [(time, -1) for time in times]


def stamped(times):
    """As written by a live service: a second apart, whatever they say."""
    return list(zip(times, traffic(len(times)), strict=True))


def made_live(times):
    """None stands for a live event."""
    return [(stamp if time is None else time, stamp) for time, stamp in stamped(times)]


def interleaved(first, second, blocks):
    parts = (
        [one[at : at + size] for at in range(0, len(one), size)]
        for one, size in zip((first, second), blocks, strict=True)
    )
    return [*chain.from_iterable(chain.from_iterable(zip_longest(*parts, fillvalue=[])))]


def sorted_times(random, count):
    scales = random.choice([0, 1000, MINUTE, HOUR, 30 * DAY], count, p=random.dirichlet([1] * 5))
    return random.exponential(scales).astype(np.int64).cumsum()


@quick
@given(seeds, st.sampled_from([MINUTE, DAY]), st.sampled_from([0, PRESENT - 300 * YEAR, PRESENT]))
def test_sorted_times_count_as_in_state_format_1(seed, max_jump, start):
    times = start + sorted_times(np.random.default_rng(seed), 2500)
    expected = released_readings(times, max_jump)
    np.testing.assert_array_equal(readings(unstamped(times), max_jump), expected)
    np.testing.assert_array_equal(readings(np.stack([times, times], 1), max_jump), expected)


@quick
@given(seeds, st.integers(1, 2000))
def test_a_replay_up_to_or_through_the_present_counts_as_the_backtest(seed, at_present):
    times = sorted_times(np.random.default_rng(seed), 2000) + np.arange(1, 2001).clip(0, 2) * DAY
    times += PRESENT - times[at_present - 1] + DAY * (at_present == 1)
    replay = np.stack([times, PRESENT + np.arange(2000)], 1)
    np.testing.assert_array_equal(readings(replay), released_readings(times))


@pytest.mark.parametrize("step", [1000, MINUTE, HOUR, DAY])
def test_a_simulation_that_starts_at_the_present_counts_its_own_times(step):
    times = np.array(traffic(5000, step=step))
    replay = np.stack([times, PRESENT + np.arange(5000)], 1)
    np.testing.assert_array_equal(readings(replay), released_readings(times))


@quick
@given(seeds, st.booleans(), st.integers(17, 1500), st.integers(1, 50), st.integers(1, 3000))
def test_a_backfill_counts_no_time(seed, shuffled, before, live_block, old_block):
    live, old = traffic(before + 500), backfill(np.random.default_rng(seed), 4000, shuffled)
    times = live[:before] + interleaved(old, live[before:], (old_block, live_block))
    expected = np.maximum.accumulate(times) - PRESENT
    np.testing.assert_array_equal(readings(unstamped(times)), expected)
    # A producer may put the old time on the record too.
    np.testing.assert_array_equal(readings(np.stack([times, times], 1)), expected)


@quick
@given(seeds, st.booleans(), st.booleans())
def test_backfills_before_and_after_live_traffic_do_not_age_it(seed, shuffled, with_stamps):
    random = np.random.default_rng(seed)
    first, second = (backfill(random, 3000, shuffled) for _ in range(2))
    messages = made_live([*first, *[None] * 1100, *second, None, None])
    found = readings(messages if with_stamps else unstamped([time for time, _ in messages]))
    assert found[-1] - found[3001] <= messages[-1][0] - messages[3001][0]


@quick
@given(seeds, st.booleans(), st.integers(1, 30), st.integers(1, 30))
def test_live_traffic_that_begins_during_a_backfill_takes_over(seed, shuffled, old_block, block):
    old = backfill(np.random.default_rng(seed), 4000, shuffled)
    times = old[:500] + interleaved(old[500:], [None] * 4000, (old_block, block))
    live = [at for at, time in enumerate(times) if time is None][20]
    found = readings(made_live(times))
    assert found[-1] - found[live] <= 1000 * (len(times) - live)


@quick
@given(seeds, st.sampled_from([2, 16, 300]), st.sampled_from([0, 1000, 3 * DAY]))
def test_any_number_of_excursions_costs_as_much_as_one(seed, length, step):
    random, live, times = np.random.default_rng(seed), iter(traffic(10_000)), []
    for _ in range(20):
        times += [next(live) for _ in range(length + 100)]
        times += traffic(length, PRESENT + int(random.integers(2, 50)) * YEAR, step)
    times += [next(live) for _ in range(length + 100)]
    one = HOUR + DAY + length * min(step, DAY)
    clock = StreamClock([], DAY)
    assert advanced(clock, unstamped(times))[-1] - ORIGIN <= times[-1] - PRESENT + one
    # Once the stream has made up for that, the reading is the true one.
    later = traffic(one // HOUR + 3, times[-1], HOUR)
    assert advanced(clock, unstamped(later))[-1] - ORIGIN == later[-1] - PRESENT


@pytest.mark.parametrize("count", [1, 2, 16])
def test_a_stream_that_opens_in_the_future_is_followed_back(count):
    found = readings(unstamped(traffic(count, PRESENT + YEAR, 0) + traffic(100, step=MINUTE)))
    assert found[-1] - found[-51] == 50 * MINUTE
    assert found[-1] <= 100 * MINUTE


@quick
@given(seeds, st.integers(2, 100))
def test_on_a_live_partition_only_real_time_counts(seed, before):
    random, times = np.random.default_rng(seed), [None] * before
    for _ in range(6):
        count = int(random.choice([1, 2, 17, 1500]))
        future = PRESENT + int(random.choice([5 * HOUR, 3 * DAY, YEAR]))
        times += [
            backfill(random, count, random.random() < 0.5),
            traffic(count, future, int(random.choice([1000, DAY]))),
            [None] * count,
        ][random.integers(3)]
    np.testing.assert_array_equal(readings(made_live(times)), 1000 * np.arange(len(times)))


@pytest.mark.parametrize("step", [MINUTE, HOUR])
def test_after_a_live_minute_dates_that_run_on_from_the_present_are_no_simulation(step):
    found = readings(made_live([None] * 70 + traffic(4000, PRESENT + 70_000, step) + [None]))
    assert found[-1] <= 4070 * 1000 + HOUR


@pytest.mark.parametrize("wrong", [-1, 0, PRESENT - YEAR, PRESENT + YEAR])
def test_wrong_record_timestamps_do_not_overrule_right_times(wrong):
    messages = made_live([None] * 500 + [PRESENT + YEAR] * 100)
    messages[100:200] = [(time, wrong) for time, _ in messages[100:200]]
    np.testing.assert_array_equal(readings(messages), 1000 * np.arange(600))


def test_live_traffic_restarts_a_clock_that_was_left_in_the_future():
    found = readings(made_live(traffic(3000, PRESENT + YEAR) + [None] * 100))
    assert found[-1] - found[-51] == 50_000


def test_a_live_clock_pays_for_a_producer_with_a_wrong_clock_at_half_speed():
    times = traffic(100) + [PRESENT + YEAR] * 2 + traffic(72 * 60, PRESENT + 2 * HOUR, MINUTE)
    found = readings(np.stack([times, times], 1))
    assert found[1700] - found[1600] == 50 * MINUTE
    assert found[-1] == times[-1] - PRESENT


@pytest.mark.parametrize("start", [PRESENT - 5 * YEAR, PRESENT])
def test_epoch_seconds_count_as_seconds(start):
    messages = [(time // 1000, PRESENT) for time in traffic(720, start, MINUTE)]
    np.testing.assert_array_equal(readings(messages), MINUTE * np.arange(720))


def test_times_that_count_up_from_zero_are_never_seconds():
    clock, times = StreamClock([], DAY), traffic(2000, 0, HOUR)
    assert (advanced(clock, [(time, PRESENT) for time in times]) - ORIGIN).tolist() == times
    assert not any(clock.named_counts().values())


@quick
@given(seeds, st.lists(st.integers(0, 6000), max_size=30))
def test_batches_and_restarts_change_no_reading_and_none_falls(seed, cuts):
    random, times = np.random.default_rng(seed), []
    while len(times) < 6000:
        start = PRESENT + int(random.choice([0, 0, DAY, YEAR]) * random.normal())
        step = int(random.choice([1000, 2 * HOUR]))
        times += traffic(int(random.choice([1, 2, 20, 2100])), start, step)
    messages = [stamped, unstamped, lambda own: np.stack([own, own], 1)][seed % 3](times)
    whole, saved, parts = StreamClock([], DAY), [], []
    expected = advanced(whole, messages)
    for start, end in pairwise([0, *sorted(cuts), len(times)]):
        clock = StreamClock(saved, DAY)
        parts.append(advanced(clock, messages[start:end]))
        saved = json.loads(json.dumps(clock.save()))
    np.testing.assert_array_equal(np.concatenate(parts), expected)
    assert (np.diff(expected) >= 0).all()
    assert saved == whole.save()
    assert saved[NOW] == expected[-1]


def test_a_clock_of_state_format_1_goes_on():
    saved = [ORIGIN + DAY, PRESENT, PRESENT - 1000, PRESENT, 5000, 0]
    times = [PRESENT + 1000, *traffic(2000, PRESENT - 150 * DAY, HOUR), PRESENT + 2000]
    assert readings(unstamped(times), saved=saved)[[0, -1]].tolist() == [DAY + 1000, DAY + 2000]


def test_a_backfill_expires_no_live_decision(tmp_path):
    live = traffic(1000)
    old = backfill(np.random.default_rng(0), 4000, shuffled=False)
    messages = [event(number, time) for number, time in enumerate(live + old)]
    messages += [label(number, 1, live[-1]) for number in range(1000)]
    harness = Harness(tmp_path, learner={"name": "threshold"}).play(messages)
    assert harness.counts == {"events_decided": 5000, "labels_matched": 1000}

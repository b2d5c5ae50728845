import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from flows.job.merging import as_recorded, by_time, merge_times

times = st.lists(st.integers(0, 12), max_size=12).map(lambda values: np.array(values, np.int64))
sorted_times = times.map(np.sort)


def head_to_head(events, labels):
    before, passed = [], 0
    for time in events:
        while passed < len(labels) and labels[passed] < time:
            passed += 1
        before.append(passed)
    return before


@given(times, times)
def test_the_merge_takes_the_earlier_head_and_events_win_ties(events, labels):
    before, taken = by_time(events, labels, True, len(labels))
    assert (before.tolist(), taken) == (head_to_head(events, labels), len(labels))


@given(sorted_times, sorted_times, st.lists(st.booleans(), max_size=30))
def test_how_messages_arrive_does_not_change_their_order(events, labels, arrivals):
    order, done, seen = [], [0, 0], [0, 0]
    for side in [*arrivals, *[0, 1] * 12]:
        seen[side] += 1
        waiting = events[done[0] : seen[0]], labels[done[1] : seen[1]]
        free = len(labels) * (seen[0] >= len(events))
        before, taken = by_time(*waiting, seen[1] >= len(labels), free)
        order += (before + done[1]).tolist()
        done = [done[0] + len(before), done[1] + taken]
    assert order == [int((labels < time).sum()) for time in events]
    assert done == [len(events), len(labels)]


@given(st.integers(0, 38), st.integers(1, 4), st.sampled_from([10**14, -(10**12)]))
def test_wild_times_hold_back_no_others(place, count, wild):
    sane = np.arange(60) * 10**6
    found = np.insert(sane, place, [wild] * count)
    merged = np.maximum.accumulate(merge_times(found, np.ones(len(found), bool)))
    assert merged[found != wild].tolist() == sane.tolist()


def test_a_real_gap_is_not_wild_and_a_rejected_message_waits_for_nothing():
    found = np.array([5, 4, 10**14, 10**9, 10**9 + 1])
    merged = merge_times(found, np.array([True, True, False, True, True]))
    assert np.maximum.accumulate(merged).tolist() == [5, 5, 5, 10**9, 10**9 + 1]


def test_a_recorded_order_skips_gaps_and_waits_for_labels():
    events, labels = np.array([3, 4, 6, 7, 9]), np.array([10, 12, 13])
    decided, label_offsets = np.array([3, 6, 7]), np.array([10, 13, 20])
    before, taken = as_recorded(events, labels, 14, decided, label_offsets)
    assert (before.tolist(), taken) == ([0, 2, 2], 3)
    before, taken = as_recorded(events, labels, 14, decided[:2], label_offsets[:2])
    assert (before.tolist(), taken) == ([0, 2, 2], 2)

"""The order in which a partition's events and labels are processed. Each topic keeps its own."""

from bisect import bisect_left
from itertools import accumulate

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from learners.arrays import Bools, Ints
from learners.engine.liveness import TOLERANCE
from producers.messages.times import MODERN

LOOKAHEAD = 16
"""How many later messages can show that a time is wild."""

HANDFUL = 12
"""Up to so many times, Python's lists are quicker than NumPy's calls."""

AT_ONCE = np.iinfo(np.int64).min


def are_live(times: Ints, timestamps: Ints) -> Bools:
    """Dated about when their records were written."""
    close: Bools = np.abs(times - timestamps) <= TOLERANCE
    return close & (timestamps >= MODERN)


def are_all_live(times: list[int], timestamps: list[int]) -> bool:
    pairs = zip(times, timestamps, strict=True)
    return all(abs(time - stamp) <= TOLERANCE and stamp >= MODERN for time, stamp in pairs)


def beside_live_traffic(times: Ints, timestamps: Ints, present: int) -> Ints:
    """One topic's times, given that the other has live records up to `present`.

    A run of future dates, or times in seconds, would let one topic run a whole backlog ahead, so
    they count at their records' timestamps. A replay has no live records that come so long after.
    """
    ahead = (times > timestamps + TOLERANCE) & (timestamps < present - TOLERANCE)
    in_seconds = are_live(1000 * times, timestamps)
    return np.where(in_seconds | (ahead & (timestamps >= MODERN)), timestamps, times)


def merge_times(times: Ints, usable: Bools) -> Ints:
    """A rejected message waits for nothing. Neither does one that is an hour ahead of most of
    those that follow it, since it would hold back its whole topic."""
    own = times[usable]
    if (own[1:] < own[:-1]).any():
        following = sliding_window_view(np.append(own[1:], [own.max()] * LOOKAHEAD), LOOKAHEAD)
        against = (following < own[:, None] - TOLERANCE).sum(axis=1)
        own[2 * against > np.minimum(np.arange(len(own))[::-1], LOOKAHEAD)] = AT_ONCE
    merged = np.full(len(times), AT_ONCE)
    merged[usable] = own
    return merged


def by_time(events: Ints, labels: Ints, no_more_labels: bool, free_labels: int) -> tuple[Ints, int]:
    """For each event that can be taken, how many labels precede it; and how many labels can be.

    Events win ties. A message passes the other topic's last only if nothing more is to come
    there: for events that is `no_more_labels`, and for labels it holds for the first `free_labels`.
    """
    if len(events) + len(labels) <= HANDFUL:
        latest = list(accumulate(labels.tolist(), max))
        places = [bisect_left(latest, time) for time in accumulate(events.tolist(), max)]
        before = np.array(places, np.int64)
    else:
        before = np.maximum.accumulate(labels).searchsorted(np.maximum.accumulate(events), "left")
    if not no_more_labels and len(events) and before[-1] == len(labels):
        return before[: before.searchsorted(len(labels))], len(labels)
    return before, max(int(before[-1]) if len(events) else 0, min(free_labels, len(labels)))


def before_time(
    events: Ints, labels: Ints, before: Ints, label_count: int, limit: int
) -> tuple[Ints, int]:
    """What `by_time` gave, up to the first message that is not from before the limit."""
    taken = events[: len(before)], labels[:label_count]
    event_count, most = (int(np.maximum.accumulate(one).searchsorted(limit)) for one in taken)
    return before[:event_count], most


def as_recorded(
    events: Ints, labels: Ints, labels_end: int, decided: Ints, label_offsets: Ints
) -> tuple[Ints, int]:
    """The same, from offsets: the events `decided` had read the labels below `label_offsets`.

    `labels` are all those below `labels_end`.
    """
    # A rejected event has no decision, and goes with the next that has.
    needed = label_offsets[decided.searchsorted(events[events <= decided[-1]])]
    before = labels.searchsorted(needed[needed <= labels_end])
    if len(before) < len(needed):
        return before, len(labels)
    return before, int(before[-1]) if len(before) else 0

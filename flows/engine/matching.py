"""The ledger's loop: it opens an entry for each event and settles the fate of each label."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flows.engine.counts import COUNTS
from flows.engine.identity import Words
from learners.arrays import Array, Floats, Ints
from learners.batch import NO_LABEL
from learners.compiled import compiled, inlined

ENTRY = np.dtype(
    [
        ("fingerprint", "<u8"),
        ("stamp", "<i8"),  # The stream clock when the entry was made.
        ("position", "<i8"),  # Of the decision's record.
        ("cost", "<f8"),
        ("mark", "<f8"),
        ("check", "<u4"),  # 32 more bits of the fingerprint.
        ("outcomes", "<u4"),
        ("label", "<i2"),
        ("taught", "<i2"),  # The label that the learner last had, which freezing leaves behind.
        ("pricing", "<u2"),  # Which of the cost matrices priced the last outcome.
    ]
)
"""A decision. Stored entries take zero for a field that is added here."""
EARLY_ENTRY = np.dtype(
    [
        ("fingerprint", "<u8"),
        ("stamp", "<i8"),
        ("time", "<i8"),
        ("cost", "<f8"),
        ("next_decision", "<i8"),  # The number of the first decision after it.
        ("check", "<u4"),
        ("label", "<i2"),
        ("used", "u1"),
    ]
)
"""A label that came before its event, if that comes at all."""

# Cursors number a queue's entries from its first. Each timer's cursor is the first entry that it
# has yet to reach; BASE is the first entry in memory. WAITING counts decisions without a label.
CURSORS = ("base", "next", "forgotten", "expired", "assumed", "waiting")
BASE, NEXT, FORGOTTEN, EXPIRED, ASSUMED, WAITING = range(len(CURSORS))

MATCH = np.dtype(
    [
        ("entry", "i8"),
        ("row", "i8"),  # The event's row if it is in this batch, else -1.
        ("message", "i8"),  # The label's row; ~row of the event for an early label.
        ("time", "i8"),  # Of the label; for an assumed one, how long after the event.
        ("clock", "i8"),
        ("label", "i8"),
        ("previous", "i8"),
        ("cost", "f8"),
        ("previous_cost", "f8"),
        ("revision", "i8"),
        ("taught", "i8"),
        ("previous_pricing", "i8"),
        ("assumed", "?"),
    ],
    align=True,
)
ASSUMED_PER_STEP = 256
"""Spreads the labels that fall due together over later messages, to bound a batch's memory."""

_MATCHED, _CORRECTED = COUNTS.index("labels_matched"), COUNTS.index("labels_corrected")
_RETRACTED, _DUPLICATE = COUNTS.index("labels_retracted"), COUNTS.index("labels_duplicate")
_EARLY, _EARLY_MET = COUNTS.index("labels_early_waiting"), COUNTS.index("labels_early_matched")
_TOO_LATE, _UNMATCHED = COUNTS.index("labels_expired"), COUNTS.index("labels_unmatched")
_REPEATED, _ASSUMED = COUNTS.index("events_repeated"), COUNTS.index("labels_assumed")
_EXPIRED, _EVICTED = COUNTS.index("decisions_expired"), COUNTS.index("decisions_evicted")

Index = NDArray[np.int32]
"""Open addressing by fingerprint: an entry's place in memory plus one, or zero."""


class Queue(NamedTuple):
    """A queue's arrays, as the loop takes them."""

    entries: Array
    buckets: Index
    cursors: Ints


class Rules(NamedTuple):
    """The settings that the loop needs. Times are in milliseconds."""

    label_window: int
    early_window: int
    assume_after: int
    assumed_label: int
    """NO_LABEL, unless silence is to mean a label."""
    max_entries: int
    max_early_labels: int
    teaching: bool
    pricing: int


@inlined
def _bucket(entries: Array, index: Index, fingerprint: Any, check: Any) -> int:
    """Where this fingerprint is, or the empty bucket where it belongs."""
    mask = len(index) - 1
    bucket = np.int64(fingerprint >> np.uint64(1)) & mask
    while index[bucket]:
        entry = entries[index[bucket] - 1]
        if entry.fingerprint == fingerprint and entry.check == check:
            break
        bucket = (bucket + 1) & mask
    return bucket  # type: ignore[return-value]


@compiled
def fill_index(entries: Array, count: int, index: Index) -> None:
    for place in range(count):
        index[_bucket(entries, index, entries[place].fingerprint, entries[place].check)] = place + 1


@inlined
def _settle(entry: Any, match: Any, label: int, cost: float, rules: Rules) -> None:
    match.label, match.previous = label, entry.label
    match.cost, match.previous_cost = cost, entry.cost
    match.revision, match.taught, match.previous_pricing = (
        entry.outcomes,
        entry.taught,
        entry.pricing,
    )
    entry.label, entry.cost, entry.pricing = label, cost, rules.pricing
    if rules.teaching:
        entry.taught = label
    entry.outcomes += 1


@inlined
def _expire_decisions(entries: Array, cursors: Ints, counts: Ints, rules: Rules, now: int) -> None:
    base, end = cursors[BASE], cursors[NEXT]
    crowded = end + 1 - rules.max_entries
    while cursors[EXPIRED] < end:
        entry = entries[cursors[EXPIRED] - base]
        owed = rules.assumed_label != NO_LABEL and cursors[EXPIRED] >= cursors[ASSUMED]
        in_window = owed or now - entry.stamp <= rules.label_window
        if cursors[EXPIRED] >= crowded and in_window:
            break
        if entry.outcomes == 0:
            counts[_EVICTED if in_window else _EXPIRED] += 1
            cursors[WAITING] -= 1
        cursors[EXPIRED] += 1
    cursors[ASSUMED] = max(cursors[ASSUMED], cursors[EXPIRED])
    # An expired entry stays for a second window, to tell a late label from an unmatched one.
    remembered = max(2 * rules.label_window, rules.early_window)
    while cursors[FORGOTTEN] < cursors[EXPIRED]:
        age = now - entries[cursors[FORGOTTEN] - base].stamp
        if cursors[FORGOTTEN] >= crowded and age <= remembered:
            break
        cursors[FORGOTTEN] += 1


@inlined
def _expire_early_labels(early: Array, cursors: Ints, counts: Ints, rules: Rules, now: int) -> None:
    base, end = cursors[BASE], cursors[NEXT]
    crowded = end - rules.max_early_labels
    while cursors[EXPIRED] < end:
        entry = early[cursors[EXPIRED] - base]
        if cursors[EXPIRED] >= crowded and now - entry.stamp <= rules.early_window:
            break
        if not entry.used:
            counts[_EARLY] -= 1
            counts[_UNMATCHED] += 1
        cursors[EXPIRED] += 1
    passed = end if rules.assumed_label == NO_LABEL else max(cursors[ASSUMED], crowded)
    cursors[FORGOTTEN] = min(cursors[EXPIRED], passed)
    cursors[ASSUMED] = max(cursors[ASSUMED], cursors[FORGOTTEN])


@compiled
def match(
    entries: Array,
    index: Index,
    cursors: Ints,
    early: Array,
    early_index: Index,
    early_cursors: Ints,
    counts: Ints,
    rules: Rules,
    steps: Ints,
    clock: Ints,
    event_prints: Words,
    label_prints: Words,
    label_times: Ints,
    label_values: Ints,
    label_costs: Floats,
    position: int,
    record_size: int,
) -> tuple[Ints, Array, Ints, Ints]:
    """Returns the learner's steps, the matches that those number, the rows of the events that
    opened an entry (their records go at `position`), and the early labels that changed."""
    base, first, early_base = cursors[BASE], cursors[NEXT], early_cursors[BASE]
    due = 0
    if rules.assumed_label != NO_LABEL:
        due = min(ASSUMED_PER_STEP * len(steps), first - cursors[ASSUMED] + len(steps))
    matches = np.empty(len(steps) + due, MATCH)
    plays = np.empty(2 * len(steps) + due, np.int64)
    opened, changed = np.empty(len(steps), np.int64), np.empty(len(steps), np.int64)
    n_matches = n_plays = n_opened = n_changed = 0

    for at, step in enumerate(steps):
        now = clock[at]
        for _ in range(ASSUMED_PER_STEP if due else 0):
            number = cursors[ASSUMED]
            # Early labels take their turns too: recovery needs every version to spread alike.
            if early_cursors[ASSUMED] < early_cursors[NEXT]:
                held = early[early_cursors[ASSUMED] - early_base]
                if held.next_decision <= number:
                    if now - held.stamp <= rules.assume_after:
                        break
                    early_cursors[ASSUMED] += 1
                    continue
            if number == cursors[NEXT] or now - entries[number - base].stamp <= rules.assume_after:
                break
            cursors[ASSUMED] += 1
            entry, found = entries[number - base], matches[n_matches]
            if entry.outcomes == 0:
                _settle(entry, found, rules.assumed_label, 0.0, rules)
                found.entry, found.message, found.clock, found.assumed = number, 0, now, True
                found.time = rules.assume_after
                plays[n_plays] = ~n_matches
                n_plays, n_matches = n_plays + 1, n_matches + 1
                counts[_ASSUMED] += 1
                cursors[WAITING] -= 1
        _expire_decisions(entries, cursors, counts, rules, now)
        _expire_early_labels(early, early_cursors, counts, rules, now)

        is_event = step >= 0
        fingerprint = event_prints[step, 0] if is_event else label_prints[~step, 0]
        check = np.uint32(event_prints[step, 1] if is_event else label_prints[~step, 1])
        bucket = _bucket(entries, index, fingerprint, check)
        number = base + index[bucket] - 1
        is_open = number >= cursors[EXPIRED]
        label, cost, time = NO_LABEL, 0.0, 0
        if is_event:
            plays[n_plays] = step
            n_plays += 1
            if is_open:
                counts[_REPEATED] += 1
                continue
            number = cursors[NEXT]
            cursors[NEXT] += 1
            cursors[WAITING] += 1
            index[bucket] = number - base + 1
            entry = entries[number - base]
            entry.fingerprint, entry.check, entry.stamp = fingerprint, check, now
            entry.mark, entry.outcomes, entry.taught, entry.pricing = 0.0, 0, NO_LABEL, 0
            entry.label, entry.cost = NO_LABEL, 0.0
            entry.position = position + n_opened * record_size
            opened[n_opened] = step
            n_opened += 1
            if early_cursors[EXPIRED] == early_cursors[NEXT]:
                continue
        else:
            label, cost, time = label_values[~step], label_costs[~step], label_times[~step]
            if number >= cursors[FORGOTTEN] and not is_open:
                counts[_TOO_LATE] += 1
                continue

        if is_open:
            entry = entries[number - base]
            if entry.label == label and entry.cost == cost:
                counts[_DUPLICATE] += 1
                continue
            revised = _RETRACTED if label == NO_LABEL else _CORRECTED
            counts[revised if entry.outcomes else _MATCHED] += 1
        else:
            bucket = _bucket(early, early_index, fingerprint, check)
            place = early_index[bucket] - 1
            held = early[max(0, place)]
            if early_base + place < early_cursors[EXPIRED] or held.used:
                if not is_event:
                    place = early_cursors[NEXT] - early_base
                    early_cursors[NEXT] += 1
                    early_index[bucket], held = place + 1, early[place]
                    held.fingerprint, held.check, held.stamp, held.used = fingerprint, check, now, 0
                    held.label, held.cost, held.time = label, cost, time
                    held.next_decision = cursors[NEXT]
                    counts[_EARLY] += 1
                continue
            if not is_event and held.label == label and held.cost == cost:
                counts[_DUPLICATE] += 1
                continue
            changed[n_changed] = early_base + place
            n_changed += 1
            if not is_event:
                counts[_RETRACTED if label == NO_LABEL else _CORRECTED] += 1
                held.label, held.cost, held.time = label, cost, time
                continue
            label, cost, time, held.used = held.label, held.cost, held.time, 1
            counts[_EARLY] -= 1
            counts[_EARLY_MET] += 1
            if label == NO_LABEL:
                continue

        entry, found = entries[number - base], matches[n_matches]
        cursors[WAITING] -= entry.outcomes == 0
        _settle(entry, found, label, cost, rules)
        found.entry, found.message, found.clock, found.assumed = number, ~step, now, False
        found.time = time
        plays[n_plays] = ~n_matches
        n_plays, n_matches = n_plays + 1, n_matches + 1

    for found in matches[:n_matches]:
        found.row = opened[found.entry - first] if found.entry >= first else -1
    return plays[:n_plays], matches[:n_matches], opened[:n_opened], changed[:n_changed]

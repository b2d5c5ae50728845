"""The ledger's loop: it opens an entry for each event and settles the fate of each label."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from learners.arrays import Array, Bools, Floats, Ints
from learners.batch import NO_LABEL
from learners.compiled import stage, step
from learners.engine.config import LedgerLimits
from learners.engine.counts import COUNTS
from learners.engine.hashing import Words

ENTRY = np.dtype(
    [
        ("fingerprint", "<u8"),
        ("stamp", "<i8"),  # The stream clock when the entry was made.
        ("position", "<i8"),  # Of the decision's record.
        ("cost", "<f8"),
        ("mark", "<f8"),  # `Rows.learned_at`.
        ("check", "<u4"),  # 32 more bits of the fingerprint.
        ("outcomes", "<u4"),
        ("label", "<i2"),
        ("taught", "<i2"),  # The label that the learner last had, which freezing leaves behind.
        ("pricing", "<u2"),  # Which of the cost matrices priced the last outcome.
        ("priced_by", "u1"),  # What `cost` is, beside a label.
        ("rank", "u1"),  # Of the label's source.
        ("silence", "u1"),  # Whether a label can be assumed.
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
        ("priced_by", "u1"),
        ("rank", "u1"),
        ("broadcast", "u1"),  # How many such labels it stands for. They have no fate yet.
    ]
)
"""A label that came before its event, if that comes at all."""
MATRIX, REAL_LOSS, ACTION_COST = range(3)
"""The values of `priced_by`: no cost came, or that of the mistake, or that of the action taken."""
UNNOTED, ALLOWED, STOPPED, UNREPORTED = range(4)
"""The values of `silence`: what became of the event."""

# Cursors number a queue's entries from its first. Each timer's cursor is the first entry that it
# has yet to reach; BASE is the first entry in memory. WAITING counts decisions without a label.
CURSORS = ("base", "next", "forgotten", "expired", "assumed", "waiting")
BASE, NEXT, FORGOTTEN, EXPIRED, ASSUMED, WAITING = range(len(CURSORS))

MATCH = np.dtype(
    [
        ("entry", "i8"),
        ("position", "i8"),  # Of the decision's record.
        ("row", "i8"),  # The event's row if it is in this batch, else -1.
        ("message", "i8"),  # The label's row; ~row of the event for an early label.
        ("time", "i8"),  # Of the label; for an assumed one, how long after the event.
        ("clock", "i8"),
        ("label", "i8"),
        ("previous", "i8"),
        ("cost", "f8"),
        ("previous_cost", "f8"),
        ("priced_by", "i8"),
        ("previous_priced_by", "i8"),
        ("revision", "i8"),
        ("last_learned", "i8"),
        ("previous_matrix", "i8"),
        ("assumed", "?"),
    ],
    align=True,
)
"""A label that found its decision. Each becomes an outcome."""
ASSUMED_PER_STEP = 256
"""Spreads the labels that fall due together over later messages, to bound a batch's memory."""

_MATCHED, _CORRECTED = COUNTS.index("labels_matched"), COUNTS.index("labels_corrected")
_RETRACTED, _DUPLICATE = COUNTS.index("labels_retracted"), COUNTS.index("labels_duplicate")
_OUTRANKED = COUNTS.index("labels_outranked")
_EARLY, _EARLY_MET = COUNTS.index("labels_early_waiting"), COUNTS.index("labels_early_matched")
_TOO_LATE, _UNMATCHED = COUNTS.index("labels_expired"), COUNTS.index("labels_unmatched")
_REPEATED, _ASSUMED = COUNTS.index("events_repeated"), COUNTS.index("labels_assumed")
_EXPIRED, _EVICTED = COUNTS.index("decisions_expired"), COUNTS.index("decisions_evicted")
_BROADCAST, _CLAIMED = COUNTS.index("labels_broadcast"), COUNTS.index("labels_broadcast_matched")

Index = NDArray[np.int32]
"""Open addressing by fingerprint: an entry's place in memory plus one, or zero."""


class Queue(NamedTuple):
    """A queue's arrays, as the loop takes them."""

    entries: Array
    buckets: Index
    cursors: Ints


class Rules(NamedTuple):
    """The settings that the loop needs."""

    limits: LedgerLimits
    learning: bool
    cost_matrix: int
    """The number of the one in force."""


class State(NamedTuple):
    """The ledger, as the loop takes it."""

    decisions: Queue
    early: Queue
    counts: Ints
    rules: Rules


class Arrivals(NamedTuple):
    """A batch, as the loop takes it."""

    steps: Ints
    clock: Ints
    """The stream clock at each step."""
    event_prints: Words
    label_prints: Words
    label_times: Ints
    label_values: Ints
    label_costs: Floats
    label_priced_by: Ints
    label_ranks: Ints
    label_broadcast: Bools
    next_record: Ints
    """Where the next decision's record goes, and its size."""


class Output(NamedTuple):
    """Arrays with room for all that a batch can add, and how much of each is used."""

    steps: Ints
    """The learner's."""
    matches: Array
    """Those that the steps number."""
    opened: Ints
    """The rows of the events that opened an entry."""
    changed: Ints
    """The entries that changed without a match: `~n` for decision n, and `n` for early label n."""
    used: Ints


_STEPS, _MATCHES, _OPENED, _CHANGED = range(4)


class _Label(NamedTuple):
    value: Any
    cost: float
    time: int
    priced_by: Any
    rank: Any


def blank_output(steps: int, due: int) -> Output:
    """For so many messages, during which so many labels may be assumed."""
    opened, changed = np.empty((2, steps), np.int64)
    room = np.empty(2 * steps + due, np.int64), np.empty(steps + due, MATCH)
    return Output(*room, opened, changed, np.empty(4, np.int64))


@stage
def match(state: State, arrivals: Arrivals, out: Output) -> None:
    first = state.decisions.cursors[NEXT]
    for which in range(len(out.used)):
        out.used[which] = 0
    for at in range(len(arrivals.steps)):
        row, now = arrivals.steps[at], arrivals.clock[at]
        _on_timer(state, out, now)
        if row >= 0:
            _on_event(state, arrivals, out, row, now)
        else:
            _on_label(state, arrivals, out, ~row, now)
    for at in range(out.used[_MATCHES]):
        found = out.matches[at]
        found.row = out.opened[found.entry - first] if found.entry >= first else -1


@stage
def fill_index(entries: Array, count: int, index: Index) -> None:
    for place in range(count):
        index[_bucket(entries, index, entries[place].fingerprint, entries[place].check)] = place + 1


@step
def _on_timer(state: State, out: Output, now: int) -> None:
    limits = state.rules.limits
    if limits.assumed_label != NO_LABEL:
        _assume_labels(state, out, now)
    _expire_decisions(state.decisions, state.counts, limits, now)
    _expire_early_labels(state.early, state.counts, limits, now)


@step
def _on_event(state: State, arrivals: Arrivals, out: Output, row: int, now: int) -> None:
    decisions, early, prints = state.decisions, state.early, arrivals.event_prints
    out.steps[_next(out, _STEPS)] = row
    bucket, number = _find(decisions, prints, row)
    if number >= decisions.cursors[EXPIRED]:
        state.counts[_REPEATED] += 1
        return
    number, place = decisions.cursors[NEXT], _next(out, _OPENED)
    entry = _add(decisions, bucket, prints, row, now)
    entry.mark, entry.outcomes, entry.taught, entry.pricing = 0.0, 0, NO_LABEL, 0
    entry.label, entry.cost = NO_LABEL, 0.0
    entry.priced_by, entry.rank, entry.silence = MATRIX, 0, UNNOTED
    entry.position = arrivals.next_record[0] + place * arrivals.next_record[1]
    out.opened[place] = row
    decisions.cursors[WAITING] += 1

    if early.cursors[EXPIRED] < early.cursors[NEXT]:
        held_number = _find(early, prints, row)[1]
        if _awaits_event(early, held_number):
            held = _entry(early, held_number)
            held.used, out.changed[_next(out, _CHANGED)] = 1, held_number
            state.counts[_EARLY] -= held.broadcast == 0
            state.counts[_EARLY_MET] += max(held.broadcast, 1)
            state.counts[_CLAIMED] += held.broadcast
            if held.label != NO_LABEL:
                _settle(state, out, number, _held_label(held), ~row, now)


@step
def _on_label(state: State, arrivals: Arrivals, out: Output, row: int, now: int) -> None:
    decisions, counts = state.decisions, state.counts
    value, cost, time = (
        arrivals.label_values[row],
        arrivals.label_costs[row],
        arrivals.label_times[row],
    )
    label = _Label(value, cost, time, arrivals.label_priced_by[row], arrivals.label_ranks[row])
    number = _find(decisions, arrivals.label_prints, row)[1]
    broadcast, is_early = arrivals.label_broadcast[row], number < decisions.cursors[FORGOTTEN]
    counts[_BROADCAST] += broadcast
    counts[_CLAIMED] += broadcast and not is_early
    if is_early:
        _on_early_label(state, arrivals, out, label, row, now)
    elif number < decisions.cursors[EXPIRED]:
        counts[_TOO_LATE] += 1
    else:
        entry = _entry(decisions, number)
        fate = _fate(entry, label)
        counts[fate if entry.outcomes or fate == _DUPLICATE else _MATCHED] += 1
        if fate == _DUPLICATE and _confirms(entry, label):
            out.changed[_next(out, _CHANGED)] = ~number
        elif fate != _DUPLICATE and fate != _OUTRANKED:
            _settle(state, out, number, label, row, now)


@step
def _on_early_label(
    state: State, arrivals: Arrivals, out: Output, label: _Label, row: int, now: int
) -> None:
    prints, broadcast = arrivals.label_prints, arrivals.label_broadcast[row]
    bucket, number = _find(state.early, prints, row)
    if _awaits_event(state.early, number):
        held = _entry(state.early, number)
        fate = _fate(held, label)
        if held.broadcast:
            held.broadcast = min(held.broadcast + 1, 255)
        else:
            state.counts[fate] += 1
        out.changed[_next(out, _CHANGED)] = number
        if fate == _DUPLICATE:
            _confirms(held, label)
        if fate in (_OUTRANKED, _DUPLICATE):
            return
    else:
        held = _add(state.early, bucket, prints, row, now)
        held.used, held.rank, held.next_decision = 0, 0, state.decisions.cursors[NEXT]
        held.broadcast = broadcast
        state.counts[_EARLY] += not broadcast
    held.time = label.time
    _keep(held, label)


@step
def _fate(entry: Any, label: _Label) -> int:
    """The count for a label that follows the one in this entry."""
    same_cost = entry.cost == label.cost and entry.priced_by == label.priced_by
    # A label that is repeated without its loss keeps that loss.
    if entry.label == label.value and (same_cost or (label.value >= 0 and not label.priced_by)):
        return _DUPLICATE
    # Any source that agrees may supply a missing loss, as it would have by arriving first.
    adds_loss = entry.label == label.value and label.value >= 0 and not entry.priced_by
    if label.rank < entry.rank and not adds_loss:
        return _OUTRANKED
    return _RETRACTED if label.value == NO_LABEL else _CORRECTED


@step
def _confirms(entry: Any, label: _Label) -> bool:
    """Gives a repeated label the higher of its two ranks. Returns whether that changed it."""
    if label.value == NO_LABEL or label.rank <= entry.rank:
        return False
    entry.rank = label.rank
    return True


@step
def _keep(entry: Any, label: _Label) -> None:
    """After a retraction, any source may give a label."""
    rank = max(label.rank, np.int64(entry.rank)) if entry.label == label.value else label.rank
    entry.label, entry.cost, entry.priced_by = label.value, label.cost, label.priced_by
    entry.rank = 0 if label.value == NO_LABEL else rank


@step
def _held_label(held: Any) -> _Label:
    return _Label(
        np.int64(held.label), held.cost, held.time, np.int64(held.priced_by), np.int64(held.rank)
    )


@step
def _settle(state: State, out: Output, number: int, label: _Label, message: int, now: int) -> Any:
    """Give a decision its label. Returns the match."""
    entry, place = _entry(state.decisions, number), _next(out, _MATCHES)
    out.steps[_next(out, _STEPS)] = ~place
    found = out.matches[place]
    found.entry, found.message, found.clock, found.assumed = number, message, now, False
    found.label, found.cost, found.time, found.priced_by, _ = label
    found.position = entry.position
    found.previous, found.previous_cost = entry.label, entry.cost
    found.revision, found.last_learned = entry.outcomes, entry.taught
    found.previous_matrix, found.previous_priced_by = entry.pricing, entry.priced_by
    state.decisions.cursors[WAITING] -= entry.outcomes == 0
    _keep(entry, label)
    entry.pricing = state.rules.cost_matrix
    entry.outcomes += 1
    if state.rules.learning:
        entry.taught = label.value
    return found


@step
def _assume_labels(state: State, out: Output, now: int) -> None:
    decisions, early, limits = state.decisions, state.early, state.rules.limits
    for _ in range(ASSUMED_PER_STEP):
        number = decisions.cursors[ASSUMED]
        # An early label uses up a turn, as it did when it shared the decisions' queue. Otherwise
        # a recovery from an earlier version's crash would assume labels at other steps.
        if early.cursors[ASSUMED] < early.cursors[NEXT]:
            held = _entry(early, early.cursors[ASSUMED])
            if held.broadcast or held.next_decision <= number:
                if not held.broadcast and now - held.stamp <= limits.assume_after:
                    break
                early.cursors[ASSUMED] += 1
                continue
        if number == decisions.cursors[NEXT]:
            break
        entry = _entry(decisions, number)
        if now - entry.stamp <= limits.assume_after:
            break
        decisions.cursors[ASSUMED] += 1
        telling = (
            entry.silence == ALLOWED if limits.assumes_only_allowed else entry.silence != UNREPORTED
        )
        if entry.outcomes == 0 and telling:
            label = _Label(
                limits.assumed_label, 0.0, limits.assume_after, np.int64(MATRIX), np.int64(0)
            )
            _settle(state, out, number, label, 0, now).assumed = True
            state.counts[_ASSUMED] += 1


@step
def _expire_decisions(queue: Queue, counts: Ints, limits: LedgerLimits, now: int) -> None:
    cursors = queue.cursors
    # Entries below this number must go, to leave room for one more.
    first_kept = cursors[NEXT] + 1 - limits.max_entries
    while cursors[EXPIRED] < cursors[NEXT]:
        entry = _entry(queue, cursors[EXPIRED])
        to_assume = limits.assumed_label != NO_LABEL and cursors[EXPIRED] >= cursors[ASSUMED]
        in_window = to_assume or now - entry.stamp <= limits.label_window
        if cursors[EXPIRED] >= first_kept and in_window:
            break
        if entry.outcomes == 0:
            counts[_EVICTED if in_window else _EXPIRED] += 1
            cursors[WAITING] -= 1
        cursors[EXPIRED] += 1
    cursors[ASSUMED] = max(cursors[ASSUMED], cursors[EXPIRED])
    # An expired entry stays for a second window, to tell a late label from an unmatched one.
    remembered = max(2 * limits.label_window, limits.early_window)
    while cursors[FORGOTTEN] < cursors[EXPIRED]:
        age = now - _entry(queue, cursors[FORGOTTEN]).stamp
        if cursors[FORGOTTEN] >= first_kept and age <= remembered:
            break
        cursors[FORGOTTEN] += 1


@step
def _expire_early_labels(queue: Queue, counts: Ints, limits: LedgerLimits, now: int) -> None:
    cursors, end = queue.cursors, queue.cursors[NEXT]
    first_kept = end - limits.max_early_labels
    while cursors[EXPIRED] < end:
        entry = _entry(queue, cursors[EXPIRED])
        if cursors[EXPIRED] >= first_kept and now - entry.stamp <= limits.early_window:
            break
        if not entry.used and not entry.broadcast:
            counts[_EARLY] -= 1
            counts[_UNMATCHED] += 1
        cursors[EXPIRED] += 1
    # A label stays until its turn in `_assume_labels` is over.
    turns_over = end if limits.assumed_label == NO_LABEL else max(cursors[ASSUMED], first_kept)
    cursors[FORGOTTEN] = min(cursors[EXPIRED], turns_over)
    cursors[ASSUMED] = max(cursors[ASSUMED], cursors[FORGOTTEN])


@step
def _awaits_event(early: Queue, number: int) -> bool:
    return bool(number >= early.cursors[EXPIRED] and not _entry(early, number).used)


@step
def _entry(queue: Queue, number: int) -> Any:
    return queue.entries[number - queue.cursors[BASE]]


@step
def _find(queue: Queue, prints: Words, row: int) -> tuple[int, int]:
    """A message's bucket, and its entry's number. Without an entry, that is below all cursors."""
    bucket = _bucket(queue.entries, queue.buckets, prints[row, 0], np.uint32(prints[row, 1]))
    return bucket, queue.cursors[BASE] + queue.buckets[bucket] - 1


@step
def _add(queue: Queue, bucket: int, prints: Words, row: int, now: int) -> Any:
    place = queue.cursors[NEXT] - queue.cursors[BASE]
    queue.cursors[NEXT] += 1
    queue.buckets[bucket], entry = place + 1, queue.entries[place]
    entry.fingerprint, entry.check, entry.stamp = prints[row, 0], np.uint32(prints[row, 1]), now
    return entry


@step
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


@step
def _next(out: Output, which: int) -> int:
    """Takes the next free place in one of the output's arrays."""
    out.used[which] += 1
    return out.used[which] - 1  # type: ignore[no-any-return]

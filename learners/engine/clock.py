"""The stream clock, on which every timer runs.

It measures how much time has passed according to the messages, not what time it is. Time passes
when their high watermark rises, so messages from the past count none. A jump ahead that the
stream returns from is taken back, and the clock then owes what it had added. Where the times are
ambiguous the clock waits, since an expired decision cannot be brought back.
"""

from typing import Any, NamedTuple

import numpy as np

from learners.arrays import Array, Ints
from learners.compiled import inlined, stage, step
from learners.engine import liveness
from learners.engine.inputs import NO_TIMESTAMP, Events, Labels, ScoredBatch
from learners.engine.liveness import LIVENESS, MODERN, TOLERANCE
from learners.recordings import ONCE, Calls

EARLIEST = -62_135_596_800_000
"""The year 1."""
FAR_FUTURE = 5 * MODERN
YEAR = 365 * 86_400_000
ORIGIN = 10**12
"""Far from zero, so that a zeroed timestamp is always long ago."""
SHORT_EXCURSION = 16
"""A jump that so few messages followed is taken back wherever in the gap the stream goes on."""
LONG_EXCURSION = 1000
"""Up to this many, only if the stream goes on where it left off."""

NOW = 0
"""The reading's place in a saved clock."""
CLOCK_COUNTS = ("events_clock_waited", "events_dated_elsewhere", "times_in_seconds")

# Saved in this order. State format 1 has the first six.
_FIELDS = (
    "now",  # The reading, which never falls.
    "anchor",  # The time up to which the clock has counted.
    "watermark",  # The latest time that two messages in a row have reached.
    "previous",  # The time of the last message that was no stray.
    "seen",
    "strays",  # Messages in a row from over TOLERANCE before the watermark.
    "elapsed",  # The reading, less what is owed.
    "votes",  # Of those strays: how many show a jump to be an excursion, less how many do not.
    "jumps",
    "from_zero",  # The times are counting up from 1970, through those that look like seconds.
    *CLOCK_COUNTS,
    *LIVENESS,
)
_CLOCK = np.dtype([(name, np.int64) for name in _FIELDS])
FORMAT_1_LENGTH = 6
_JUMP_FIELDS = "anchor", "watermark", "seen", "elapsed"
_JUMP = np.dtype([(name, np.int64) for name in _JUMP_FIELDS])
"""The clock as it was before a jump ahead."""


class _Times(NamedTuple):
    """The messages' own times, and their records' timestamps."""

    events: Ints
    event_records: Ints
    labels: Ints
    label_records: Ints


class StreamClock:
    """One partition's clock. `saved` is from `save`, or empty for a new one."""

    def __init__(self, saved: list[int], max_jump: int) -> None:
        self._max_jump = max_jump
        self._state, self._jumps = np.zeros(1, _CLOCK), np.zeros(2 * LONG_EXCURSION + 2, _JUMP)
        fields, jumps = saved[: len(_FIELDS)] or [ORIGIN], saved[len(_FIELDS) :]
        self._state.view(np.int64)[: len(fields)] = fields
        self._jumps.view(np.int64)[: len(jumps)] = jumps
        self._clock = clock = self._state[0]
        clock["jumps"] = len(jumps) // len(_JUMP_FIELDS)
        if len(fields) <= FORMAT_1_LENGTH:
            clock["elapsed"] = clock["now"]
            # Without its jumps, only live traffic can bring it back from an excursion.
            clock["ahead"] = clock["strays"] > 0

    def advance(self, batch: ScoredBatch) -> Ints:
        """The clock's reading at each step."""
        events, labels = batch.events, batch.labels
        times = (events.times, _timestamps(events)), (labels.times, _timestamps(labels))
        self.advance_into(readings := np.empty(len(batch.steps), np.int64), batch.steps, *times)
        return readings

    def advance_into(
        self,
        readings: Ints,
        steps: Ints,
        events: tuple[Ints, Ints],
        labels: tuple[Ints, Ints],
        call: Calls = ONCE,
    ) -> None:
        """Given the messages' own times, and their records' timestamps."""
        times = _Times(*events, *labels)
        call(_advance, self._state, self._jumps, steps, times, self._max_jump, readings)

    @property
    def watermark(self) -> int:
        """The latest time that the messages have reached, wild ones aside."""
        return int(self._clock["watermark"]) if self._clock["seen"] else EARLIEST

    def set_forward(self, reading: int) -> None:
        gain = max(0, reading - self._clock["now"])
        self._clock["now"] += gain
        self._clock["elapsed"] += gain
        self._jumps["elapsed"] += gain

    def named_counts(self) -> dict[str, int]:
        """How many messages were not taken at their word, by CLOCK_COUNTS."""
        return {name: int(self._clock[name]) for name in CLOCK_COUNTS}

    @property
    def now(self) -> int:
        return self.save()[NOW]

    def save(self) -> list[int]:
        state, jumps = self._state.copy(), self._jumps[: self._clock["jumps"]]
        jumps = jumps[state["seen"] - state["strays"] - jumps["seen"] <= LONG_EXCURSION]
        state["jumps"] = len(jumps)
        return [*state.view(np.int64).tolist(), *jumps.view(np.int64).tolist()]


def _timestamps(messages: Events | Labels) -> Ints:
    given = messages.timestamps
    return np.full(len(messages.times), NO_TIMESTAMP) if given is None else given


@inlined
def _in_milliseconds(clock: Any, time: int, timestamp: int) -> int:
    """Epoch seconds would slow the clock a thousandfold. The range is that of `unit_doubt`."""
    if time >= MODERN:
        return time
    if MODERN // 4 <= 1000 * time < MODERN:
        clock.from_zero = 1
    if timestamp < MODERN or not MODERN <= 1000 * time <= min(timestamp + YEAR, FAR_FUTURE):
        return time
    in_1970 = clock.seen > 0 and clock.anchor < MODERN
    clock.times_in_seconds += not (in_1970 and clock.from_zero)
    return time if in_1970 else 1000 * time


@inlined
def _start_at(clock: Any, time: int) -> None:
    clock.anchor = clock.watermark = clock.previous = time
    clock.jumps = 0


@step
def _note_jump(clock: Any, jumps: Array, watermark: int) -> None:
    if clock.jumps == len(jumps):
        clock.jumps = len(jumps) // 2
        for number in range(clock.jumps):
            jumps[number] = jumps[clock.jumps + number]
    jump = jumps[clock.jumps]
    jump.anchor, jump.watermark, jump.seen, jump.elapsed = (
        clock.anchor,
        watermark,
        clock.seen,
        clock.elapsed,
    )
    clock.jumps += 1


@step
def _return_from_excursion(clock: Any, jumps: Array, time: int, max_jump: int) -> None:
    """Takes back the jump over this stray's time once the strays outnumber what followed it."""
    for number in range(clock.jumps - 1, -1, -1):
        jump = jumps[number]
        followed = clock.seen - clock.strays - jump.seen
        if followed > LONG_EXCURSION:
            break
        if time < jump.watermark - TOLERANCE:
            continue
        resumes = clock.votes > 0 or time <= jump.watermark + max(max_jump, TOLERANCE)
        if followed > SHORT_EXCURSION and not resumes:
            break
        clock.votes += 1
        if clock.votes > followed:
            clock.anchor, clock.watermark, clock.elapsed = jump.anchor, jump.watermark, jump.elapsed
            clock.previous, clock.jumps, clock.ahead = time, number, 0
            if jump.watermark == EARLIEST:
                _start_at(clock, time)
        return
    clock.votes = max(clock.votes - 1, -LONG_EXCURSION)


@inlined
def _count_up_to(clock: Any, time: int, max_jump: int, confirmed: bool) -> None:
    """While it owes time the clock waits, or runs at half speed if the time is `confirmed`."""
    ahead = min(time, clock.watermark + TOLERANCE) - clock.anchor
    if ahead > 0:
        before = clock.elapsed
        clock.elapsed += min(ahead, max_jump)
        clock.anchor += ahead
        half = clock.elapsed // 2 - before // 2 if confirmed else 0
        clock.now = max(clock.now + half, clock.elapsed)


@inlined
def _on_earlier_time(clock: Any, jumps: Array, time: int, timestamp: int, max_jump: int) -> None:
    """A message from well before the watermark may show that the watermark is wrong."""
    if liveness.disproves_watermark(clock, time, timestamp):
        _start_at(clock, time)
        clock.ahead = clock.replayed_at = 0
    else:
        _return_from_excursion(clock, jumps, time, max_jump)


@inlined
def _on_current_time(clock: Any, jumps: Array, time: int, timestamp: int, max_jump: int) -> bool:
    """Move the watermark and the reading. Returns whether live traffic confirms the time."""
    reached, confirmed = min(time, clock.previous), False
    if reached > clock.watermark + TOLERANCE:
        _note_jump(clock, jumps, clock.watermark)
    if reached > clock.watermark or clock.seen == 0:
        clock.watermark = reached
        liveness.note_watermark(clock, time, timestamp)
    if clock.now > clock.elapsed and liveness.is_live(clock):
        # Time that may yet be taken back must not count even by half.
        confirmed = clock.jumps == 0 or clock.seen - jumps[clock.jumps - 1].seen > LONG_EXCURSION
    _count_up_to(clock, time, max_jump, confirmed)
    clock.previous, clock.strays, clock.votes = time, 0, 0
    return confirmed


@stage
def _advance(
    state: Array, jumps: Array, steps: Ints, times: _Times, max_jump: int, readings: Ints
) -> None:
    clock = state[0]
    for at, row in enumerate(steps):
        is_event = row >= 0
        timestamp = times.event_records[row] if is_event else times.label_records[~row]
        own = times.events[row] if is_event else times.labels[~row]
        own = _in_milliseconds(clock, own, timestamp)
        time = liveness.counted_time(clock, own, timestamp, is_event)
        if clock.seen == 0:
            _start_at(clock, time)
            _note_jump(clock, jumps, EARLIEST)
        elif time < clock.watermark - TOLERANCE:
            _on_earlier_time(clock, jumps, time, timestamp, max_jump)

        if time < clock.watermark - TOLERANCE:
            clock.strays, waited = clock.strays + 1, True
        else:
            confirmed = _on_current_time(clock, jumps, time, timestamp, max_jump)
            waited = clock.now - clock.elapsed > TOLERANCE and not confirmed
        clock.seen += 1
        if is_event:
            clock.events_clock_waited += waited
            clock.events_dated_elsewhere += time != own
        readings[at] = clock.now

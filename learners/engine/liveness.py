"""Tells real time from backfills and future dates, by the records' Kafka timestamps.

A partition is live once its events are dated about when their records were written. A message
dated elsewhere then counts at its record's timestamp. The functions take the stream clock's state.
"""

from typing import Any

from learners.compiled import inlined

MODERN = 10**12
"""September 2001. No Kafka record was written before it."""
TOLERANCE = 3_600_000
"""Times this close to each other agree."""
_EVENTS_TO_BE_LIVE = 2
_EVENTS_AFTER_REPLAY = 16
_REPLAY_PAUSE = 60_000
"""A replay can run through the present. So soon after it, a time ahead is taken for more of it."""

LIVENESS = (
    "on_time",  # Events that agreed with their records, since the watermark last led those.
    "first_on_time",  # The timestamps of the first and the latest of them.
    "last_on_time",
    "first_dated",  # The own time of the first.
    "kept_pace",  # For a minute their times ran no faster than real time, as no simulation's do.
    "replayed_at",  # The timestamp of the last record that moved the watermark elsewhere, or 0.
    "ahead",  # The watermark is ahead of the record that set it.
)


@inlined
def is_live(clock: Any) -> bool:
    needed = _EVENTS_AFTER_REPLAY if clock.replayed_at else _EVENTS_TO_BE_LIVE
    return clock.on_time >= needed  # type: ignore[no-any-return]


@inlined
def counted_time(clock: Any, time: int, timestamp: int, is_event: bool) -> int:
    """The message's own time, or its record's."""
    if timestamp < MODERN:
        return time
    if abs(time - timestamp) <= TOLERANCE:
        if is_event:
            if clock.on_time == 0:
                clock.first_on_time, clock.first_dated, clock.kept_pace = timestamp, time, 0
            passed = timestamp - clock.first_on_time
            if passed >= _REPLAY_PAUSE and time - clock.first_dated < 2 * passed:
                clock.kept_pace = 1
            clock.on_time += 1
            clock.last_on_time = timestamp
            if not clock.ahead:
                # In case that timestamp was wrong.
                clock.replayed_at = min(clock.replayed_at, timestamp)
        return time
    present = clock.last_on_time - TOLERANCE
    if not is_live(clock) or timestamp < present:
        return time
    if time < timestamp:
        # What is dated since the last live event is delayed traffic, not a backfill.
        return time if time >= present else timestamp
    # A stream that began at the present and runs on from there is a simulation.
    simulated = not clock.kept_pace and timestamp <= clock.first_on_time + TOLERANCE
    runs_on = simulated and time <= clock.previous + TOLERANCE
    return time if runs_on or timestamp < clock.replayed_at + _REPLAY_PAUSE else timestamp


@inlined
def note_watermark(clock: Any, time: int, timestamp: int) -> None:
    """This message has moved the clock's watermark."""
    clock.ahead = timestamp >= MODERN and clock.watermark > timestamp + TOLERANCE
    if clock.ahead:
        clock.on_time = 0
    if clock.ahead or (timestamp >= MODERN and time < timestamp - TOLERANCE):
        clock.replayed_at = timestamp


@inlined
def disproves_watermark(clock: Any, time: int, timestamp: int) -> bool:
    """For a message before the watermark: live traffic shows the watermark to be wrong."""
    is_present = abs(time - timestamp) <= TOLERANCE and timestamp >= clock.replayed_at - TOLERANCE
    return clock.ahead != 0 and is_present and is_live(clock)

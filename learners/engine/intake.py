"""One message at a time through the stream clock, the fingerprints and the ledger."""

import numpy as np

from learners.arrays import Array
from learners.engine import matching
from learners.engine.engine import Engine
from learners.engine.hashing import Words, siphash
from learners.engine.inputs import Label
from learners.recordings import Calls

_NAME_BYTES = 256


class Intake:
    """For events or for labels: a batch of one, whose arrays are used again and again."""

    def __init__(self, engine: Engine, *, of_events: bool) -> None:
        self._engine, self._events = engine, int(of_events)
        self._text, self._length = np.zeros(_NAME_BYTES, np.uint8), np.zeros(1, np.int64)
        self._time, self._timestamp, self._clock = np.zeros((3, 1), np.int64)
        self._prints: Words = np.zeros((1, 2), np.uint64)
        self._value, self._priced_by, self._rank = np.zeros((3, 1), np.int64)
        self._cost, self._broadcast = np.zeros(1), np.zeros(1, bool)
        self._next_record = np.zeros(2, np.int64)
        self._out = matching.blank_output(1, matching.ASSUMED_PER_STEP)
        self._token = object()

    @property
    def now(self) -> int:
        """The stream clock at the last message."""
        return self._clock.item()

    @property
    def matches(self) -> Array:
        """Of the last message, and stale ones after them."""
        return self._out.matches

    def take_event(self, name: bytes, time: int, timestamp: int) -> tuple[int, int, bool]:
        """Returns how many matches precede the event, how many there are, and whether it is new."""
        self._next_record[0], self._next_record[1] = self._engine.decision_log.next_record
        _, matches, opened, _ = self._take(name, time, timestamp)
        # Only its own early label can follow it.
        follows = matches and self._out.steps.item(matches) < 0
        return matches - follows, matches, opened > 0

    def take_label(self, name: bytes, label: Label) -> int:
        """Returns how many matches there are."""
        self._value[0], self._cost[0], self._priced_by[0] = label.value, label.cost, label.priced_by
        self._rank[0], self._broadcast[0] = label.rank, label.broadcast
        return self._take(name, label.time, label.timestamp)[1]

    def _take(self, name: bytes, time: int, timestamp: int) -> list[int]:
        if (length := len(name)) > len(self._text):
            self._text, self._token = np.zeros(2 * length, np.uint8), object()
        self._text.data[:length] = name
        self._length[0], self._time[0], self._timestamp[0] = length, time, timestamp
        ledger = self._engine.ledger
        ledger.make_room(self._events, 1 - self._events)
        ledger.recordings.run(self._token, self._run)
        return ledger.note_changes(self._out)

    def _run(self, call: Calls) -> None:
        engine, steps = self._engine, np.full(1, self._events - 1)
        times = self._time, self._timestamp
        engine.clock.advance_into(self._clock, steps, times, times, call)
        call(siphash, self._text, self._length, engine.salt, self._prints)
        label = self._time, self._value, self._cost, self._priced_by, self._rank, self._broadcast
        prints = self._prints, self._prints
        arrivals = matching.Arrivals._make((steps, self._clock, *prints, *label, self._next_record))
        engine.ledger.match_into(self._out, arrivals, engine.rules, engine.counters.counts, call)

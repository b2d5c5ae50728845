"""The stream clock that went with state format 1. Only recovery from that format runs it, since
the output on the topics came of its readings, wrong ones included."""

import numpy as np

from learners.arrays import Ints
from learners.engine.clock import StreamClock
from learners.engine.inputs import ScoredBatch
from learners.engine.liveness import TOLERANCE

_STRAYS_TO_FOLLOW = 1000


class Format1Clock(StreamClock):
    """Follows the stream into the past, and counts the way back as time."""

    def __init__(self, saved: list[int], max_jump: int) -> None:
        super().__init__(saved, max_jump)
        self._fields = list(saved)

    def advance(self, batch: ScoredBatch) -> Ints:
        now, anchor, mark, previous, seen, strays = self._fields
        # Label j is step ~j, which counts from the end.
        times = np.concatenate((batch.events.times, batch.labels.times[::-1]))[batch.steps]
        readings = []
        for time in times.tolist():
            if not seen:
                anchor = mark = previous = time
            mark = max(mark, min(time, previous))
            if (ahead := min(time, mark + TOLERANCE) - anchor) > 0:
                now, anchor = now + min(ahead, self._max_jump), anchor + ahead
            strays = strays + 1 if ahead < -self._max_jump else 0
            if strays >= min(_STRAYS_TO_FOLLOW, seen // 2 + 2):
                anchor, mark, strays = time, time, 0
            previous, seen = time, seen + 1
            readings.append(now)
        self._fields = [now, anchor, mark, previous, seen, strays]
        return np.array(readings, np.int64)

    def save(self) -> list[int]:
        return list(self._fields)

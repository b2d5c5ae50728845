"""The stream clock, on which every timer runs.

It measures how much time has passed according to the messages, not what time it is, so that no
wild timestamp can leave it stuck or racing.
"""

import numpy as np

from flows.engine.inputs import Events, Labels
from learners.arrays import Ints
from learners.compiled import compiled

ORIGIN = 10**12
"""Far from zero, so that a zeroed timestamp is always long ago."""
UNWITNESSED_JUMP = 3_600_000
"""How far the clock may run ahead of the latest time that two messages in a row have reached."""
STRAYS_TO_FOLLOW = 1000
"""After this many messages in a row from the far past, the stream is taken to be there."""

NOW, _ANCHOR, _WITNESSED, _PREVIOUS, _SEEN, _STRAYS = range(6)


class StreamClock:
    """One partition's clock. `saved` is from `save`, or empty for a new one."""

    def __init__(self, saved: list[int], max_jump: int) -> None:
        self._state = np.array(saved or [ORIGIN, 0, 0, 0, 0, 0], np.int64)
        self._max_jump = max_jump

    def advance(self, steps: Ints, events: Events, labels: Labels) -> Ints:
        """The clock's reading at each step."""
        return _advance(self._state, steps, events.times, labels.times, self._max_jump)

    def set_forward(self, reading: int) -> None:
        self._state[NOW] = max(self._state[NOW], reading)

    def save(self) -> list[int]:
        return [*map(int, self._state)]


@compiled
def _advance(clock: Ints, steps: Ints, event_times: Ints, label_times: Ints, max_jump: int) -> Ints:
    readings = np.empty(len(steps), np.int64)
    for at, step in enumerate(steps):
        time = event_times[step] if step >= 0 else label_times[~step]
        if clock[_SEEN] == 0:
            clock[_ANCHOR] = clock[_WITNESSED] = clock[_PREVIOUS] = time
        clock[_WITNESSED] = max(clock[_WITNESSED], min(time, clock[_PREVIOUS]))
        ahead = min(time, clock[_WITNESSED] + UNWITNESSED_JUMP) - clock[_ANCHOR]
        if ahead > 0:
            clock[NOW] += min(ahead, max_jump)
            clock[_ANCHOR] += ahead
        clock[_STRAYS] = clock[_STRAYS] + 1 if ahead < -max_jump else 0
        if clock[_STRAYS] >= min(STRAYS_TO_FOLLOW, clock[_SEEN] // 2 + 2):
            clock[_ANCHOR], clock[_WITNESSED], clock[_STRAYS] = time, time, 0
        clock[_PREVIOUS] = time
        clock[_SEEN] += 1
        readings[at] = clock[NOW]
    return readings

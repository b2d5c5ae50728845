"""An hourly limit on an action, whose places go to the events where it saves most.

An event's gain is what the action is expected to save over the best action without a limit. It
gets a place if one is free, and if the events with a higher gain that can be expected within an
hour would leave room for it.
"""

import math
from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Ints
from learners.compiled import inlined, step
from learners.keyed_state import COUNT

UNLIMITED = -1
MINUTES = 61
"""The minute under way and the sixty before it, which cover any hour that ends now."""
RECENT_GAINS = 256
_NEVER = -(2**60)
_SHORTEST_SAMPLE = 10
"""In minutes. Demand in the first hours is extrapolated, but not from less than this."""
_WHEN_FULL, _WHEN_EMPTY = 0.6, 2.4
"""How many better events may be expected, as multiples of the limit. It grows with the free
places, so that a wrong forecast leaves few of them unused."""
LIMITS = {
    "capacity_minute": (_NEVER, -_NEVER),
    "capacity_since": (_NEVER, -_NEVER),
    "capacity_requests": COUNT,
}


class Capacity(NamedTuple):
    """The hourly limit of each action, and by slot the use of it and the demand for it."""

    limits: Ints
    used: Array
    """[slot, action, minute of a ring]."""
    minute: Ints
    """The latest."""
    demand: Array
    """[slot, action]: the events that asked for a place, discounted by a factor of e an hour."""
    since: Ints
    """The first minute."""
    gains: Array
    """[slot, action, place in a ring]: of the latest events that asked."""
    requests: Ints
    """[slot, action]: how many have ever asked."""


NAMES = tuple(f"capacity_{field}" for field in Capacity._fields[1:])
"""Under which the arrays are stored."""


def initial_state(actions: int) -> dict[str, Array]:
    by_minute, never = np.zeros((actions, MINUTES), np.int32), np.array(_NEVER)
    gains, requests = np.zeros((actions, RECENT_GAINS), np.float32), np.zeros(actions, np.int64)
    return dict(
        zip(NAMES, (by_minute, never, np.zeros(actions), never, gains, requests), strict=True)
    )


OFF = Capacity(np.empty(0, np.int64), *(np.array([one])[:0] for one in initial_state(0).values()))


@step
def advance(capacity: Capacity, slot: int, time: int) -> None:
    """Move on to this time, and forget the minutes that have left the hour."""
    if not len(capacity.limits):
        return
    now = max(time // 60_000, capacity.minute[slot])
    for minute in range(max(capacity.minute[slot], now - MINUTES) + 1, now + 1):
        for action in range(len(capacity.limits)):
            capacity.used[slot, action, minute % MINUTES] = 0
    for action in range(len(capacity.limits) if now > capacity.minute[slot] else 0):
        capacity.demand[slot, action] *= math.exp((capacity.minute[slot] - now) / 60)
    capacity.minute[slot] = now
    if capacity.since[slot] == _NEVER:
        capacity.since[slot] = now


@inlined
def is_limited(capacity: Capacity, action: int) -> bool:
    return bool(len(capacity.limits) > 0 and capacity.limits[action] != UNLIMITED)


@step
def refuses(capacity: Capacity, slot: int, action: int, gain: float) -> bool:
    """Whether no place is free, or those that are should be kept for events that gain more."""
    if not is_limited(capacity, action):
        return False
    limit = capacity.limits[action]
    free = limit - capacity.used[slot, action].sum()
    if free <= 0:
        return True
    sample, better = min(capacity.requests[slot, action], RECENT_GAINS), 0
    for place in range(sample):
        better += capacity.gains[slot, action, place] > np.float32(gain)
    minutes = max(capacity.minute[slot] - capacity.since[slot], _SHORTEST_SAMPLE)
    demand = capacity.demand[slot, action] / -math.expm1(-minutes / 60)
    room = _WHEN_FULL * limit + (_WHEN_EMPTY - _WHEN_FULL) * free
    return bool(demand * better > sample * room)


@step
def request(capacity: Capacity, slot: int, action: int, gain: float) -> None:
    if is_limited(capacity, action):
        capacity.gains[slot, action, capacity.requests[slot, action] % RECENT_GAINS] = gain
        capacity.requests[slot, action] += 1
        capacity.demand[slot, action] += 1.0


@step
def take(capacity: Capacity, slot: int, action: int) -> None:
    if len(capacity.limits):
        capacity.used[slot, action, capacity.minute[slot] % MINUTES] += 1

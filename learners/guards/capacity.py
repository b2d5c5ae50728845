"""How often a key took each action in the last hour, counted by the minute."""

from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Ints
from learners.compiled import inlined

UNLIMITED = -1
MINUTES = 61
"""The minute under way and the sixty before it, which cover any hour that ends now."""
_NEVER = -(2**60)
LIMITS = {"capacity_minute": (_NEVER, -_NEVER)}


class Capacity(NamedTuple):
    """The hourly limit of each action, and every key's use of it."""

    limits: Ints
    used: Array
    """[slot, action, minute of a ring]."""
    minutes: Ints


OFF = Capacity(np.empty(0, np.int64), np.empty((0, 0, 0), np.int32), np.empty(0, np.int64))


def initial_state(actions: int) -> dict[str, Array]:
    return {
        "capacity_used": np.zeros((actions, MINUTES), np.int32),
        "capacity_minute": np.array(_NEVER),
    }


@inlined
def advance(capacity: Capacity, slot: int, time: int) -> None:
    """Move a key on to this time, and forget the minutes that have left the hour."""
    _, used, minutes = capacity
    now = max(time // 60_000, minutes[slot])
    for minute in range(max(minutes[slot], now - MINUTES) + 1, now + 1):
        for action in range(used.shape[1]):
            used[slot, action, minute % MINUTES] = 0
    minutes[slot] = now


@inlined
def is_full(capacity: Capacity, slot: int, action: int) -> bool:
    if not len(capacity.limits) or capacity.limits[action] == UNLIMITED:
        return False
    total = 0
    for minute in range(MINUTES):
        total += capacity.used[slot, action, minute]
    return bool(total >= capacity.limits[action])


@inlined
def take(capacity: Capacity, slot: int, action: int) -> None:
    capacity.used[slot, action, capacity.minutes[slot] % MINUTES] += 1

"""How often a key took each action in the last hour, counted by the minute."""

import numpy as np

from learners.arrays import Array, Ints
from learners.compiled import inlined

UNLIMITED = -1
MINUTES = 61
"""The minute under way and the sixty before it, which cover any hour that ends now."""
_NEVER = -(2**60)
LIMITS = {"capacity_minute": (_NEVER, -_NEVER)}


def initial_state(actions: int) -> dict[str, Array]:
    return {
        "capacity_used": np.zeros((actions, MINUTES), np.int32),
        "capacity_minute": np.array(_NEVER),
    }


@inlined
def advance(used: Array, minutes: Ints, slot: int, time: int) -> None:
    now = max(time // 60_000, minutes[slot])
    for minute in range(max(minutes[slot], now - MINUTES) + 1, now + 1):
        for action in range(used.shape[1]):
            used[slot, action, minute % MINUTES] = 0
    minutes[slot] = now


@inlined
def is_full(used: Array, slot: int, action: int, limit: int) -> bool:
    if limit == UNLIMITED:
        return False
    total = 0
    for minute in range(MINUTES):
        total += used[slot, action, minute]
    return total >= limit


@inlined
def take(used: Array, minutes: Ints, slot: int, action: int) -> None:
    used[slot, action, minutes[slot] % MINUTES] += 1

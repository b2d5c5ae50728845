"""Which slot of the learners' state each key uses."""

import numpy as np

from learners.arrays import Ints

OVERFLOW = ""
"""Keys past the limit share this one's learner. No message can have an empty key."""


class Keys:
    """The keys seen so far, numbered in order of first sight."""

    def __init__(self, names: list[str], limit: int) -> None:
        self.names, self._limit = list(names), limit
        self._slots = {name: slot for slot, name in enumerate(names)}

    def slot(self, seen: str) -> int:
        return self._slots[seen if seen in self._slots else OVERFLOW]

    def slots(self, keys: list[str]) -> tuple[Ints, int]:
        """Each key's slot, new ones in order of first sight, and how many are past the limit."""
        try:
            return np.fromiter(map(self._slots.__getitem__, keys), np.int64, len(keys)), 0
        except KeyError:
            slots = np.fromiter(map(self._admit, keys), np.int64, len(keys))
            return slots, int((slots == self._slots.get(OVERFLOW, -1)).sum())

    def _admit(self, key: str) -> int:
        if key not in self._slots and len(self._slots) - (OVERFLOW in self._slots) >= self._limit:
            key = OVERFLOW
        if key not in self._slots:
            self._slots[key] = len(self.names)
            self.names.append(key)
        return self._slots[key]

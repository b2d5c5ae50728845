"""State for many keys side by side, so that one loop serves them all."""

from collections.abc import Mapping

import numpy as np

from learners.arrays import Array, Ints


class KeyedState:
    """Named arrays whose first axis is the key's slot. Growing replaces the arrays."""

    def __init__(self, initial: Mapping[str, Array]) -> None:
        self.initial = {name: np.asarray(value) for name, value in initial.items()}
        self.slots = 0
        self._capacity = 0
        self._arrays = {name: _blank(0, value) for name, value in self.initial.items()}

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def grow(self, slots: int) -> None:
        """Make room for this many keys, the new ones in the initial state."""
        if slots <= self.slots:
            return
        if slots > self._capacity:
            self._capacity = max(slots, 2 * self._capacity)
            for name, value in self.initial.items():
                larger = _blank(self._capacity, value)
                larger[: self.slots] = self._arrays[name][: self.slots]
                self._arrays[name] = larger
        for name, value in self.initial.items():
            self._arrays[name][self.slots : slots] = value
        self.slots = slots

    def export(self, slots: Ints) -> dict[str, Array]:
        """A copy of these keys' state."""
        return {name: array[slots] for name, array in self._arrays.items()}

    def restore(self, slots: Ints, exported: Mapping[str, Array]) -> None:
        self.grow(int(slots.max(initial=-1)) + 1)
        for name, array in self._arrays.items():
            array[slots] = exported[name]

    def reset(self, slot: int) -> None:
        for name, value in self.initial.items():
            self._arrays[name][slot] = value


def _blank(slots: int, value: Array) -> Array:
    return np.zeros((slots, *value.shape), value.dtype)

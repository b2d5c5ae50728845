"""State for many keys side by side, so that one loop serves them all."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from learners.arrays import Array, Ints
from learners.errors import LearnerError
from learners.recordings import Recordings

Limits = Mapping[str, tuple[ArrayLike, ArrayLike]]
"""By array, the least and the most that its values can be. Either may be given for each value."""
COUNT = (0, 2**53)
"""The limits of a count, which stays exact as a float and far from overflow as an integer."""


class KeyedState:
    """Named arrays whose first axis is the key's slot. Growing replaces the arrays."""

    def __init__(self, initial: Mapping[str, Array], limits: Limits | None = None) -> None:
        self.initial = {name: np.asarray(value) for name, value in initial.items()}
        self.limits = limits or {}
        self.slots = 0
        self.will_change: Callable[[Ints], None] = lambda slots: None
        """Tells whoever stores the state. The engine does so for the keys of each batch."""
        self.recordings = Recordings()
        """Of calls on the arrays. They are forgotten when those are replaced."""
        self._capacity = 0
        self._arrays = {name: _blank(0, value) for name, value in self.initial.items()}

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def grow(self, slots: int) -> None:
        """Make room for this many keys, the new ones in the initial state."""
        if slots <= self.slots:
            return
        if slots > self._capacity:
            self.recordings.clear()
            self._capacity = max(slots, 2 * self._capacity)
            for name, value in self.initial.items():
                larger = _blank(self._capacity, value)
                larger[: self.slots] = self._arrays[name][: self.slots]
                self._arrays[name] = larger
        for name, value in self.initial.items():
            self._arrays[name][self.slots : slots] = value
        self.slots = slots

    def take_over(self, other: "KeyedState", sources: Mapping[str, str]) -> None:
        """Its slots, and by name these of its arrays, which are not copied."""
        self.slots, self._capacity = other.slots, other._capacity
        self.recordings.clear()
        for name, value in self.initial.items():
            if name in sources:
                self._arrays[name] = other[sources[name]]
            else:
                self._arrays[name] = _blank(self._capacity, value)
                self._arrays[name][: self.slots] = value

    def check(self, slots: Ints) -> None:
        """Refuse stored keys whose values would lead a compiled loop out of its arrays."""
        for name, (least, most) in self.limits.items():
            values = self._arrays[name][slots]
            outside = ~((values >= least) & (values <= most))
            if outside.any():
                raise LearnerError(f"the stored {name!r} holds {values[outside][0]}, out of range")

    def export(self, slot: int) -> dict[str, bytes]:
        """One key's arrays, for a state that is small enough for a manifest."""
        return {name: array[slot].tobytes() for name, array in self._arrays.items()}

    def restore(self, slot: int, exported: Mapping[str, bytes]) -> None:
        """An array that is not among the exported ones stays as it is."""
        for name in self.initial.keys() & exported.keys():
            if len(exported[name]) != (like := self.initial[name]).nbytes:
                raise LearnerError(f"the stored {name!r} has another size")
            self._arrays[name][slot] = np.frombuffer(exported[name], like.dtype).reshape(like.shape)
        self.check(np.array([slot]))

    def reset(self, slot: int | Ints) -> None:
        for name, value in self.initial.items():
            self._arrays[name][slot] = value


def _blank(slots: int, value: Array) -> Array:
    return np.zeros((slots, *value.shape), value.dtype)

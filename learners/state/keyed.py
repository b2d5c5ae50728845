"""Keeps a `KeyedState` in a log. A checkpoint writes only the keys that changed."""

import msgspec
import numpy as np

from learners.arrays import Ints
from learners.errors import LearnerError
from learners.keyed_state import KeyedState
from learners.state.log import Log
from learners.state.records import Count, Fields, describe, record_type

_BLOCK_BYTES = 16 << 20


class SavedKeys(msgspec.Struct):
    """What a checkpoint holds of a `KeyedState`."""

    fields: Fields
    positions: list[Count]
    """By slot, where the key's latest record is."""


class StoredState:
    """A `KeyedState` with its place in a log. Arrays are stored and found by name."""

    def __init__(self, state: KeyedState, log: Log) -> None:
        self.state, self._log = state, log
        self.fields = describe(
            {name: np.dtype((value.dtype, value.shape)) for name, value in state.initial.items()}
        )
        self._record = record_type(self.fields)
        self._positions = np.zeros(0, np.int64)
        self._changed: set[int] = set()

    def touch(self, slots: set[int]) -> None:
        self._changed |= slots

    def reshaped(self, saved: SavedKeys) -> list[str]:
        """The arrays that were saved in another shape."""
        shapes = {name: shape for name, _, shape in saved.fields}
        return [name for name, _, shape in self.fields if shapes.get(name, shape) != shape]

    def fresh(self, saved: SavedKeys) -> list[str]:
        """The arrays that start afresh: they were not saved, or not in this shape."""
        shapes = {name: shape for name, _, shape in saved.fields}
        return [name for name, _, shape in self.fields if shapes.get(name) != shape]

    def dropped(self, saved: SavedKeys) -> list[str]:
        return [name for name, _, _ in saved.fields if name not in self.state.initial]

    def load(self, saved: SavedKeys) -> None:
        self.state.grow(len(saved.positions))
        for slots in self._blocks(np.arange(len(saved.positions))):
            self.adopt(slots, self._log, saved, slots)
        if saved.fields == self.fields:
            self._positions = np.array(saved.positions, np.int64)

    def adopt(self, slots: Ints, log: Log, saved: SavedKeys, saved_slots: Ints) -> None:
        """Read keys from this or another log into these slots."""
        positions = np.array([saved.positions[slot] for slot in saved_slots.tolist()], np.int64)
        records = log.gather(positions, record_type(saved.fields))
        for name in self.state.initial.keys() - self.fresh(saved):
            self.state[name][slots] = records[name]
        try:
            self.state.check(slots)
        except LearnerError as error:
            raise log.damage(int(positions[0]), str(error)) from None

    def save(self, live_bytes: int) -> SavedKeys:
        """`live_bytes` is what all that shares the log needs. Keys that have fallen far behind
        are written again, so that an idle one does not pin the log's start."""
        if not self.fields:
            return SavedKeys([], [])
        positions = np.full(self.state.slots, -1)
        positions[: len(self._positions)] = self._positions
        due = positions < max(0, self._log.end - 3 * live_bytes - self._log.store.slack)
        due[list(self._changed)] = True
        for slots in self._blocks(np.flatnonzero(due)):
            records = np.empty(len(slots), self._record)
            for name, _, _ in self.fields:
                records[name] = self.state[name][slots]
            positions[slots] = self._log.append(records) + np.arange(len(slots)) * records.itemsize
        self._positions, self._changed = positions, set()
        return SavedKeys(self.fields, positions.tolist())

    @property
    def live_bytes(self) -> int:
        return self.state.slots * self._record.itemsize

    def _blocks(self, slots: Ints) -> list[Ints]:
        step = max(1, _BLOCK_BYTES // max(1, self._record.itemsize))
        return [slots[start : start + step] for start in range(0, len(slots), step)]

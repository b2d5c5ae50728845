"""Keeps a `KeyedState` in a log. A checkpoint writes only the slots that changed, and of a large
row only the cells that did. The slots need not be keys."""

from collections.abc import Callable
from itertools import pairwise

import msgspec
import numpy as np

from learners.arrays import Array, Ints
from learners.errors import LearnerError
from learners.keyed_state import KeyedState
from learners.state.chain import ENTRY_BYTES, Chain, Index, SavedChain, read_index, with_room
from learners.state.log import Log
from learners.state.patches import apply_patch, make_patch
from learners.state.records import Count, Fields, describe, is_layout, record_type

_BLOCK_BYTES = 16 << 20
_LARGE_ROW_BYTES = 4096
_MOST_COPIED_BYTES = 256 << 20


class SavedKeys(msgspec.Struct, omit_defaults=True):
    """What a checkpoint holds of a `KeyedState`."""

    fields: Fields
    positions: list[Count]
    """Formats 1 and 2 have no chain, but by slot where its record is."""
    chain: SavedChain | None = None

    @property
    def slots(self) -> int:
        return self.chain.slots if self.chain else len(self.positions)

    @property
    def oldest(self) -> int | None:
        """The first position that it needs of its log."""
        return self.chain.oldest if self.chain else min(self.positions, default=None)

    def fits(self, start: int, end: int) -> bool:
        """Whether it has a layout, and a log with this extent can hold it."""
        if not is_layout(self.fields):
            return False
        size, places = record_type(self.fields).itemsize, sorted(self.positions)
        if self.chain:
            return not places and self.chain.fits(start, end, size)
        apart = all(first + size <= second for first, second in pairwise([*places, end]))
        return apart and start <= min(places, default=start)


class StoredState:
    """A `KeyedState` with its place in a log. Arrays are stored and found by name."""

    def __init__(self, state: KeyedState, log: Log) -> None:
        self.state, self._log = state, log
        state.will_change = self.touch
        self.fields = describe(
            {name: np.dtype((value.dtype, value.shape)) for name, value in state.initial.items()}
        )
        self._record = record_type(self.fields)
        self._size = self._record.itemsize
        self._chain = Chain(log)
        self._changed = np.zeros(0, bool)
        """By slot in the chain. The others are written in any case."""
        self._copies: dict[int, bytes] = {}
        """Large rows that have changed, as they were saved."""
        self._patched: dict[int, int] = {}
        """By slot, the bytes of its patches since its last whole row."""

    def touch(self, slots: set[int] | Ints) -> None:
        """Call it before these slots change: a patch has only what differs from now."""
        if len(slots) == 1 and not isinstance(slots, set):
            self.touch_one(slots.item())
        elif self._chain.slots:
            self._touch(slots)

    def touch_one(self, slot: int) -> None:
        if slot < len(self._changed) and not self._changed[slot] and slot < self._chain.slots:
            self._touch({slot})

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
        index, slots = _index(self._log, saved), np.arange(saved.slots)
        self.state.grow(saved.slots)
        self._read(slots, self._log, saved, index, slots)
        if saved.chain and saved.fields == self.fields:
            self._chain, self._changed = Chain(self._log, index), np.zeros(saved.slots, bool)
            self._patched = {
                slot: sum(size + ENTRY_BYTES for _, size in patches)
                for slot, patches in index.patches.items()
            }

    def take_over(self, other: "StoredState", rename: Callable[[str], str | None]) -> set[str]:
        """From one in the same log, which is not used again. Returns the arrays that it gave."""
        sources = {new: old for old in other.state.initial if (new := rename(old))}
        self.state.take_over(other.state, sources)
        if self.fields == other.fields and all(sources.get(n) == n for n in self.state.initial):
            self._chain, self._changed = other._chain, other._changed
            self._copies, self._patched = other._copies, other._patched
        return set(sources)

    def adopt(self, slots: Ints, log: Log, saved: SavedKeys, saved_slots: Ints) -> None:
        """Read rows from this or another log into these slots. Each call walks the whole chain."""
        self.touch(slots)
        self._read(slots, log, saved, _index(log, saved), saved_slots)

    def save(self, live_bytes: int) -> SavedKeys:
        """`live_bytes` is what all that shares the log needs. Rows that have fallen far behind
        are written again, so that an idle one does not pin the log's start."""
        if not self.fields:
            return SavedKeys([], [])
        self._write_patches()
        new = np.arange(self._chain.slots, self.state.slots)
        self._write_rows(np.concatenate([np.flatnonzero(self._changed), new]))
        self._write_rows(self._chain.overdue(live_bytes, self._size))
        self._changed = with_room(self._changed, self.state.slots)
        self._changed[:] = False
        return SavedKeys(self.fields, [], self._chain.save())

    @property
    def live_bytes(self) -> int:
        return self.state.slots * (self._size + ENTRY_BYTES) if self.fields else 0

    @property
    def oldest(self) -> int | None:
        """After `save`, the first position that it needs of its log."""
        return self._chain.oldest

    def _touch(self, slots: set[int] | Ints) -> None:
        stored = np.fromiter(slots, np.int64, len(slots)) if isinstance(slots, set) else slots
        stored = stored[stored < self._chain.slots]
        if self._size > _LARGE_ROW_BYTES:
            room = _MOST_COPIED_BYTES // self._size - len(self._copies)
            for slot in [*dict.fromkeys(stored[~self._changed[stored]].tolist())][:room]:
                self._copies[slot] = self._row(slot)
        self._changed[stored] = True

    def _row(self, slot: int) -> bytes:
        return b"".join([self.state[name][slot : slot + 1].data for name, _, _ in self.fields])

    def _write_patches(self) -> None:
        """A slot that gets one no longer counts as changed."""
        patches = {}
        for slot in sorted(self._copies):
            patch = make_patch(self._copies.pop(slot), self._row(slot))
            total = self._patched.get(slot, 0) + len(patch) + ENTRY_BYTES
            self._changed[slot] = bool(patch) and total > self._size
            if patch and total <= self._size:
                patches[slot], self._patched[slot] = patch, total
        if patches:
            sizes = np.array([*map(len, patches.values())])
            self._chain.append(np.array([*patches]), sizes, b"".join(patches.values()), True)

    def _write_rows(self, slots: Ints) -> None:
        for part in _parts(slots, self._size):
            records = np.empty(len(part), self._record)
            for name, _, _ in self.fields:
                records[name] = self.state[name][part]
            self._chain.append(part, self._size, records, patches=False)
            for slot in part.tolist() if self._patched else ():
                self._patched.pop(slot, None)

    def _read(
        self, slots: Ints, log: Log, saved: SavedKeys, index: Index, saved_slots: Ints
    ) -> None:
        record, kept = record_type(saved.fields), self.state.initial.keys() - self.fresh(saved)
        # In the log's order, neighbours share a read.
        for part in _parts(index.positions[saved_slots].argsort(kind="stable"), record.itemsize):
            sources, targets = saved_slots[part], slots[part]
            records = _records(log, index, sources, record)
            for name in kept:
                self.state[name][targets] = records[name]
            try:
                self.state.check(targets)
            except LearnerError as error:
                raise log.damage(int(index.positions[sources[0]]), str(error)) from None


def _index(log: Log, saved: SavedKeys) -> Index:
    size = record_type(saved.fields).itemsize
    if not saved.chain:
        positions = np.array(saved.positions, np.int64)
        return Index(positions, np.full(len(positions), size), positions, {}, [])
    index = read_index(log, saved.chain)
    if len(wrong := index.positions[index.sizes != size]):
        raise log.damage(int(wrong[0]), "a key's record has another size")
    return index


def _records(log: Log, index: Index, slots: Ints, record: np.dtype[np.void]) -> Array:
    records = log.gather(index.positions[slots], record)
    if not index.patches or not record.itemsize:
        return records
    rows = records.view(np.uint8).reshape(len(slots), -1).copy()
    for row, slot in zip(rows, slots.tolist(), strict=True):
        if places := index.patches.get(slot):
            patches = [log.read(*place) for place in reversed(places)]
            try:
                row[:] = np.frombuffer(apply_patch(row, *patches), np.uint8)
            except LearnerError as error:
                raise log.damage(places[0][0], str(error)) from None
    return rows.reshape(-1).view(record)


def _parts(values: Ints, size: int) -> list[Ints]:
    step = max(1, _BLOCK_BYTES // max(1, size))
    return [values[start : start + step] for start in range(0, len(values), step)]

"""A value for each of many slots, in a log: a chain of blocks that each hold some of them.

A block has the position of the one before it, a table of slots and sizes, and then their bytes.
Those are whole values, or else patches to earlier ones. A manifest names only the chain's ends.
"""

import struct
from collections import deque
from typing import NamedTuple

import msgspec
import numpy as np

from learners.arrays import Array, Ints
from learners.state.log import Log
from learners.state.records import Count

_HEADER = struct.Struct("<qI?3x")
"""The previous block, the number of entries, and whether they are patches."""
_ENTRY = np.dtype([("slot", "<u4"), ("size", "<u4")])
ENTRY_BYTES = _ENTRY.itemsize
_MOST_BLOCKS = 10_000
"""Opening reads every block's table, however little it holds."""
_REWRITTEN_BYTES = 2 << 20
"""What a checkpoint may always spend on values that have fallen behind."""


class SavedChain(msgspec.Struct):
    """What a checkpoint holds of a chain that is not empty."""

    slots: Count
    oldest: Count
    newest: Count

    def fits(self, start: int, end: int, least_size: int = 0) -> bool:
        """Whether a log with this extent can hold it."""
        needed = self.slots * (least_size + ENTRY_BYTES)
        return start <= self.oldest <= self.newest < end and 0 < needed <= end - self.oldest


class Index(NamedTuple):
    """Where a saved chain's values are."""

    positions: Ints
    """By slot, of its latest whole value."""
    sizes: Ints
    homes: Ints
    """By slot, the block that has that value."""
    patches: dict[int, list[tuple[int, int]]]
    """By slot, the positions and sizes of the patches since, the newest first."""
    blocks: list[int]
    """The oldest first."""


def read_index(log: Log, saved: SavedChain) -> Index:
    """Walks back from the newest block until every slot has a whole value."""
    if not saved.fits(log.start, log.end):
        raise log.damage(saved.newest, "it cannot hold the checkpoint's keys")
    positions, sizes, homes = (np.full(saved.slots, -1) for _ in range(3))
    index = Index(positions, sizes, homes, {}, [])
    block, limit, missing = saved.newest, log.end, saved.slots
    while missing:
        previous, are_patches, slots, starts, lengths = _read_table(log, saved, block, limit)
        wanted = homes[slots] < 0
        slots, starts, lengths = slots[wanted], starts[wanted], lengths[wanted]
        if are_patches:
            for slot, at, size in zip(
                slots.tolist(), starts.tolist(), lengths.tolist(), strict=True
            ):
                index.patches.setdefault(slot, []).append((at, size))
        else:
            positions[slots], sizes[slots], homes[slots] = starts, lengths, block
            missing -= len(slots)
        index.blocks.append(block)
        block, limit = previous, block
    index.blocks.reverse()
    return index


def _read_table(
    log: Log, saved: SavedChain, block: int, limit: int
) -> tuple[int, bool, Ints, Ints, Ints]:
    """Of a block that must end by `limit`: its header's values, its slots, and their places."""
    if not saved.oldest <= block <= limit - _HEADER.size:
        raise log.damage(limit, "a key is missing")
    previous, count, are_patches = _HEADER.unpack(log.read(block, _HEADER.size))
    first = block + _HEADER.size + count * ENTRY_BYTES
    if 0 < count <= saved.slots and first <= limit:
        table = np.frombuffer(log.read(block + _HEADER.size, count * ENTRY_BYTES), _ENTRY)
        slots, sizes = table["slot"].astype(np.int64), table["size"].astype(np.int64)
        ends = first + sizes.cumsum()
        if ends[-1] <= limit and slots[-1] < saved.slots and (slots[1:] > slots[:-1]).all():
            return previous, are_patches, slots, ends - sizes, sizes
    raise log.damage(block, "a block of keys is out of range")


class Chain:
    """Writes a chain, or goes on with the one that has this index."""

    def __init__(self, log: Log, index: Index | None = None) -> None:
        self._log, self._end_at_save = log, log.end
        self._homes = index.homes if index else np.zeros(0, np.int64)
        self._blocks = deque(index.blocks if index else ())
        self.slots = len(self._homes)
        """How many have a value."""

    @property
    def oldest(self) -> int | None:
        """After `save`, the first position that it needs."""
        return self._blocks[0] if self._blocks else None

    def append(self, slots: Ints, sizes: Ints | int, data: bytes | Array, patches: bool) -> None:
        """The slots ascend, and new ones leave no gap."""
        table = np.empty(len(slots), _ENTRY)
        table["slot"], table["size"] = slots, sizes
        previous = self._blocks[-1] if self._blocks else -1
        block = self._log.append(_HEADER.pack(previous, len(slots), patches) + table.tobytes())
        if table["size"].any():
            self._log.append(data)
        self._blocks.append(block)
        if not patches:
            self.slots = max(self.slots, int(slots[-1]) + 1)
            self._homes = with_room(self._homes, self.slots)
            self._homes[slots] = block

    def overdue(self, live_bytes: int, size: int) -> Ints:
        """The slots to write again, so that an idle one does not pin the log's start.

        `live_bytes` is what all that shares the log needs, and `size` that of a usual value. They
        take about as much as the log has just grown, which keeps up with it without a long pause.
        """
        horizon = self._log.end - 3 * live_bytes - self._log.store.slack
        if len(self._blocks) > _MOST_BLOCKS:
            horizon = max(horizon, self._blocks[-_MOST_BLOCKS])
        if not self._blocks or self._blocks[0] >= horizon:
            return np.zeros(0, np.int64)
        late = np.flatnonzero(self._homes[: self.slots] < horizon)
        allowed = max(_REWRITTEN_BYTES, self._log.end - self._end_at_save)
        if len(late) > (most := 1 + allowed // (size + ENTRY_BYTES)):
            late = np.sort(late[self._homes[late].argsort(kind="stable")[:most]])
        return late

    def save(self) -> SavedChain | None:
        self._end_at_save = self._log.end
        if not self.slots:
            return None
        oldest = int(self._homes[: self.slots].min())
        while self._blocks[0] < oldest:
            self._blocks.popleft()
        return SavedChain(self.slots, oldest, self._blocks[-1])


def with_room(values: Array, length: int) -> Array:
    """The array, or a longer one that goes on with zeros."""
    if length <= len(values):
        return values
    larger = np.zeros(max(length, 2 * len(values)), values.dtype)
    larger[: len(values)] = values
    return larger

"""A queue of ledger entries in memory, found by fingerprint, with a journal in the store."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from learners.arrays import Array, Ints
from learners.engine import matching
from learners.engine.matching import BASE, CURSORS, FORGOTTEN, NEXT, Queue
from learners.state.log import Log
from learners.state.records import Count, Fields, describe, record_type

_BLOCK = 1 << 18
"""Entries moved at a time, so that no second copy of the ledger is ever held."""
_MOST_CHANGES = 50_000
_NUMBER = np.dtype("<i8")


class SavedQueue(msgspec.Struct):
    """What a snapshot holds of a queue. The entries are in its journal."""

    cursors: dict[str, Count]
    milestones: list[tuple[Count, Count]]
    """(position, number): before that position the journal has only entries below that number."""
    fields: Fields
    """The layout of the journal's entries."""


class JournaledQueue:
    """Entries in the order of their numbers. A snapshot appends those that changed."""

    def __init__(self, journal: Log, entry: np.dtype[Any], saved: SavedQueue | None) -> None:
        self.journal = journal
        self.fields = describe({name: entry[name] for name in entry.names or ()})
        self.cursors = np.array([saved.cursors.get(name, 0) if saved else 0 for name in CURSORS])
        self.cursors[BASE] = self.cursors[FORGOTTEN]
        self.entries = read_entries(journal, saved, entry) if saved else np.zeros(0, entry)
        self._index = np.zeros(1, np.int32)
        """Built when it is first needed."""
        self._milestones = list(saved.milestones) if saved else []
        self._saved_up_to = int(self.cursors[NEXT])
        self._changed: list[Ints] = []
        self._rewrite = saved is None or saved.fields != self.fields

    def restore(self, entries: Array, cursors: Mapping[int, int]) -> None:
        """Take these entries and cursors. The next `save` writes them all."""
        self.entries, self._rewrite = entries, True
        self.cursors[list(cursors)] = list(cursors.values())

    @property
    def held(self) -> int:
        return self.cursors.item(NEXT) - self.cursors.item(BASE)  # type: ignore[no-any-return]

    @property
    def queue(self) -> Queue:
        """For the compiled loop."""
        return Queue(self.entries, self._index, self.cursors)

    def make_room(self, more: int) -> bool:
        """For so many entries. Returns whether `queue` has other arrays now."""
        if is_full := len(self._index) == 1 or self.held + more >= len(self.entries):
            self._compact(more)
        return is_full

    def touch_one(self, number: int) -> None:
        if number < self._saved_up_to:
            self.touch(np.array([number]))

    def touch(self, numbers: Ints) -> None:
        if len(numbers) and len(older := numbers[numbers < self._saved_up_to]):
            self._changed.append(older)
            # An engine in a service may go long without a snapshot.
            if len(self._changed) > _MOST_CHANGES:
                self._changed = [np.unique(np.concatenate(self._changed))]

    def blocks(self, cursor: int) -> Iterator[Array]:
        """The entries from this cursor on."""
        for start in range(self.cursors[cursor] - self.cursors[BASE], self.held, _BLOCK):
            yield self.entries[start : min(start + _BLOCK, self.held)]

    def save(self) -> SavedQueue:
        """Append the entries that are new or changed."""
        base, end, forgotten = (int(self.cursors[at]) for at in (BASE, NEXT, FORGOTTEN))
        if self._rewrite:
            # A journal has one layout, so what it holds in another is given up.
            self.journal.start, self._milestones = self.journal.end, []
            self._changed, self._saved_up_to, self._rewrite = [], forgotten, False
        numbers = np.concatenate(
            [*self._changed, np.arange(max(self._saved_up_to, forgotten), end)]
        )
        numbers, opaque = numbers[numbers >= forgotten], _opaque(self.entries)
        for start in range(0, len(numbers), _BLOCK):
            block = numbers[start : start + _BLOCK]
            rows = np.empty(len(block), _row_type(self.entries.dtype))
            rows["number"], rows["entry"] = block, opaque[block - base]
            self.journal.append(rows)
        self._changed, self._saved_up_to = [], end
        latest = self._milestones[-1][0] if self._milestones else self.journal.start
        if self.journal.end - latest >= self.journal.store.slack:
            self._milestones.append((self.journal.end, end))
        while self._milestones and self._milestones[0][1] <= forgotten:
            self.journal.start = self._milestones.pop(0)[0]
        cursors = dict(zip(CURSORS, self.cursors.tolist(), strict=True))
        return SavedQueue(cursors, list(self._milestones), self.fields)

    def _compact(self, wanted: int) -> None:
        """Drop what is forgotten, leave a quarter of headroom, and index what remains."""
        dropped = int(self.cursors[FORGOTTEN] - self.cursors[BASE])
        self.cursors[BASE] += dropped
        held, opaque = self.held, _opaque(self.entries)
        for start in range(0, held if dropped else 0, _BLOCK):
            end = min(start + _BLOCK, held)
            opaque[start:end] = opaque[start + dropped : end + dropped]
        del opaque
        capacity = held + max(held // 4, 4 * wanted, 1024)
        # In place, so that the system can remap the pages instead of copying them.
        self.entries.resize(capacity, refcheck=False)
        self._index = np.zeros(1 << (capacity * 3 // 2).bit_length(), np.int32)
        matching.fill_index(self.entries, held, self._index)


def read_entries(
    journal: Log,
    saved: SavedQueue,
    entry: np.dtype[Any],
    on_block: Callable[[Ints, Array], None] | None = None,
) -> Array:
    """The entries that are not forgotten, in this layout. A field that was not stored is zero.

    `on_block` sees each run of places with its entries as they were stored.
    """
    first, end, stored = (
        saved.cursors["forgotten"],
        saved.cursors["next"],
        record_type(saved.fields),
    )
    row = _row_type(stored)
    rows_stored, torn = divmod(journal.end - journal.start, row.itemsize)
    if torn or rows_stored < end - first:
        raise journal.damage(journal.start, "it does not have the checkpoint's entries")
    entries, size = np.zeros(end - first, entry), _BLOCK * row.itemsize
    for position in range(journal.start, journal.end, size):
        rows = np.frombuffer(journal.read(position, min(size, journal.end - position)), row)
        if not ((rows["number"] >= 0) & (rows["number"] < end)).all():
            raise journal.damage(position, "an entry's number is out of range")
        # No fingerprint is zero, but for one in 2**64. A zeroed page would pass for entry 0.
        if not rows["entry"].view(stored)["fingerprint"].all():
            raise journal.damage(position, "an entry is blank")
        rows = rows[rows["number"] >= first]
        # Of several rows for one entry, the last is the one that counts.
        numbers, last = np.unique(rows["number"][::-1], return_index=True)
        latest = rows["entry"][::-1][last].view(stored)
        _opaque(entries)[numbers - first] = _opaque(converted(latest, entry))
        if on_block:
            on_block(numbers - first, latest)
    if not entries["fingerprint"].all():
        raise journal.damage(journal.start, "an entry is missing")
    return entries


def converted(entries: Array, layout: np.dtype[Any]) -> Array:
    """Field by name. Those that the entries lack are zero."""
    if entries.dtype == layout:
        return entries
    result = np.zeros(len(entries), layout)
    for name in set(layout.names or ()) & set(entries.dtype.names or ()):
        result[name] = entries[name]
    return result


def _opaque(entries: Array) -> Array:
    """As plain bytes, NumPy copies an entry whole instead of field by field."""
    return entries.view(np.dtype((np.void, entries.itemsize)))


def _row_type(entry: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype([("number", _NUMBER), ("entry", np.void, entry.itemsize)])

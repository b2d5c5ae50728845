"""The ledger's entries: 55 bytes in memory for each decision, with a journal on disk."""

import msgspec
import numpy as np

from flows.engine import matching
from flows.engine.identity import Words
from flows.engine.inputs import Labels
from flows.engine.matching import BASE, DECISION, ENTRY, EXPIRED, FORGOTTEN, NEXT, WAITING, Rules
from flows.state.log import SEGMENT_BYTES, Log
from learners.arrays import Array, Ints

# As plain bytes, NumPy copies an entry whole instead of field by field.
_OPAQUE_ENTRY = np.dtype((np.void, ENTRY.itemsize))
_JOURNAL_ROW = np.dtype([("number", "<i8"), ("entry", _OPAQUE_ENTRY)])
_BLOCK = 1 << 18
"""Entries moved at a time, so that no second copy of the ledger is ever held."""


class SavedLedger(msgspec.Struct):
    cursors: list[int]
    milestones: list[tuple[int, int]]
    """(position, number): before that position the journal has only entries below that number."""

    @property
    def waiting(self) -> int:
        return self.cursors[WAITING]


class Ledger:
    def __init__(self, journal: Log, rules: Rules, saved: SavedLedger | None) -> None:
        self._journal, self._rules = journal, rules
        self._cursors = np.array(saved.cursors if saved else [0] * 7, np.int64)
        self._cursors[BASE] = self._cursors[FORGOTTEN]
        self._milestones = saved.milestones if saved else []
        self._saved_up_to = int(self._cursors[NEXT])
        self._changed: list[Ints] = []
        self._entries = np.zeros(self._held, ENTRY)
        self._index = np.zeros(1, np.int32)
        self._replay_journal()

    @property
    def waiting(self) -> int:
        return int(self._cursors[WAITING])

    @property
    def _held(self) -> int:
        return int(self._cursors[NEXT] - self._cursors[BASE])

    def match(
        self,
        counts: Ints,
        steps: Ints,
        clock: Ints,
        prints: tuple[Words, Words],
        labels: Labels,
        next_record: tuple[int, int],
    ) -> tuple[Ints, Array, Ints]:
        """See `matching.match`. `next_record` is a position and the size of a record."""
        if self._held + len(steps) >= len(self._entries):
            self._make_room(len(steps))
        plays, matches, opened, changed = matching.match(
            self._entries,
            self._index,
            self._cursors,
            counts,
            self._rules,
            steps,
            clock,
            *prints,
            labels.times,
            labels.values,
            labels.costs,
            *next_record,
        )
        for numbers in (matches["entry"], changed):
            if len(numbers) and len(older := numbers[numbers < self._saved_up_to]):
                self._changed.append(older)
        return plays, matches, opened

    def field(self, name: str, numbers: Ints) -> Array:
        return np.asarray(self._entries[name][numbers - self._cursors[BASE]])

    def keep_marks(self, numbers: Ints, marks: Array) -> None:
        self._entries["mark"][numbers - self._cursors[BASE]] = marks

    def oldest_position(self) -> int | None:
        """Where the first record that a label can still ask for is."""
        for start in range(self._cursors[EXPIRED] - self._cursors[BASE], self._held, 4096):
            block = self._entries[start : min(start + 4096, self._held)]
            if len(positions := block["position"][block["kind"] == DECISION]):
                return int(positions[0])
        return None

    def save(self) -> SavedLedger:
        """Append the entries that are new or changed since the last call."""
        base, end, forgotten = (int(self._cursors[at]) for at in (BASE, NEXT, FORGOTTEN))
        numbers = np.concatenate([*self._changed, np.arange(self._saved_up_to, end)])
        numbers = numbers[numbers >= forgotten]
        for start in range(0, len(numbers), _BLOCK):
            block = numbers[start : start + _BLOCK]
            rows = np.empty(len(block), _JOURNAL_ROW)
            rows["number"], rows["entry"] = block, self._entries.view(_OPAQUE_ENTRY)[block - base]
            self._journal.append(rows)
        self._changed, self._saved_up_to = [], end
        latest = self._milestones[-1][0] if self._milestones else self._journal.start
        if self._journal.end - latest >= SEGMENT_BYTES:
            self._milestones.append((self._journal.end, end))
        while self._milestones and self._milestones[0][1] <= forgotten:
            self._journal.start = self._milestones.pop(0)[0]
        return SavedLedger(self._cursors.tolist(), list(self._milestones))

    def _replay_journal(self) -> None:
        size, base = _BLOCK * _JOURNAL_ROW.itemsize, self._cursors[BASE]
        for position in range(self._journal.start, self._journal.end, size):
            data = self._journal.read(position, min(size, self._journal.end - position))
            rows = np.frombuffer(data, _JOURNAL_ROW)
            rows = rows[rows["number"] >= base]
            # Of several rows for one entry, the last is the one that counts.
            numbers, last = np.unique(rows["number"][::-1], return_index=True)
            self._entries.view(_OPAQUE_ENTRY)[numbers - base] = rows["entry"][::-1][last]

    def _make_room(self, wanted: int) -> None:
        """Drop what is forgotten, leave a quarter of headroom, and index what remains."""
        dropped = int(self._cursors[FORGOTTEN] - self._cursors[BASE])
        self._cursors[BASE] += dropped
        held, opaque = self._held, self._entries.view(_OPAQUE_ENTRY)
        for start in range(0, held if dropped else 0, _BLOCK):
            end = min(start + _BLOCK, held)
            opaque[start:end] = opaque[start + dropped : end + dropped]
        del opaque
        capacity = held + max(held // 4, 4 * wanted, 1024)
        # In place, so that the system can remap the pages instead of copying them.
        self._entries.resize(capacity, refcheck=False)
        self._index = np.zeros(1 << (capacity * 3 // 2).bit_length(), np.int32)
        matching.fill_index(self._entries, held, self._index)

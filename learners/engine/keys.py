"""Which slot of the learners' state each key uses, and which key makes way for a new one."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from learners.arrays import Bools, Ints
from learners.keyed_state import KeyedState
from learners.state.chain import SavedChain
from learners.state.keyed import SavedKeys, StoredState
from learners.state.log import Log
from learners.state.texts import StoredTexts

OVERFLOW = ""
"""Keys that find no room share this one's learner. No message can have an empty key."""
NEVER = 2**63
"""Longer than any key is idle."""

_COLUMNS = (
    "seen",  # The stream clock at the key's last event.
    "turn",  # That event's number, which orders the keys.
    "owned_from",  # Records before this position are of earlier keys in this slot.
    "reset_from",  # The records from here to `reset_to` were disowned by a reset.
    "reset_to",
)


class SavedKeyTable(msgspec.Struct):
    """What a snapshot holds of the keys."""

    names: SavedChain
    columns: SavedKeys


class Admitted(NamedTuple):
    """The slots of a batch's events."""

    slots: Ints
    pooled: int
    """How many events have OVERFLOW's."""
    dropped: dict[int, int]
    """By slot, the event that took its key's place. No other key has it until `Keys.free`."""

    def dropped_before(self, slots: Ints, events: Ints) -> Bools:
        """By slot: whether its key was dropped by one of the batch's first so many events."""
        never = len(self.slots)
        return np.array([self.dropped.get(slot, never) for slot in slots.tolist()]) < events


class Keys:
    """The keys that have a slot. Which slot that is depends on the batches, so it must not show."""

    def __init__(self, log: Log, saved: SavedKeyTable | None, now: int) -> None:
        """`now` is the stream clock."""
        limits = dict.fromkeys(_COLUMNS, (0, 2**62)) | {"seen": (0, now)}
        self._columns = KeyedState(dict.fromkeys(_COLUMNS, np.zeros((), np.int64)), limits)
        self._stored = StoredState(self._columns, log)
        self._names = StoredTexts(log, saved.names if saved else None)
        if saved:
            self._stored.load(saved.columns)
        self._recent = OrderedDict[str, int]()
        """Without OVERFLOW. The key that has gone longest without an event comes first."""
        self._overflow: int | None = None
        self._turns = 0
        self._free: list[int] = []
        self._held: list[int] = []
        """Slots without a key whose `reset_to` may still be needed."""
        self._arrange()
        if len(self) + len(self._free) + len(self._held) != self.slots:
            raise log.damage(log.start, "it has a key twice")

    def __len__(self) -> int:
        return len(self._recent) + (self._overflow is not None)

    def __contains__(self, key: object) -> bool:
        return key in self._recent or (key == OVERFLOW and self._overflow is not None)

    @property
    def slots(self) -> int:
        """How many there are, with or without a key."""
        return len(self._names.texts)

    @property
    def names(self) -> list[str]:
        return [name for name in self._names.texts if name is not None]

    def items(self) -> Iterator[tuple[str, int]]:
        """Each key with its slot."""
        return ((name, slot) for slot, name in enumerate(self._names.texts) if name is not None)

    def find(self, key: str) -> int | None:
        """The key's slot, or else OVERFLOW's."""
        return self._recent.get(key, self._overflow)

    def slot(self, key: str) -> int:
        if (slot := self.find(key)) is None:
            raise KeyError(key)
        return slot

    def last_events(self, slots: Ints) -> tuple[Ints, Ints]:
        """The stream clock at each key's last event, and numbers that order those events."""
        return self._columns["seen"][slots], self._columns["turn"][slots]

    def add(self, names: list[str], seen: Ints, turns: Ints) -> Ints:
        """Take keys from another state, with their `last_events`. Returns their slots."""
        found = (self.slot(name) if name in self else self._name(name) for name in names)
        slots = np.fromiter(found, np.int64, len(names))
        order = np.lexsort((turns, seen))
        self._note_events(slots[order], seen[order])
        self._arrange()
        return slots

    def admit(self, keys: list[str], now: Ints, limit: int, min_idle: int) -> Admitted:
        """Give these events' keys slots. At the limit, a new key replaces the one that has gone
        longest without an event, if that has been `min_idle` or more; or else it is pooled."""
        recent = self._recent
        try:
            admitted = Admitted(np.fromiter(map(recent.__getitem__, keys), np.int64), 0, {})
            deque(map(recent.move_to_end, keys), 0)
        except KeyError:
            admitted = self._admit_new(keys, now.tolist(), limit, min_idle)
        self._note_events(admitted.slots, now)
        return admitted

    def admit_known(self, key: str, now: int) -> int | None:
        """`admit` for one event, if its key has a slot."""
        if (slot := self._recent.get(key)) is not None:
            self._recent.move_to_end(key)
            self._stored.touch_one(slot)
            self._columns["seen"][slot], self._columns["turn"][slot] = now, self._turns
            self._turns += 1
        return slot

    def free(self, slots: Ints, position: int) -> None:
        """Hand on the slots of dropped keys, all of whose records are before this position."""
        self._stored.touch(slots)
        self._columns["owned_from"][slots] = position
        self._shelve(slots)

    def note_reset(self, slot: int | Ints, position: int) -> None:
        """The key's records before this position are to teach nothing."""
        self._stored.touch(np.atleast_1d(slot))
        self._columns["reset_from"][slot] = self._columns["owned_from"][slot]
        self._columns["reset_to"][slot] = position

    def forget_resets(self, before: int) -> None:
        """No label can ask for the records before this position."""
        held, self._held = np.array(self._held, np.int64), []
        over = held[self._columns["reset_to"][held] <= before]
        self._stored.touch(over)
        self._columns["reset_to"][over] = 0
        self._shelve(held)

    def first_record(self, slot: int) -> int:
        """The position from which the slot's records count for its key."""
        return int(
            max(self._columns["owned_from"].item(slot), self._columns["reset_to"].item(slot))
        )

    def disowned(self, slots: Ints, positions: Ints) -> tuple[Bools, Bools]:
        """By record: whether its key was reset after it, and whether that key's slot was freed."""
        columns = self._columns
        reset = positions < columns["reset_to"][slots]
        reset &= positions >= columns["reset_from"][slots]
        return reset, positions < columns["owned_from"][slots]

    @property
    def live_bytes(self) -> int:
        return self._names.live_bytes + self._stored.live_bytes

    def save(self, live_bytes: int) -> SavedKeyTable | None:
        """`live_bytes` is what all that shares the log needs."""
        names, columns = self._names.save(live_bytes), self._stored.save(live_bytes)
        return SavedKeyTable(names, columns) if names else None

    def _admit_new(self, keys: list[str], times: list[int], limit: int, min_idle: int) -> Admitted:
        recent, seen = self._recent, self._columns["seen"]
        slots: list[int] = []
        dropped: dict[int, int] = {}
        in_batch: dict[int, int] = {}
        pooled = 0
        for key, now in zip(keys, times, strict=True):
            if (slot := recent.get(key)) is not None:
                recent.move_to_end(key)
            elif len(recent) < limit:
                slot = self._name(key)
            else:
                oldest = next(iter(recent.values()))
                if now - (in_batch.get(oldest) or seen.item(oldest)) >= min_idle:
                    recent.popitem(last=False)
                    self._names.put(oldest, None)
                    dropped[oldest] = len(slots)
                    slot = self._name(key)
                else:
                    pooled += 1
                    slot = self._name(OVERFLOW) if self._overflow is None else self._overflow
            in_batch[slot] = now
            slots.append(slot)
        return Admitted(np.array(slots, np.int64), pooled, dropped)

    def _name(self, key: str) -> int:
        slot = self._free.pop() if self._free else len(self._names.texts)
        self._names.put(slot, key)
        if key == OVERFLOW:
            self._overflow = slot
        else:
            self._recent[key] = slot
        return slot

    def _note_events(self, slots: Ints, now: Ints) -> None:
        self._columns.grow(self.slots)
        self._stored.touch(slots)
        first, self._turns = self._turns, self._turns + len(slots)
        # Both only rise, so of a key's several events the last counts.
        np.maximum.at(self._columns["seen"], slots, now)
        np.maximum.at(self._columns["turn"], slots, np.arange(first, self._turns))

    def _shelve(self, slots: Ints) -> None:
        """A slot has room for one reset, so it gets no new key while labels may need the last."""
        was_reset = self._columns["reset_to"][slots] > 0
        self._free += slots[~was_reset].tolist()
        self._held += slots[was_reset].tolist()

    def _arrange(self) -> None:
        """Work out from the names and the columns all that is not stored."""
        names, turns = self._names.texts, self._columns["turn"][: self.slots]
        self._turns = int(turns.max(initial=-1)) + 1
        self._overflow = names.index(OVERFLOW) if OVERFLOW in names else None
        self._recent.clear()
        self._free, self._held, unnamed = [], [], []
        for slot in turns.argsort(kind="stable").tolist():
            if name := names[slot]:
                self._recent[name] = slot
            elif name is None:
                unnamed.append(slot)
        self._shelve(np.array(unnamed, np.int64))

"""Keeps a text, or none, for each of many slots in a log. A checkpoint writes what changed."""

import numpy as np

from learners.arrays import Ints
from learners.state.chain import ENTRY_BYTES, Chain, Index, SavedChain, read_index
from learners.state.log import Log

_NONE = b"\xff"
"""No UTF-8."""
_AT_A_TIME = 1 << 16
_READ_BYTES = 4096


class StoredTexts:
    """`texts` is by slot, and changes only through `put`."""

    def __init__(self, log: Log, saved: SavedChain | None = None) -> None:
        index = read_index(log, saved) if saved else None
        self.texts = _read(log, index) if index else []
        self._chain = Chain(log, index)
        self._changed: set[int] = set()
        self._bytes = int(index.sizes.sum()) if index else 0

    def put(self, slot: int, text: str | None) -> None:
        """In a slot that it has, or in the next."""
        self._bytes += len(_encoded(text))
        if slot == len(self.texts):
            self.texts.append(text)
            return
        self._bytes -= len(_encoded(self.texts[slot]))
        self.texts[slot] = text
        if slot < self._chain.slots:
            self._changed.add(slot)

    @property
    def live_bytes(self) -> int:
        return self._bytes + len(self.texts) * ENTRY_BYTES

    def save(self, live_bytes: int) -> SavedChain | None:
        """`live_bytes` is what all that shares the log needs."""
        changed = np.sort(np.fromiter(self._changed, np.int64, len(self._changed)))
        self._write(np.concatenate([changed, np.arange(self._chain.slots, len(self.texts))]))
        self._write(self._chain.overdue(live_bytes, self._bytes // max(1, len(self.texts))))
        self._changed = set()
        return self._chain.save()

    def _write(self, slots: Ints) -> None:
        for start in range(0, len(slots), _AT_A_TIME):
            part = slots[start : start + _AT_A_TIME]
            values = [_encoded(self.texts[slot]) for slot in part.tolist()]
            sizes = np.fromiter(map(len, values), np.int64, len(values))
            self._chain.append(part, sizes, b"".join(values), patches=False)


def _encoded(text: str | None) -> bytes:
    return _NONE if text is None else text.encode()


def _read(log: Log, index: Index) -> list[str | None]:
    texts: list[str | None] = [None] * len(index.positions)
    order, start, data = index.positions.argsort(kind="stable"), 0, b""
    for first in range(0, len(order), _AT_A_TIME):
        slots = order[first : first + _AT_A_TIME]
        places = index.positions[slots].tolist(), index.sizes[slots].tolist()
        for slot, at, size in zip(slots.tolist(), *places, strict=True):
            if at + size > start + len(data):
                start, data = at, log.read(at, min(max(size, _READ_BYTES), log.end - at))
            value = data[at - start : at - start + size]
            try:
                texts[slot] = None if value == _NONE else value.decode()
            except UnicodeDecodeError:
                raise log.damage(at, "a key cannot be read") from None
    return texts

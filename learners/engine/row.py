"""A table of one decision, which becomes a record and comes back from one in a single step."""

import numpy as np

from learners.arrays import Array
from learners.engine.decision_log import Table
from learners.engine.record_limits import RecordLimits


class Row:
    """Its columns share one buffer. `blank` shows them, and `record` is their stored layout."""

    def __init__(self, blank: Table, record: np.dtype[np.void], limits: RecordLimits) -> None:
        # By type, the widest first, so that all are aligned and each type is one array.
        names = sorted(blank, key=lambda name: (-blank[name].itemsize, blank[name].dtype.str))
        ends = np.cumsum([blank[name].nbytes for name in names]).tolist()
        spans = dict(zip(names, map(slice, [0, *ends], ends), strict=False))
        self.buffer = np.zeros(ends[-1], np.uint8)
        self.table: Table = {
            name: self.buffer[spans[name]].view(one.dtype).reshape(one.shape)
            for name, one in blank.items()
        }
        # Numbers are little-endian, so a narrower one is the first bytes of a wider.
        places, stored = np.arange(len(self.buffer)), []
        for name in record.names or ():
            cells = places[spans[name]].reshape(-1, blank[name].itemsize)
            stored.append(cells[:, : record[name].base.itemsize].ravel())
        self._stored = np.concatenate(stored)
        self._loaded = np.full(len(self.buffer), record.itemsize)
        self._loaded[self._stored] = np.arange(record.itemsize)

        self._groups: list[Array] = []
        for kind in dict.fromkeys(blank[name].dtype for name in names):
            own = [spans[name] for name in names if blank[name].dtype == kind]
            self._groups.append(self.buffer[own[0].start : own[-1].stop].view(kind))
        ranges = [limits.of(name, blank[name].size) for name in names]
        least, most = np.concatenate(ranges, axis=1)
        ordered = np.stack([least, least, most])
        self._lower, self._values, self._upper = ordered[:-1], ordered[1], ordered[1:]

    def record(self) -> bytes:
        return self.buffer.take(self._stored).tobytes()

    def load(self, record: bytes) -> None:
        """A negative number that was stored narrower comes back out of range."""
        np.frombuffer(record + b"\0", np.uint8).take(self._loaded, None, self.buffer, "clip")

    def is_in_range(self) -> bool:
        """The upper limits of `slot` and `time` are for the caller to check."""
        np.concatenate(self._groups, out=self._values)
        return 0 not in (self._lower <= self._upper).tobytes()

"""Where an engine keeps features: beside each waiting decision, and then with its label."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np
from crc32c import crc32c

from learners.arrays import Array, Bools, Ints, Reals
from learners.features import FeatureSet
from learners.retraining.packing import pack, packed_sizes
from learners.state.log import Log
from learners.state.records import Count

LOGS = WAITING, EXAMPLES, DATA = "waiting_features", "examples", "example_data"
COLUMNS = {"features_position": "<i8", "features_size": "<i4", "feature_set": "<u4"}
"""Of a decision's record. The size is zero if its features are not kept."""
EXAMPLE = np.dtype(
    [
        ("record", "<i8"),  # Its decision's position, which a correction shares.
        ("decided", "<i8"),  # The stream clock at the decision, and at the label.
        ("labelled", "<i8"),
        ("event_time", "<i8"),
        ("label_time", "<i8"),
        ("weight", "<f8"),
        ("position", "<i8"),  # Of its key and id in the data, with its features behind them.
        ("name_size", "<i4"),
        ("features_size", "<i4"),
        ("feature_set", "<u4"),
        ("label", "<i2"),  # Negative takes the earlier one back.
        ("is_first", "?"),
    ]
)
RESET = -3
"""As a label: no earlier decision of this key counts."""
_MOST_FEATURE_SETS = 64


class Retention(NamedTuple):
    """What one partition keeps, and for how long, in milliseconds."""

    features: FeatureSet | None = None
    """None keeps nothing new."""
    max_bytes: int = 2**62
    """Half is for the waiting events, and half for the labelled."""
    max_age: int = 2**62


class SavedFeatures(msgspec.Struct):
    """What a snapshot holds of a `FeatureStore`."""

    labels: Count
    """How many labelled events it has ever kept."""
    assume_after: Count
    """After how long silence becomes a label, or zero."""
    feature_sets: dict[int, tuple[Count, Count]]
    """By checksum, the position and size of each in the data."""
    credit: float
    credited_at: Count
    trained_at: Count = 0
    """Its `labels` at the last training in its own process. A job notes that in its lineup."""


class FeatureStore:
    """Three logs. A waiting event's features live as long as its record."""

    def __init__(
        self,
        logs: Mapping[str, Log],
        saved: SavedFeatures | None,
        retention: Retention,
        window: int,
        assume_after: int,
    ) -> None:
        """`window` is how long a record can live."""
        self._waiting, self._examples, self._data = (logs[name] for name in LOGS)
        self._retention, self._window = retention, max(window, 1)
        saved = saved or SavedFeatures(0, 0, {}, retention.max_bytes / 4, 0)
        self._saved = msgspec.structs.replace(saved, assume_after=assume_after)
        self._sets = {code: self._data.read(*place) for code, place in saved.feature_sets.items()}
        self.keep(retention.features)

    @property
    def labels(self) -> int:
        return self._saved.labels

    @property
    def trained_at(self) -> int:
        return self._saved.trained_at

    @trained_at.setter
    def trained_at(self, labels: int) -> None:
        self._saved.trained_at = labels

    def keep(self, features: FeatureSet | None) -> None:
        """From now on, rows have these features."""
        if features:
            self._code = crc32c(text := msgspec.json.encode(features))
            self._sets.pop(self._code, None)
            self._sets = dict([*self._sets.items(), (self._code, text)][-_MOST_FEATURE_SETS:])

    def add_events(self, rows: Reals, wanted: Bools, now: Ints, table: Mapping[str, Array]) -> int:
        """Write the COLUMNS of the table's first rows. Returns how many found no room."""
        sizes = packed_sizes(rows) * wanted
        sizes *= (kept := self._afford(sizes, now))
        own = sizes.cumsum() - sizes + self._waiting.end, sizes, self._code
        for name, column in zip(COLUMNS, own, strict=True):
            table[name][: len(rows)] = column
        self._waiting.append(pack(rows if sizes.all() else rows[sizes > 0]))
        return int(np.count_nonzero(wanted & ~kept))

    def add_labels(self, examples: Array, names: list[bytes], positions: Ints) -> None:
        """`examples` lack only their place in the data. `positions` are of their features."""
        features = self._waiting.read_many(positions, examples["features_size"])
        self._append(examples, names, [*map(bytes.__add__, names, features)])
        self._saved.labels += int(np.count_nonzero(examples["is_first"]))

    def reset_all(self) -> None:
        self._examples.start, self._data.start = self._examples.end, self._data.end

    def reset(self, name: bytes, record: int, now: int) -> None:
        """Give up the labels of the key whose names begin so."""
        mark = np.zeros(1, EXAMPLE)
        mark["record"], mark["labelled"], mark["label"] = record, now, RESET
        self._append(mark, [name], [name])

    def release(self, waiting_from: int | None, now: int) -> None:
        """`waiting_from` is the `features_position` of the oldest live record that has one."""
        waiting, examples, data = self._waiting, self._examples, self._data
        first = waiting.end if waiting_from is None else waiting_from
        waiting.start = min(max(waiting.start, first), waiting.end)

        def is_kept(position: int) -> bool:
            one = np.frombuffer(examples.read(position, EXAMPLE.itemsize), EXAMPLE)[0]
            size = examples.end - position + data.end - int(one["position"])
            _, max_bytes, max_age = self._retention
            return size <= max_bytes // 2 and now - int(one["labelled"]) <= max_age

        places = range(examples.start, examples.end, EXAMPLE.itemsize)
        if places and not is_kept(examples.start):
            examples.start += bisect_left(places, True, key=is_kept) * EXAMPLE.itemsize
            oldest = examples.read(
                examples.start, min(EXAMPLE.itemsize, examples.end - examples.start)
            )
            data.start = int(np.frombuffer(oldest, EXAMPLE)["position"][0]) if oldest else data.end

    def save(self) -> SavedFeatures:
        places = self._saved.feature_sets
        self._saved.feature_sets = {
            code: places[code]
            if code in places and places[code][0] >= self._data.start
            else (self._data.append(text), len(text))
            for code, text in self._sets.items()
        }
        return msgspec.structs.replace(self._saved)

    def _append(self, examples: Array, names: list[bytes], data: list[bytes]) -> None:
        examples["name_size"] = [*map(len, names)]
        sizes = examples["name_size"] + examples["features_size"].astype(np.int64)
        examples["position"] = sizes.cumsum() - sizes + self._data.append(b"".join(data))
        self._examples.append(examples)

    def _afford(self, sizes: Ints, now: Ints) -> Bools:
        """A token bucket, so that what is kept lasts until its label comes, however late. Which
        events that leaves out depends on no label."""
        saved, most = self._saved, self._retention.max_bytes / 4
        kept, rate = np.ones(len(sizes), bool), most / self._window
        credit, then = saved.credit, saved.credited_at
        for row, (size, time) in enumerate(zip(sizes.tolist(), now.tolist(), strict=True)):
            credit, then = min(credit + rate * (time - then), most), time
            # Not by its own size, or large rows would lose to small ones.
            if credit > 0:
                credit -= size
            else:
                kept[row] = False
        saved.credit, saved.credited_at = credit, then
        return kept

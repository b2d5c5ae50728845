"""Reads a partition's labelled events back: each once, with its final label. It only reads."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from learners.arrays import Array, Bools, Ints, Reals
from learners.features import Conversion, FeatureSet
from learners.retraining.packing import unpack
from learners.retraining.store import DATA, EXAMPLE, EXAMPLES, RESET, SavedFeatures
from learners.state.log import Log

_BLOCK_VALUES = 1 << 22
_DELAYS_OF = 4096
"""The newest labels of each class that tell how late it comes."""


class Block(NamedTuple):
    """Labelled events whose features are still packed."""

    examples: Array
    data: list[bytes]
    """By example, its name and then its features."""
    feature_sets: Mapping[int, FeatureSet]

    @property
    def names(self) -> list[bytes]:
        sizes = self.examples["name_size"].tolist()
        return [one[:size] for one, size in zip(self.data, sizes, strict=True)]

    def features(self, wanted: FeatureSet) -> Reals:
        """As float32 if that holds them all."""
        examples = self.examples
        rows: Reals = np.zeros((len(self.data), wanted.width), np.float32)
        for code in np.unique(examples["feature_set"]).tolist():
            own, stored = np.flatnonzero(examples["feature_set"] == code), self.feature_sets[code]
            parts = zip(own.tolist(), examples["name_size"][own].tolist(), strict=True)
            packed = b"".join([self.data[at][start:] for at, start in parts])
            unpacked = unpack(packed, examples["features_size"][own], stored.width)
            rows = rows.astype(np.result_type(rows, unpacked), copy=False)
            rows[own] = Conversion(stored, wanted)(unpacked)
        return rows


class ExampleReader:
    """`final` has a row of EXAMPLE for each labelled event, in the order of the events."""

    def __init__(
        self, logs: Mapping[str, Log], saved: SavedFeatures, now: int, most_labels: int = 2**40
    ) -> None:
        """`now` is the stream clock. Only the newest `most_labels` are looked at."""
        log, self._data = logs[EXAMPLES], logs[DATA]
        start = max(log.start, log.end - most_labels * EXAMPLE.itemsize)
        labels = np.frombuffer(log.read(start, log.end - start), EXAMPLE)
        self.feature_sets = {
            code: msgspec.json.decode(self._data.read(*place), type=FeatureSet)
            for code, place in saved.feature_sets.items()
        }
        resets, labels = labels[labels["label"] == RESET], labels[labels["label"] != RESET]
        latest = labels[::-1][np.unique(labels["record"][::-1], return_index=True)[1]]
        latest = latest[
            (latest["label"] >= 0) & np.isin(latest["feature_set"], [*self.feature_sets])
        ]
        self.final: Array = latest[~self._were_reset(latest, resets)]
        wait = saved.assume_after or _waiting_time(labels[labels["is_first"]])
        self.is_mature: Bools = now - self.final["decided"] >= wait
        """Whether the slowest class has had time to come in. Newer labels are no fair sample."""

    def blocks(self, examples: Array) -> Iterator[Block]:
        width = max((one.width for one in self.feature_sets.values()), default=1)
        for start in range(0, len(examples), step := min(_BLOCK_VALUES // width + 1, 1 << 16)):
            own = examples[start : start + step]
            sizes = own["name_size"] + own["features_size"]
            yield Block(own, self._data.read_many(own["position"], sizes), self.feature_sets)

    def _were_reset(self, examples: Array, resets: Array) -> Bools:
        found = np.zeros(len(examples), bool)
        if len(resets):
            names = self._data.read_many(examples["position"], examples["name_size"])
            keys = self._data.read_many(resets["position"], resets["name_size"])
            for key, record in zip(keys, resets["record"], strict=True):
                of_key = np.fromiter((name.startswith(key) for name in names), bool, len(names))
                found |= of_key & (examples["record"] < record)
        return found


def _waiting_time(first_labels: Array) -> float:
    """Long enough for most of the slowest class, and no time at all if the classes come alike."""
    delays: Ints = first_labels["labelled"] - first_labels["decided"]
    classes = [delays[first_labels["label"] == one] for one in np.unique(first_labels["label"])]
    if not (recent := sorted((one[-_DELAYS_OF:] for one in classes), key=np.mean)):
        return 0.0
    soonest, latest = recent[0].mean(), recent[-1].mean()
    return float(min(latest + 2 * recent[-1].std(), 4 * (latest - soonest)))

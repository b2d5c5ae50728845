"""Each key's costs and mistakes beside the baseline's, and the file that lists them all."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from flows.text import counted
from learners.arrays import Array, Floats, Ints

KEYS_FILE = "keys.csv"
_COUNTS = "events", "labelled"
_COSTS = "total_cost", "total_baseline_cost"
_MISTAKES = (
    *("negatives", "false_positives", "baseline_false_positives"),
    *("positives", "true_positives", "baseline_true_positives"),
)
_UNKNOWN = "least_on_unknown", "most_on_unknown"
"""What the events whose label is unknown could have saved."""
_ROUNDING = 1e-9


@dataclass(frozen=True)
class KeyCounts:
    """How many keys gain and lose against the baseline, and how much in all."""

    gain: int
    lose: int
    even: int
    unknown: int
    """They have no label, or unknown labels could turn the sign."""
    gained: float
    lost: float

    def sentence(self, shards: int) -> str:
        parts = [counted(self.gain, "gains", "gain"), counted(self.lose, "loses", "lose")]
        parts += [counted(self.even, "breaks even", "break even")] * bool(self.even)
        parts += [f"{self.unknown:,} cannot be judged"] * bool(self.unknown)
        keys = counted(self.gain + self.lose + self.even + self.unknown, "key")
        keys += ", with each shard counted as one" * (shards > 1)
        return f"Of {keys}, {', '.join(parts[:-1])} and {parts[-1]}."


class KeyTally:
    """Totals by key, as an array for each measure. A key's slot is its place in those."""

    def __init__(self) -> None:
        self._slots: dict[str, int] = {}
        self._sums = {name: np.zeros(0) for name in (*_COUNTS, *_COSTS, *_MISTAKES, *_UNKNOWN)}

    def __len__(self) -> int:
        return len(self._slots)

    def __getitem__(self, measure: str) -> Floats:
        return self._sums[measure][: len(self)]

    @property
    def names(self) -> list[str]:
        return list(self._slots)

    def slots(self, keys: pa.Array) -> Ints:
        """A new key gets the next."""
        encoded, known = keys.dictionary_encode(), self._slots
        slots = np.array(
            [known.setdefault(key, len(known)) for key in encoded.dictionary.to_pylist()]
        )
        if len(self._sums["events"]) < len(self):
            self._sums = {name: np.pad(own, (0, len(self))) for name, own in self._sums.items()}
        return np.asarray(slots[np.asarray(encoded.indices)])

    def add(self, slots: Ints, **measures: Array | int) -> None:
        for name, values in measures.items():
            np.add.at(self._sums[name], slots, np.asarray(values, np.float64))

    def saved(self, *, censored: bool) -> Floats:
        """On a censored history, the end of each key's range that is nearer to zero.

        NaN where not even the sign is known.
        """
        ours, theirs = (self[name] for name in _COSTS)
        saved = np.where(abs(theirs - ours) > _ROUNDING * abs(theirs), theirs - ours, 0)
        low, high = (saved + censored * self[name] for name in _UNKNOWN)
        nearer = np.select([low > 0, high < 0, low == high], [low, high, 0], np.nan)
        return np.where(self["labelled"] > 0, nearer, np.nan)

    def counts(self, *, censored: bool) -> KeyCounts:
        saved = self.saved(censored=censored)
        kinds = saved > 0, saved < 0, saved == 0, np.isnan(saved)
        gain, lose, even, unknown = (int(kind.sum()) for kind in kinds)
        gained, lost = (float(abs(saved[kind]).sum()) for kind in kinds[:2])
        return KeyCounts(gain, lose, even, unknown, gained, lost)

    def write(self, path: Path, *, censored: bool, with_mistakes: bool) -> None:
        """For spreadsheets, with the largest loss first."""
        keys = pa.array(self.names, pa.string())
        # A spreadsheet would run "=1+1", and drop the zeros of "007".
        columns = {"key": pc.replace_substring_regex(keys, r"^(\PL)", r"'\1")}
        columns["saved"] = pa.array(self.saved(censored=censored), from_pandas=True)
        for name in (*_COUNTS, *_COSTS, *_MISTAKES * with_mistakes):
            columns[name] = self[name].astype(np.float64 if name in _COSTS else np.int64)
        with path.open("wb") as file:
            # Without the mark, Excel does not read UTF-8.
            file.write("".encode("utf-8-sig"))
            csv.write_csv(pa.table(columns).sort_by("saved"), file)

"""Sets of one feature's values, as the bits of an integer, and those sets in words.

A model's splits cut a feature's values into a few bins. Any path through a tree then allows a set
of bins, and merging two bounds is a bitwise and.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from learners.arrays import Ints
from learners.classifiers.model_file import ModelFile
from learners.classifiers.trees import (
    DEFAULT_LEFT,
    NEVER_MISSING,
    PLAIN,
    ZERO,
    ZERO_IS_MISSING,
    floor32,
)
from learners.errors import LearnerError

_LARGEST = float(np.finfo(np.float32).max)
_LARGEST_WHOLE = 2**53
_CATEGORIES_PER_TERM = 8


class Numbers:
    """The intervals between a feature's thresholds, and a last bin for a missing value."""

    def __init__(self, name: str, file: ModelFile, column: int, splits: Ints) -> None:
        self._name, self._trees = name, file.trees
        missing = set((file.trees.decision_types[splits] >> 2).tolist())
        edges = {_edge(threshold) for threshold in set(file.trees.thresholds[splits].tolist())}
        edges |= {-ZERO, ZERO} if ZERO_IS_MISSING in missing else set()
        self._edges = sorted(edges - {_LARGEST})
        self._missing = 2 << len(self._edges)
        self.all = 2 * self._missing - 1
        self._tells_missing = missing != {NEVER_MISSING}
        self._is_flag = column in file.zero_to_one and self._edges == [ZERO]

    def left_of(self, split: int) -> int:
        """The values that this split sends to its left child."""
        kind = int(self._trees.decision_types[split])
        left = (2 << bisect_left(self._edges, _edge(self._trees.thresholds[split]))) - 1
        zero = 1 << bisect_left(self._edges, 0.0)
        if kind >> 2 == NEVER_MISSING:
            return left | self._missing if left & zero else left
        default = self._missing | (zero if kind >> 2 == ZERO_IS_MISSING else 0)
        return left | default if kind & DEFAULT_LEFT else left & ~default

    def length(self, values: int) -> float:
        """How much there is to read, in terms."""
        return 1.0

    def text(self, values: int) -> list[str]:
        """Alternatives, of which one holds. Where the model knows no missing value, it is zero."""
        numbers = values & (self._missing - 1)
        if numbers == self._missing - 1:
            return [f"{self._name} is not missing"]
        runs = re.finditer("1+", f"{numbers:b}"[::-1])
        parts = [self._interval(run.start(), run.end() - 1) for run in runs]
        if values & self._missing and self._tells_missing:
            parts.append(f"{self._name} is missing")
        return parts

    def _interval(self, first: int, last: int) -> str:
        if self._is_flag:
            return f"{self._name} = {first}"
        low = self._edges[first - 1] if first else None
        high = self._edges[last] if last < len(self._edges) else None
        if (low, high) == (-ZERO, ZERO):
            return f"{self._name} = 0"
        if low is None:
            assert high is not None
            number, below = _bound(high)
            return f"{self._name} {'<=' if below else '<'} {number}"
        number, below = _bound(low)
        if high is None:
            return f"{self._name} {'>' if below else '>='} {number}"
        top, top_below = _bound(high)
        return f"{number} {'<' if below else '<='} {self._name} {'<=' if top_below else '<'} {top}"


class Categories:
    """A bin for each category that a split names, and one for any other. A missing value is among
    the others, unless a split tells them apart."""

    def __init__(self, name: str, file: ModelFile, column: int, splits: Ints) -> None:
        self._name, self._trees = name, file.trees
        self._names: Sequence[str] = file.categories.get(column, ())
        named = 0
        for split in splits.tolist():
            named |= self._members(split)
        self._other = 1 << named.bit_length()
        self._missing = 2 * self._other * any(map(self._sends_missing_left, splits.tolist()))
        self.all = named | self._other | self._missing

    def left_of(self, split: int) -> int:
        return self._members(split) | self._missing * self._sends_missing_left(split)

    def length(self, values: int) -> float:
        return 1 + (self._listed(values).bit_count() - 1) / _CATEGORIES_PER_TERM

    def text(self, values: int) -> list[str]:
        codes = (bit.start() for bit in re.finditer("1", f"{self._listed(values):b}"[::-1]))
        names = [self._names[code] if code < len(self._names) else str(code) for code in codes]
        is_rest, has_missing = values & self._other, values & self._missing
        if len(names) == 1:
            listed = f"{self._name} {'!=' if is_rest else '='} {names[0]}"
        else:
            listed = f"{self._name} {'not in' if is_rest else 'in'} {{{', '.join(names)}}}"
        if self._missing and not names:
            return [f"{self._name} is {'not missing' if is_rest else 'missing'}"]
        return [listed, f"{self._name} is missing"] if has_missing else [listed]

    def _members(self, split: int) -> int:
        number = int(self._trees.thresholds[split])
        start, end = self._trees.set_starts[number : number + 2]
        return int.from_bytes(self._trees.set_words[start:end].astype("<u4").tobytes(), "little")

    def _sends_missing_left(self, split: int) -> bool:
        kind = int(self._trees.decision_types[split])
        return kind >> 2 == PLAIN and bool(kind & DEFAULT_LEFT)

    def _listed(self, values: int) -> int:
        return (self.all & ~values if values & self._other else values) & ~self._missing


Bins = Numbers | Categories


def bins_of(name: str, file: ModelFile, column: int) -> Bins:
    splits = np.flatnonzero(file.trees.columns == column)
    categorical = file.trees.decision_types[splits] & 1
    if categorical.min() != categorical.max():
        raise LearnerError(f"{file.name} splits {name} both as a number and as a category")
    return (Categories if categorical[0] else Numbers)(name, file, column, splits)


def as_written(value: float | np.floating) -> float:
    """A float32 was probably written with the fewest digits that give it, as 0.1 is."""
    exact = float(value)
    with np.errstate(over="ignore"):
        single = np.float32(exact)
    is_whole = exact.is_integer() and abs(exact) <= _LARGEST_WHOLE
    return exact if is_whole or float(single) != exact else float(str(single))


def number_text(value: float | np.floating) -> str:
    if (number := as_written(value)) and not 1e-6 <= abs(number) <= _LARGEST_WHOLE:
        return np.format_float_scientific(number, trim="-")
    return f"{number:z,}".removesuffix(".0")


def _edge(threshold: float) -> float:
    return min(max(float(threshold), -_LARGEST), _LARGEST)


def _bound(edge: float) -> tuple[str, bool]:
    """A short number at an edge, and whether it is on the lower side."""
    if abs(edge) == ZERO:
        return "0", edge > 0
    if 2**24 <= abs(edge) <= _LARGEST_WHOLE:
        return number_text(math.floor(edge)), True
    if (short := float(f"{edge:.11g}")) == float(f"{edge:.15g}"):
        return number_text(short), short <= edge
    # Of a long number, the digits that float32 holds are enough to read.
    single = floor32(np.array([edge]))[0]
    below, above = number_text(single), number_text(np.nextafter(single, np.inf))
    return (below, True) if len(below) <= len(above) else (above, False)

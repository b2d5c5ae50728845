"""The features of a CatBoost model, and the numbered tests on them that its trees refer to."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from learners.arrays import Ints
from learners.categories import hash_of, stand_in_for
from learners.classifiers.catboost_statistics import (
    ABOVE,
    ABOVE_OR_MISSING,
    CATEGORY,
    EQUALS,
    Part,
    Statistics,
    Table,
    known_hashes,
    label_shares,
)
from learners.classifiers.model_file import Listings
from learners.classifiers.nodes import MOST_FEATURES, check_size, require, rounding_to_at_most

Count = Annotated[int, Meta(ge=0, lt=2**31)]
_Hash = Annotated[int, Meta(ge=-(2**31), lt=2**32)]
_NO_KEY = 2**64 - 1
_SMALL_NUMBERS = 10_000
_TEST = np.dtype([("column", int), ("threshold", float), ("is_set", bool), ("missing_left", bool)])


class _Feature(Struct):
    flat_feature_index: Count
    feature_id: str = ""
    borders: list[float] | None = None
    has_nans: bool = False
    nan_value_treatment: str = "AsIs"
    values: list[_Hash] = []
    """The categories that it tests one by one."""

    @property
    def missing_is_above(self) -> bool:
        return self.has_nans and self.nan_value_treatment == "AsTrue"


class _Element(Struct):
    combination_element: Literal["cat_feature_value", "float_feature", "cat_feature_exact_value"]
    cat_feature_index: Count = 0
    float_feature_index: Count = 0
    border: float = 0.0
    value: _Hash = 0


class _Statistic(Struct):
    identifier: str
    elements: Annotated[list[_Element], Meta(min_length=1)]
    ctr_type: str
    borders: list[float]
    prior_numerator: float
    prior_denomerator: float
    shift: float
    scale: float
    target_border_idx: Count


class _Named(Struct):
    value: str


class FeaturesInfo(Struct):
    """The part of the JSON that describes features."""

    float_features: list[_Feature] = []
    categorical_features: list[_Feature] = []
    ctrs: list[_Statistic] = []
    cat_features_hash: list[_Named] | None = None
    """Only if the training data was at hand when it was saved."""
    text_features: list[Any] = []
    embedding_features: list[Any] = []


class Counts(Struct):
    """One table of counts: each key is followed by its numbers."""

    hash_map: list[str | float]
    hash_stride: Annotated[int, Meta(ge=2, le=2**16)]
    counter_denominator: Count


class Features:
    """A test holds where the value is above its threshold, or is the one category of its set."""

    def __init__(self, info: FeaturesInfo, counts: dict[str, Counts], listings: Listings) -> None:
        self._info = info
        every = sorted(
            info.float_features + info.categorical_features, key=lambda one: one.flat_feature_index
        )
        self.width, names = len(every), tuple(one.feature_id for one in every)
        check_size(self.width, MOST_FEATURES, "features")
        positions = [one.flat_feature_index for one in every]
        require(every and positions == [*range(self.width)], "its features' positions have gaps")
        self.names = names if all(names) and names != tuple(map(str, positions)) else None
        by_table = defaultdict(list)
        for number, one in enumerate(info.ctrs):
            by_table[one.identifier].append(number)
        require(by_table.keys() <= counts.keys(), "a statistic has no table")
        tables = [self._table(counts[name], numbers) for name, numbers in by_table.items()]
        known, hashes = known_hashes(tables), {}
        self.categories: dict[int, tuple[str, ...]] = {}
        named = _by_hash(one.value for one in info.cat_features_hash or ())
        for feature in info.categorical_features:
            column = feature.flat_feature_index
            own = known.get(column, set()) | {*map(_signed, feature.values)}
            listed = listings.categories.get(names[column] or f"features[{column}]", ())
            values = _values(own, named, listed)
            self.categories[column], hashes[column] = tuple(values.values()), [*values]
        self.statistics = Statistics(tables, hashes) if tables else None
        self.sets: list[Ints] = []
        self.tests = self._tests(hashes, np.argsort([n for own in by_table.values() for n in own]))

    def _tests(self, hashes: dict[int, list[int]], places: Ints) -> np.ndarray[Any, Any]:
        """In CatBoost's order. `places` are those of the statistics among the derived columns."""
        tests: list[tuple[int, float, bool, bool]] = []
        for one in self._info.float_features:
            column, left = one.flat_feature_index, not one.missing_is_above
            tests += [(column, border, False, left) for border in one.borders or ()]
        for one in self._info.categorical_features:
            for value in map(_signed, one.values):
                tests.append((one.flat_feature_index, len(self.sets), True, False))
                self.sets.append(np.array([hashes[one.flat_feature_index].index(value)]))
        for statistic, place in zip(self._info.ctrs, places.tolist(), strict=True):
            tests += [(self.width + place, border, False, True) for border in statistic.borders]
        table = np.array(tests, _TEST)
        numerical = ~table["is_set"]
        table["threshold"][numerical] = rounding_to_at_most(table["threshold"][numerical])
        return table

    def _table(self, counts: Counts, numbers: list[int]) -> Table:
        statistics, stride = [self._info.ctrs[n] for n in numbers], counts.hash_stride
        require(len(counts.hash_map) % stride == 0, "a table of counts is cut short")
        texts = msgspec.convert(counts.hash_map[::stride], list[str])
        require(all(len(key) <= 20 and 0 <= int(key) <= _NO_KEY for key in texts), "a key is wrong")
        keys = np.array([*map(int, texts)], np.uint64)
        rows = np.array([counts.hash_map[n::stride] for n in range(1, stride)], float).T
        order = keys.argsort()[: np.count_nonzero(keys != _NO_KEY)]
        rows, values = np.pad(rows[order], ((0, 1), (0, 0))), []
        for one in statistics:
            # In float32 and in CatBoost's order, since the values lie very near the borders.
            with np.errstate(all="ignore"):
                share = one.ctr_type, rows, one.target_border_idx, counts.counter_denominator
                good, total = np.array(label_shares(*share), np.float32)
                ratio = (good + one.prior_numerator) / (total + one.prior_denomerator)
                values.append((ratio + one.shift) * one.scale)
        parts = sorted(map(self._part, statistics[0].elements), key=lambda p: p.kind != CATEGORY)
        return Table(tuple(parts), keys[order], np.column_stack(values))

    def _part(self, element: _Element) -> Part:
        is_number = element.combination_element == "float_feature"
        features = self._info.float_features if is_number else self._info.categorical_features
        index = element.float_feature_index if is_number else element.cat_feature_index
        require(index < len(features), "a combination has no such feature")
        column = features[index].flat_feature_index
        if is_number:
            kind = ABOVE_OR_MISSING if features[index].missing_is_above else ABOVE
            with np.errstate(over="ignore"):
                return Part(kind, column, float(np.float32(element.border)))
        if element.combination_element == "cat_feature_value":
            return Part(CATEGORY, column)
        return Part(EQUALS, column, _signed(element.value))


def _values(hashes: set[int], named: dict[int, str], listed: Sequence[str]) -> dict[int, str]:
    """By hash and in code order. Small whole numbers are their own codes, as in an array."""
    numbers = _small_numbers()
    if not listed and 2 * len(found := hashes & numbers.keys()) > len(hashes):
        listed = [*map(str, range(1 + max(int(numbers[one]) for one in found)))]
    values, named = _by_hash(listed), _by_hash(("True", "False")) | named
    values |= {one: named.get(one, stand_in_for(one)) for one in sorted(hashes - values.keys())}
    # A feature that no tree uses still takes words.
    return values or {0: stand_in_for(0)}


@cache
def _small_numbers() -> dict[int, str]:
    return _by_hash(map(str, range(_SMALL_NUMBERS)))


def _by_hash(values: Iterable[str]) -> dict[int, str]:
    return {_signed(hash_of(value)): value for value in values}


def _signed(hashed: int) -> int:
    return (hashed + 2**31) % 2**32 - 2**31

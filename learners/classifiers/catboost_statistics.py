"""CatBoost's statistics of categories (CTRs), which its trees split on in place of the categories.

A table holds counts of the training labels under the hash of a *projection*: some categories and
some yes-or-no tests. The hash is linear in its parts, so the tables also tell which categories the
model knows.
"""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numba import uint64

from learners.arrays import Array, Floats, Floats32, Ints
from learners.classifiers.nodes import LimitError, check_size, require
from learners.classifiers.trees import starts
from learners.compiled import compiled

CATEGORY, ABOVE, ABOVE_OR_MISSING, EQUALS = range(4)
_FACTOR = 0x4906BA494954CB65
_UNSEEN = 0x7FFFFFFF
"""Stands for the hash of any category that the model does not know."""
_MOST_PARTS, _MOST_GUESSES = 12, 1 << 25


class Part(NamedTuple):
    """Of a projection: a feature's category, or a test against a float32 or a category's hash."""

    kind: int
    column: int
    operand: float = 0.0


class Table(NamedTuple):
    """One projection's statistics."""

    parts: tuple[Part, ...]
    keys: Array
    """In order, as uint64."""
    values: Floats32
    """[key, statistic], with a last row for any other key."""

    @property
    def categories(self) -> tuple[int, ...]:
        return tuple(part.column for part in self.parts if part.kind == CATEGORY)


def label_shares(kind: str, counts: Floats, border: int, rows: int) -> tuple[Floats, Floats]:
    """By key, the two sides of the fraction that a statistic of this kind takes."""
    if kind in ("Counter", "FeatureFreq"):
        return counts[:, 0], np.full(len(counts), float(rows))
    if kind in ("BinarizedTargetMeanValue", "FloatTargetMeanValue"):
        return counts[:, 0], counts[:, -1]
    require(border < counts.shape[1], "a statistic has no such class")
    if kind == "Buckets":
        return counts[:, border], counts.sum(axis=1)
    if kind == "Borders":
        return counts[:, border + 1 :].sum(axis=1), counts.sum(axis=1)
    raise LimitError(f"it has statistics of the unknown type {kind[:60]!r}")


def known_hashes(tables: Sequence[Table]) -> dict[int, set[int]]:
    """By feature. CatBoost makes each projection by adding one category to an earlier one."""
    found: dict[tuple[int, ...], Ints] = {(): np.zeros((1, 0), np.int64)}
    for table in sorted(tables, key=lambda table: len(table.categories)):
        check_size(len(table.parts), _MOST_PARTS, "features in one combination")
        own = table.categories
        origins = {at: own[:at] + own[at + 1 :] for at in range(len(own))}
        sizes = {at: len(found[origin]) for at, origin in origins.items() if origin in found}
        require(sizes, "a combination has no origin")
        new = min(sizes, key=sizes.__getitem__)
        # Tables of the same categories mostly have the same combinations.
        if len(own) == len(table.parts) or own not in found:
            rows = _solved(table, new, found[origins[new]])
            found[own] = np.unique(np.vstack([rows, found.get(own, rows[:0])]), axis=0)
    hashes: dict[int, set[int]] = {}
    for columns, rows in found.items():
        for column, values in zip(columns, rows.T, strict=True):
            hashes.setdefault(column, set()).update(values.tolist())
    return hashes


def _solved(table: Table, new: int, others: Ints) -> Ints:
    """[combination, category], given the combinations of all of its categories but the `new` one.

    Take a key, less the other parts, over the new one's factor: a right guess leaves 32 bits.
    """
    count, categories = len(table.parts), len(table.categories)
    check_size(len(others) << count - categories, _MOST_GUESSES, "combinations of categories")
    inverse = pow(_FACTOR, new - count - 1, 2**64)
    factors = np.array([pow(_FACTOR, count + 1 - n) * inverse % 2**64 for n in range(count)], "u8")
    answers = np.array([*product((0, 1), repeat=count - categories)], np.uint64)
    by_category = others.astype(np.uint64) @ np.delete(factors[:categories], new)
    guesses = np.add.outer(by_category, answers @ factors[categories:]).ravel()
    # Shifted, the new category's hash is unsigned, and so adds to the guess.
    order, keys = guesses.argsort(), table.keys * np.uint64(inverse) + np.uint64(2**31)
    guesses = guesses[order]
    first = guesses.searchsorted(keys - np.minimum(keys, np.uint64(2**32 - 1)))
    sizes = guesses.searchsorted(keys, "right") - first
    check_size(sizes.sum(), _MOST_GUESSES, "combinations of categories")
    key = np.repeat(np.arange(len(keys)), sizes)
    guess = first[key] + np.arange(len(key)) - starts(sizes)[key]
    hashes = (keys[key] - guesses[guess]).astype(np.int64) - 2**31
    return np.asarray(np.insert(others[order[guess] // len(answers)], new, hashes, axis=1))


class _Flat(NamedTuple):
    """All tables, one after the other. Each of the `starts` is by table."""

    part_starts: Ints
    kinds: Ints
    features: Ints
    operands: Floats
    key_starts: Ints
    keys: Array
    value_starts: Ints
    values: Floats32
    column_starts: Ints
    hash_starts: Ints
    hashes: Ints
    """By feature and code."""


class Statistics:
    """The `Derived` columns of a CatBoost model, table by table."""

    def __init__(self, tables: Sequence[Table], hashes: Mapping[int, Sequence[int]]) -> None:
        """`hashes` are by feature and code."""
        self.sources = [
            tuple(dict.fromkeys(part.column for part in table.parts))
            for table in tables
            for _ in range(table.values.shape[1])
        ]
        kinds, features, operands = zip(*(p for table in tables for p in table.parts), strict=True)
        by_feature = [hashes.get(column, ()) for column in range(max(features) + 1)]
        self._flat = _Flat(
            starts(np.array([len(table.parts) for table in tables])),
            np.array(kinds, np.int64),
            np.array(features, np.int64),
            np.array(operands, float),
            starts(np.array([len(table.keys) for table in tables])),
            np.concatenate([table.keys for table in tables]),
            starts(np.array([table.values.size for table in tables])),
            np.concatenate([table.values.ravel() for table in tables]),
            starts(np.array([table.values.shape[1] for table in tables])),
            starts(np.array([*map(len, by_feature)])),
            np.array([one for each in by_feature for one in each], np.int64),
        )

    def __call__(self, rows: Array, columns: Ints) -> Floats32:
        with np.errstate(over="ignore"):
            return _look_up(self._flat, rows.take(columns, axis=1).astype(np.float32, "C"))


@compiled
def _look_up(flat: _Flat, rows: Floats32) -> Floats32:
    found = np.empty((len(rows), flat.column_starts[-1]), np.float32)
    for table in range(len(flat.part_starts) - 1):
        keys = flat.keys[flat.key_starts[table] : flat.key_starts[table + 1]]
        column, end = flat.column_starts[table], flat.column_starts[table + 1]
        for row in range(len(rows)):
            key = uint64(0)
            for part in range(flat.part_starts[table], flat.part_starts[table + 1]):
                kind, feature, operand = flat.kinds[part], flat.features[part], flat.operands[part]
                value, first = rows[row, feature], flat.hash_starts[feature]
                if kind in (CATEGORY, EQUALS):
                    is_known = -1 < value < flat.hash_starts[feature + 1] - first
                    hashed = flat.hashes[first + int(value)] if is_known else _UNSEEN
                    term = hashed if kind == CATEGORY else int(hashed == operand)
                else:
                    term = int(value > operand or (kind == ABOVE_OR_MISSING and np.isnan(value)))
                key = uint64(_FACTOR) * (key + uint64(_FACTOR) * uint64(term))
            place = np.searchsorted(keys, key)
            place = place if place < len(keys) and keys[place] == key else len(keys)
            first = flat.value_starts[table] + place * (end - column)
            for each in range(end - column):
                found[row, column + each] = flat.values[first + each]
    return found

"""The kernel for many rows: sets of 256 rows, a bit for each, flow down each tree together.

Each distinct test is made once per block. A split then costs two bitwise operations for all 256
rows, however long and uneven their paths are. What is left is to turn "the rows in each leaf" into
"the leaf of each row": a union of leaves for each bit of the leaf number, and a bit transposition.
"""

import numpy as np
from numba import uint64

from learners.arrays import Array, Floats32
from learners.classifiers.kernel import rowsets
from learners.classifiers.kernel.keys import category_key, numerical_key
from learners.classifiers.kernel.rowsets import LANES, ROWS, filled, load, prefetch, store
from learners.classifiers.kernel.tables import LOOK_AHEAD, Channels, Leaves, Splits, Sums
from learners.compiled import compiled, inlined

_SET_BYTES = ROWS // 8
_LINE_BYTES = 64
_STRIP = 16
"""Channels that are read together: a cache line of each row."""


@compiled
def blocks(
    channels: Channels, splits: Splits, leaves: Leaves, features: Floats32, out: Sums
) -> None:
    starts, values, outputs = leaves
    tests, targets, (raw, reported, first_tree) = splits.tests, splits.targets, out
    passing = np.empty((len(splits.bounds) + len(splits.member_starts), LANES), np.uint16)
    held = np.empty((splits.most_leaves + 4, LANES), np.uint16)
    numbers, totals = np.empty(ROWS, np.uint16), np.empty((raw.shape[1], ROWS))
    for first in range(0, len(features), ROWS):
        rows = min(ROWS, len(features) - first)
        _test_bounds(channels, splits, features[first : first + rows], passing)
        _test_category_sets(splits, passing)
        totals[:] = 0.0
        for tree in range(len(outputs)):
            start, end, own = starts[tree], starts[tree + 1], uint64(outputs[tree])
            for byte in range(start * values.itemsize, end * values.itemsize, _LINE_BYTES):
                prefetch(values, byte)
            _split_rows(tests, targets, start - tree, end - tree - 1, passing, held)
            _gather_bits(held, end - start, numbers)
            _transpose_bits(numbers)
            for row in range(rows):
                totals[own, row] += values[uint64(start + numbers[row])]
            if 0 <= tree - first_tree < reported.shape[1]:
                for row in range(rows):
                    reported[first + row, tree - first_tree] = numbers[row]
        for row in range(rows):
            for output in range(len(totals)):
                raw[first + row, output] = totals[output, row]


@inlined
def _test_bounds(channels: Channels, splits: Splits, block: Floats32, passing: Array) -> None:
    """passing[test] becomes the rows that it sends left."""
    bounds, bound_starts = splits.bounds, splits.bound_starts
    columns, nan_keys, zero_keys, zeros, numerical = channels
    keys, strip = np.empty(ROWS, np.int32), np.empty((_STRIP, ROWS), np.float32)
    for channel in range(len(columns)):
        line, first, last = channel % _STRIP, bound_starts[channel], bound_starts[channel + 1]
        if line == 0:
            _read_strip(block, columns, channel, strip)
        nan_key, zero_key, zero = nan_keys[channel], zero_keys[channel], zeros[channel]
        if channel < numerical:
            for row in range(ROWS):
                keys[row] = numerical_key(strip[line, row], nan_key, zero_key, zero)
            for test in range(first, last):
                rowsets.store_at_most(passing, test, keys, bounds[uint64(test)])
        else:
            for row in range(ROWS):
                keys[row] = category_key(strip[line, row], nan_key)
            for test in range(first, last):
                rowsets.store_equal(passing, test, keys, bounds[uint64(test)])


@inlined
def _read_strip(block: Floats32, columns: Array, first: int, strip: Floats32) -> None:
    """strip[channel - first, row] becomes the row's value, for the next few channels."""
    ahead = columns[min(first + 2 * _STRIP, len(columns)) - 1]
    for row in range(len(block)):
        prefetch(block, (row * block.shape[1] + ahead) * block.itemsize)
        # Rows take their bits in transposed order, so `_transpose_bits` puts them right.
        bit = uint64(row % LANES * LANES + row // LANES)
        for each in range(min(_STRIP, len(columns) - first)):
            strip[each, bit] = block[row, columns[uint64(first + each)]]


@inlined
def _test_category_sets(splits: Splits, passing: Array) -> None:
    """A row is in a set of categories if it passed the test for any member."""
    for number in range(len(splits.member_starts) - 1):
        rows = filled(0)
        for member in range(splits.member_starts[number], splits.member_starts[number + 1]):
            rows = rows | load(passing, splits.members[uint64(member)])
        store(passing, len(splits.bounds) + number, rows)


@inlined
def _split_rows(
    tests: Array, targets: Array, start: int, end: int, passing: Array, held: Array
) -> None:
    """held[leaf] becomes its rows. On the way down, a split's rows wait at its leftmost leaf."""
    target, second = targets[start], targets[start + 1]
    third, fourth = targets[start + 2], targets[start + 3]
    store(held, target & 0xFFFF if end > start else 0, filled(0xFFFF))
    for split in range(start, end):
        prefetch(passing, tests[uint64(split + LOOK_AHEAD)] * _SET_BYTES)
        left, right = target & 0xFFFF, target >> 16
        # Read early: a load may have to wait until all earlier stores know their addresses.
        target, second, third, fourth = second, third, fourth, targets[uint64(split + 4)]
        rows = load(held, left)
        staying = rows & load(passing, tests[uint64(split)])
        store(held, left, staying)
        store(held, right, rows ^ staying)


@inlined
def _gather_bits(held: Array, count: int, planes: Array) -> None:
    """planes[b] becomes the rows whose leaf number has bit b. Two bits a round; uses up `held`."""
    nothing = filled(0)
    for bit in range(0, LANES, 2):
        low = high = nothing
        if count > 1:
            for spare in range(3):
                store(held, count + spare, nothing)
            count = (count + 3) // 4
            for group in range(count):
                one, three = load(held, 4 * group + 1), load(held, 4 * group + 3)
                upper = load(held, 4 * group + 2) | three
                low, high = low | (one | three), high | upper
                store(held, group, load(held, 4 * group) | one | upper)
        store(planes, bit, low)
        store(planes, bit + 1, high)


@inlined
def _transpose_bits(planes: Array) -> None:
    """In each lane, transpose the 16 by 16 bits by swapping ever smaller off-diagonal blocks."""
    for stage in range(4):
        size = 8 >> stage
        mask = 0xFFFF // ((1 << size) + 1)
        for pair in range(LANES // 2):
            low = pair + (pair & -size)
            first, second = load(planes, low), load(planes, low + size)
            swap = ((first >> size) ^ second) & mask
            store(planes, low, first ^ (swap << size))
            store(planes, low + size, second ^ swap)

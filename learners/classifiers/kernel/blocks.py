"""The kernel for many rows: sets of 256 rows, a bit for each, flow down each tree together.

Each distinct test is made once per block. A split then costs two bitwise operations for all 256
rows, however long and uneven their paths are. What is left is to turn "the rows in each leaf" into
"the leaf of each row": a union of leaves for each bit of the leaf number, and a bit transposition.
"""

import numpy as np
from numba import uint64

from learners.arrays import Array, Floats, Floats32
from learners.classifiers.kernel import vectors as v
from learners.classifiers.kernel.keys import category_key, numerical_key
from learners.classifiers.kernel.tables import LOOK_AHEAD, Channels, Leaves, Partitions
from learners.classifiers.kernel.vectors import LANES, ROWS
from learners.compiled import compiled, inlined

_SET_BYTES = ROWS // 8
_LINE_BYTES = 64
_STRIP = 16
"""Channels that are read together: a cache line of each row."""


@compiled
def blocks(
    channels: Channels,
    partitions: Partitions,
    leaves: Leaves,
    features: Floats32,
    sums: Floats,
    reported: Array,
    first_reported: int,
) -> None:
    """Fill sums[row, output], and reported[row] from the tree `first_reported` on."""
    leaf_starts, values, outputs = leaves
    tests, moves = partitions.tests, partitions.moves
    passing = np.empty((len(partitions.bounds) + len(partitions.expert_starts), LANES), np.uint16)
    held = np.empty((partitions.most_leaves + 4, LANES), np.uint16)
    numbers = np.empty(ROWS, np.uint16)
    totals = np.empty((sums.shape[1], ROWS), np.float64)
    for first in range(0, len(features), ROWS):
        rows = min(ROWS, len(features) - first)
        _make_tests(channels, partitions, features[first : first + rows], passing)
        for output in range(len(totals)):
            for row in range(ROWS):
                totals[output, row] = 0.0
        for tree in range(len(outputs)):
            start, end = leaf_starts[tree], leaf_starts[tree + 1]
            for byte in range(start * values.itemsize, end * values.itemsize, _LINE_BYTES):
                v.prefetch(values, byte)
            _split_rows(tests, moves, start - tree, end - tree - 1, passing, held)
            _gather_bits(held, end - start, numbers)
            _transpose_bits(numbers)
            own = uint64(outputs[tree])
            for row in range(rows):
                totals[own, row] += values[uint64(start + numbers[row])]
            column = tree - first_reported
            if 0 <= column < reported.shape[1]:
                for row in range(rows):
                    reported[first + row, column] = numbers[row]
        for row in range(rows):
            for output in range(len(totals)):
                sums[first + row, output] = totals[output, row]


@inlined
def _make_tests(
    channels: Channels, partitions: Partitions, block: Floats32, passing: Array
) -> None:
    """passing[test] becomes the rows that it sends left."""
    bounds, bound_starts = partitions.bounds, partitions.bound_starts
    columns, nan_keys, zero_keys, numerical = channels
    keys = np.empty(ROWS, np.int32)
    strip = np.empty((_STRIP, ROWS), np.float32)
    for channel in range(len(columns)):
        line = channel % _STRIP
        if line == 0:
            ahead = columns[min(channel + 2 * _STRIP, len(columns)) - 1]
            for row in range(len(block)):
                v.prefetch(block, (row * block.shape[1] + ahead) * block.itemsize)
                # Rows take their bits in transposed order, so `_transpose_bits` puts them right.
                bit = uint64(row % LANES * LANES + row // LANES)
                for each in range(min(_STRIP, len(columns) - channel)):
                    strip[each, bit] = block[row, columns[uint64(channel + each)]]
        first, last = bound_starts[channel], bound_starts[channel + 1]
        if channel < numerical:
            nan_key, zero_key = nan_keys[channel], zero_keys[channel]
            for row in range(ROWS):
                keys[row] = numerical_key(strip[line, row], nan_key, zero_key)
            for test in range(first, last):
                v.store_at_most(passing, test, keys, bounds[uint64(test)])
        else:
            for row in range(ROWS):
                keys[row] = category_key(strip[line, row])
            for test in range(first, last):
                v.store_equal(passing, test, keys, bounds[uint64(test)])
    experts, expert_starts = partitions.experts, partitions.expert_starts
    for number in range(len(expert_starts) - 1):
        rows = v.filled(0)
        for expert in range(expert_starts[number], expert_starts[number + 1]):
            rows = v.either(rows, v.load(passing, experts[uint64(expert)]))
        v.store(passing, len(bounds) + number, rows)


@inlined
def _split_rows(
    tests: Array, moves: Array, start: int, end: int, passing: Array, held: Array
) -> None:
    """held[leaf] becomes its rows. On the way down, a split's rows wait at its leftmost leaf."""
    move, second, third, fourth = moves[start], moves[start + 1], moves[start + 2], moves[start + 3]
    v.store(held, move & 0xFFFF if end > start else 0, v.filled(0xFFFF))
    for split in range(start, end):
        v.prefetch(passing, tests[uint64(split + LOOK_AHEAD)] * _SET_BYTES)
        left, right = move & 0xFFFF, move >> 16
        # Read early: a load may have to wait until all earlier stores know their addresses.
        move, second, third, fourth = second, third, fourth, moves[uint64(split + 4)]
        rows = v.load(held, left)
        staying = v.both(rows, v.load(passing, tests[uint64(split)]))
        v.store(held, left, staying)
        v.store(held, right, v.differing(rows, staying))


@inlined
def _gather_bits(held: Array, count: int, planes: Array) -> None:
    """planes[b] becomes the rows whose leaf number has bit b. Two bits a round; uses up `held`."""
    nothing = v.filled(0)
    for bit in range(0, LANES, 2):
        low = high = nothing
        if count > 1:
            for spare in range(3):
                v.store(held, count + spare, nothing)
            count = (count + 3) // 4
            for group in range(count):
                one, three = v.load(held, 4 * group + 1), v.load(held, 4 * group + 3)
                upper = v.either(v.load(held, 4 * group + 2), three)
                low, high = v.either(low, v.either(one, three)), v.either(high, upper)
                v.store(held, group, v.either(v.either(v.load(held, 4 * group), one), upper))
        v.store(planes, bit, low)
        v.store(planes, bit + 1, high)


@inlined
def _transpose_bits(planes: Array) -> None:
    """In each lane, transpose the 16 by 16 bits by swapping ever smaller off-diagonal blocks."""
    for stage in range(4):
        size = 8 >> stage
        distance, mask = v.filled(size), v.filled(0xFFFF // ((1 << size) + 1))
        for pair in range(LANES // 2):
            low = pair + (pair & -size)
            first, second = v.load(planes, low), v.load(planes, low + size)
            swap = v.both(v.differing(v.shifted_down(first, distance), second), mask)
            v.store(planes, low, v.differing(first, v.shifted_up(swap, distance)))
            v.store(planes, low + size, v.differing(second, swap))

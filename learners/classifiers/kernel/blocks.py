"""The kernel for many rows: sets of 256 rows, a bit for each, flow down each tree together.

Each distinct test is made once per block. A split then costs two bitwise operations for all 256
rows, however long and uneven their paths are. What is left is to turn "the rows in each slot" into
"the slot of each row": a union of slots for each bit of their numbers, and a bit transposition.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from learners.arrays import Array, Floats, Floats32
from learners.classifiers.kernel.keys import keys_of
from learners.classifiers.kernel.lanes import (
    LANES,
    at_most,
    equal,
    filled,
    gather,
    load,
    narrowed,
    prefetch_far,
    store,
    where,
)
from learners.classifiers.kernel.memory import aligned_zeros
from learners.classifiers.kernel.tables import (
    LOOK_AHEAD,
    QUAD,
    Channels,
    Leaves,
    Splits,
    Tables,
    Tests,
)
from learners.compiled import stage

ROWS = 256
"""A set of rows is a vector of uint16, in which row 16 * i + j has bit i of lane j."""
_NONE, _ALL = np.uint16(0), np.uint16(0xFFFF)
_COLUMNS_AHEAD = 32
_TWICE = 0x10001
"""A bit in both halves of a lane. With one, LLVM narrows each step, which is half as slow again."""


class BlockScratch(NamedTuple):
    """What `blocks` works in."""

    offsets: Array
    """By row, where it begins."""
    keys: Array
    """By row, in one channel."""
    passing: Array
    """By test, the rows that it sends left."""
    held: Array
    """By slot of one tree, its rows."""
    found: Array
    """[tree of a quad, row]: the slot."""
    totals: Floats


def block_scratch(tables: Tables) -> BlockScratch:
    tests = len(tables.tests.bounds) + len(tables.tests.member_starts)
    return BlockScratch(
        offsets=np.zeros(ROWS, np.intp),
        keys=aligned_zeros(ROWS, np.int32),
        passing=aligned_zeros(tests * LANES, np.uint16),
        held=aligned_zeros((int(tables.leaves.trees["quads"].max()) + 1) * QUAD * LANES, np.uint16),
        found=aligned_zeros(QUAD * ROWS, np.uint16),
        totals=aligned_zeros(ROWS, float),
    )


def blocks(
    tables: Tables, scratch: BlockScratch, features: Floats32, sums: Floats, reported: Array
) -> None:
    channels, _, tests, splits, leaves = tables
    offsets, keys, passing, held, found, totals = scratch
    for part in (slice(first, first + ROWS) for first in range(0, len(features), ROWS)):
        make_tests(channels, tests, features[part], offsets, keys, passing)
        follow_splits(splits, leaves, passing, held, found, totals, sums[part], reported[part])


@stage
def make_tests(
    channels: Channels, tests: Tests, block: Floats32, offsets: Array, keys: Array, passing: Array
) -> None:
    columns, nan_keys, zero_keys, zeros, numerical = channels
    bound_starts, bounds, member_starts, members = tests
    for row in range(ROWS):
        offsets[row] = row * (row < len(block)) * block.shape[1]
    for at in range(len(columns)):
        column = columns[at]
        nan_key, zero_key, zero = filled(nan_keys[at]), filled(zero_keys[at]), filled(zeros[at])
        for bit in range((len(block) + LANES - 1) // LANES):
            prefetch_far(block, offsets[uint64(bit * LANES + at % LANES)] + column + _COLUMNS_AHEAD)
            store(keys, bit, keys_of(gather(block, column, offsets, bit), nan_key, zero_key, zero))
        for test in range(bound_starts[at], bound_starts[at + 1]):
            bound, bits = bounds[uint64(test)], filled(np.int32(0))
            if at < numerical:
                for bit in range(LANES):
                    bits = where(at_most(load(keys, bit), bound), bits | _TWICE << bit, bits)
            else:
                for bit in range(LANES):
                    bits = where(equal(load(keys, bit), bound), bits | _TWICE << bit, bits)
            store(passing, test, narrowed(bits & bits >> 16))
    # A row is in a set of categories if it passed the test for any member.
    for number in range(len(member_starts) - 1):
        rows = filled(_NONE)
        for member in range(member_starts[number], member_starts[number + 1]):
            rows = rows | load(passing, members[uint64(member)])
        store(passing, len(bounds) + number, rows)
    store(passing, len(bounds) + len(member_starts) - 1, filled(_ALL))


@stage
def follow_splits(
    splits: Splits,
    leaves: Leaves,
    passing: Array,
    held: Array,
    found: Array,
    totals: Floats,
    sums: Floats,
    reported: Array,
) -> None:
    tests, sources = splits
    trees, tree_starts, values, numbers = leaves
    rows, nothing = len(sums), filled(_NONE)
    for output in range(sums.shape[1]):
        for row in range(rows):
            totals[row] = 0.0
        for first in range(tree_starts[output], tree_starts[output + 1], QUAD):
            for each in range(QUAD):
                tree = trees[first + each]
                start, quads, planes = np.int64(tree.start), np.int64(tree.quads), each * LANES
                store(held, 0, filled(_ALL))
                for quad in range(quads):
                    prefetch_far(values, start + quad * QUAD)
                    prefetch_far(tests, start + quad * QUAD + 8 * LOOK_AHEAD)
                    prefetch_far(sources, (start >> 2) + quad + 2 * LOOK_AHEAD)
                    # Read at once: a load may wait until all earlier stores know their addresses.
                    four = sources[uint64((start >> 2) + quad)]
                    for part in range(QUAD):
                        slot, source = quad * QUAD + part, four >> 16 * part & 0xFFFF
                        prefetch_far(passing, tests[uint64(start + slot + LOOK_AHEAD)] * LANES)
                        arriving = load(held, source)
                        staying = arriving & load(passing, tests[uint64(start + slot)])
                        store(held, slot, arriving ^ staying)
                        store(held, source, staying)
                # Plane b becomes the rows whose slot has bit b. Two bits a round.
                for bit in range(0, LANES, 2):
                    low = high = nothing
                    for quad in range(quads):
                        one, three = load(held, 4 * quad + 1), load(held, 4 * quad + 3)
                        upper = load(held, 4 * quad + 2) | three
                        low, high = low | (one | three), high | upper
                        store(held, quad, load(held, 4 * quad) | one | upper)
                    for spare in range(3):
                        store(held, quads + spare, nothing)
                    quads = (quads + 3 >> 2) * (quads > 1)
                    store(found, planes + bit, low)
                    store(found, planes + bit + 1, high)
                # In each lane, transpose 16 by 16 bits by swapping ever smaller corners.
                for halvings in range(4):
                    size = 8 >> halvings
                    mask = 0xFFFF // ((1 << size) + 1)
                    for pair in range(LANES // 2):
                        plane = planes + pair + (pair & -size)
                        low, high = load(found, plane), load(found, plane + size)
                        swap = ((low >> size) ^ high) & mask
                        store(found, plane, low ^ (swap << size))
                        store(found, plane + size, high ^ swap)
                column = tree.column
                if column >= 0:
                    for row in range(rows):
                        slot = start + found[uint64(each * ROWS + row)]
                        reported[row, column] = numbers[uint64(slot)]
            a, b = trees[first].start, trees[first + 1].start
            c, d = trees[first + 2].start, trees[first + 3].start
            for row in range(rows):
                total = totals[row] + values[a + found[row]] + values[b + found[uint64(ROWS + row)]]
                total += values[c + found[uint64(2 * ROWS + row)]]
                totals[row] = total + values[d + found[uint64(3 * ROWS + row)]]
        for row in range(rows):
            sums[row, output] = totals[row]

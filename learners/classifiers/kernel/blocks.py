"""The kernel for many rows: sets of 256 rows, a bit for each, flow down each tree together.

Each distinct test is made once per block. A split then costs two bitwise operations for all 256
rows, however long and uneven their paths are. What is left is to turn "the rows in each slot" into
"the slot of each row": a union of slots for each bit of their numbers, and a bit transposition.

A set is a vector of uint16. A *wide* block has up to 512 rows in sets of uint32, the even ones in
the low halves. A split then fetches a whole cache line, which takes no longer than half of one.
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
"""In a set, row 16 * i + j has bit i of lane j."""
_WIDE = 2 * ROWS
_NONE, _ALL = np.uint16(0), np.uint16(0xFFFF)
_COLUMNS_AHEAD = _TESTS_AHEAD = 32


class BlockScratch(NamedTuple):
    """What `blocks` works in."""

    offsets: Array
    """By row, where it begins. A wide block has its even rows first."""
    keys: Array
    """In the same order, in one channel."""
    passing: Array
    """By test, the rows that it sends left."""
    held: Array
    """By slot of one tree, its rows."""
    found: Array
    """[tree of a quad, row]: the slot."""
    totals: Floats


def block_scratch(tables: Tables) -> BlockScratch:
    tests = len(tables.tests.bounds) + len(tables.tests.member_starts)
    slots = (int(tables.leaves.trees["quads"].max()) + 1) * QUAD
    return BlockScratch(
        offsets=np.zeros(_WIDE, np.intp),
        keys=aligned_zeros(_WIDE, np.int32),
        passing=aligned_zeros(tests * LANES, np.uint32),
        held=aligned_zeros(slots * LANES, np.uint32),
        found=aligned_zeros(QUAD * _WIDE, np.uint16),
        totals=aligned_zeros(_WIDE, float),
    )


def blocks(
    tables: Tables, scratch: BlockScratch, features: Floats32, sums: Floats, reported: Array
) -> None:
    channels, _, tests, splits, leaves = tables
    offsets, keys, passing, held, found, totals = scratch
    for part in (slice(first, first + _WIDE) for first in range(0, len(features), _WIDE)):
        block = features[part]
        kind = np.uint32 if len(block) > ROWS else np.uint16
        sets = passing.view(kind), held.view(kind), found.view(kind)
        make_tests(channels, tests, block, offsets, keys, passing.view(np.uint16))
        follow_splits(splits, leaves, *sets, found, totals, sums[part], reported[part])


@stage
def make_tests(
    channels: Channels, tests: Tests, block: Floats32, offsets: Array, keys: Array, passing: Array
) -> None:
    """`passing` comes as uint16 also for a wide block, which spares compiling this twice."""
    columns, nan_keys, zero_keys, zeros, numerical = channels
    bound_starts, bounds, member_starts, members = tests
    halves = 1 + (len(block) > ROWS)
    for place in range(halves * ROWS):
        row = place % ROWS * halves + place // ROWS
        offsets[place] = row * (row < len(block)) * block.shape[1]
    for at in range(len(columns)):
        column = columns[at]
        nan_key, zero_key, zero = filled(nan_keys[at]), filled(zero_keys[at]), filled(zeros[at])
        for half in range(0, halves * LANES, LANES):
            for bit in range(half, half + (len(block) - 1) // (halves * LANES) + 1):
                # Each row has its turn once in a cache line of columns.
                turn = offsets[uint64(bit * LANES + at % LANES)]
                prefetch_far(block, turn + column + _COLUMNS_AHEAD)
                values = gather(block, column, offsets, bit)
                store(keys, bit, keys_of(values, nan_key, zero_key, zero))
        for test in range(bound_starts[at], bound_starts[at + 1]):
            bound, both = bounds[uint64(test)], filled(np.int32(0))
            for half in range(0, halves * LANES, LANES):
                bits = filled(np.int32(0))
                if at < numerical:
                    for bit in range(LANES):
                        bits = where(at_most(load(keys, half + bit), bound), bits | 1 << bit, bits)
                else:
                    for bit in range(LANES):
                        bits = where(equal(load(keys, half + bit), bound), bits | 1 << bit, bits)
                both = both | bits << half
            prefetch_far(passing, (test + _TESTS_AHEAD) * halves * LANES)
            if halves == 1:
                store(passing, test, narrowed(both))
            else:
                store(passing, test, both)
    # A row is in a set of categories if it passed the test for any member.
    for half in range(halves):
        for number in range(len(member_starts) - 1):
            rows = filled(_NONE)
            for member in range(member_starts[number], member_starts[number + 1]):
                rows = rows | load(passing, members[uint64(member)] * halves + half)
            store(passing, (len(bounds) + number) * halves + half, rows)
        store(passing, (len(bounds) + len(member_starts) - 1) * halves + half, filled(_ALL))


@stage
def follow_splits(
    splits: Splits,
    leaves: Leaves,
    passing: Array,
    held: Array,
    planes: Array,
    found: Array,
    totals: Floats,
    sums: Floats,
    reported: Array,
) -> None:
    """`planes` is `found`, seen as sets."""
    tests, sources = splits
    trees, tree_starts, values, numbers = leaves
    rows, everything = len(sums), load(passing, tests[0])
    nothing = everything & 0
    for output in range(sums.shape[1]):
        for row in range(rows):
            totals[row] = 0.0
        for first in range(tree_starts[output], tree_starts[output + 1], QUAD):
            for each in range(QUAD):
                tree = trees[first + each]
                start, quads = np.int64(tree.start), np.int64(tree.quads)
                top = each * LANES * 4 // planes.itemsize
                store(held, 0, everything)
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
                    store(planes, top + bit, low)
                    store(planes, top + bit + 1, high)
                # In each lane, transpose 16 by 16 bits by swapping ever smaller corners.
                for halvings in range(4):
                    size = 8 >> halvings
                    mask = 0xFFFFFFFF // ((1 << size) + 1)
                    for pair in range(LANES // 2):
                        plane = top + pair + (pair & -size)
                        low, high = load(planes, plane), load(planes, plane + size)
                        swap = ((low >> size) ^ high) & mask
                        store(planes, plane, low ^ (swap << size))
                        store(planes, plane + size, high ^ swap)
                column = tree.column
                if column >= 0:
                    for row in range(rows):
                        slot = start + found[uint64(each * _WIDE + row)]
                        reported[row, column] = numbers[uint64(slot)]
            a, b = trees[first].start, trees[first + 1].start
            c, d = trees[first + 2].start, trees[first + 3].start
            for row in range(rows):
                total = (
                    totals[row] + values[a + found[row]] + values[b + found[uint64(_WIDE + row)]]
                )
                total += values[c + found[uint64(2 * _WIDE + row)]]
                totals[row] = total + values[d + found[uint64(3 * _WIDE + row)]]
        for row in range(rows):
            sums[row, output] = totals[row]

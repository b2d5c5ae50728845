"""Our shorter way through numba gives what Python gives."""

import gc

import numpy as np
import pytest
from numba.core.errors import TypingError

from learners.compiled import compiled, inlined, scalar_stage, stage, step


@step
def scaled(value, by):
    return value * by


@inlined
def row_of(table, row):
    if row < 0:
        return table[0]
    return table[row]


def shuffle(table, places, flags):
    """Items by constant, negative and unsigned indices, and variables that only some paths set."""
    total = earlier = 0
    for at in range(table.shape[0]):
        total += earlier
        if flags[at]:
            found = table[places[at], -1]
        earlier = scaled(by=at, value=3)
        if flags[at]:
            table[at, 0] = found * 2.5 + row_of(table, at - 1)[1] ** 2
        flags[at] = max(at, 2) % 2
    table[-1, 1] = total // 2
    return total


@pytest.mark.parametrize(
    ("compiler", "arrange"),
    [
        (stage, lambda table: table),
        (scalar_stage, lambda table: np.asfortranarray(table, np.int32)),
        (compiled, lambda table: table[::-1, ::2]),
    ],
)
def test_a_kernel_does_what_its_source_does(compiler, arrange):
    def run(function):
        table = arrange(np.arange(24.0).reshape(4, 6) / 2)
        flags = np.array([True, False, True, True])
        total = function(table, np.array([3, 0, 1, 2], np.uint8), flags)
        return total, table.tolist(), flags.tolist()

    assert run(compiler(shuffle)) == run(shuffle)


def test_a_stage_cannot_allocate_and_its_failure_leaves_the_collector_on():
    def allocate(count):
        return np.zeros(count)[0]

    with pytest.raises(TypingError):
        stage(allocate)(3)
    assert gc.isenabled()

"""NUMBA_BOUNDSCHECK=1 reaches every way in which our kernels index memory."""

import os

import numpy as np
import pytest

from learners import simd
from learners.classifiers.kernel import lanes
from learners.compiled import compiled, inlined, stage, step

# Asks the environment, so that a suite that sets it too late for numba fails here.
pytestmark = pytest.mark.skipif(
    os.environ.get("NUMBA_BOUNDSCHECK") != "1", reason="needs NUMBA_BOUNDSCHECK=1"
)
PLACES = np.arange(16)


@inlined
def inlined_item(values, index):
    return values[index, 0]


@step
def step_item(values, index):
    return values[index, 0]


@compiled
def in_a_kernel(values, index):
    return values[index, 0]


@compiled
def in_an_inlined_helper(values, index):
    return inlined_item(values, index)


@stage
def in_a_stage(values, index):
    return values[np.uint64(index), 0]


@stage
def in_a_step(values, index):
    return step_item(values, index)


@stage
def in_a_load_of_lanes(values, index):
    return simd.total(simd.load(values, (index,), 4))


@stage
def in_a_store_of_lanes(values, index):
    simd.store(values, (index,), simd.load(values, (0,), 4))


@compiled
def in_a_load_of_16_lanes(values, index):
    lanes.load(values, index)


@compiled
def in_a_store_of_16_lanes(values, index):
    lanes.store(values, index, lanes.filled(0.0))


@stage
def in_a_gather(values, index):
    lanes.gather(values, index * 32, PLACES, 0)


@pytest.mark.parametrize(
    "kernel",
    [
        in_a_kernel,
        in_an_inlined_helper,
        in_a_stage,
        in_a_step,
        in_a_load_of_lanes,
        in_a_store_of_lanes,
        in_a_load_of_16_lanes,
        in_a_store_of_16_lanes,
        in_a_gather,
    ],
    ids=lambda kernel: kernel.__name__,
)
def test_an_index_past_the_end_raises(kernel):
    values = np.zeros((4, 16))[:3]
    kernel(values, 2)
    with pytest.raises(IndexError):
        kernel(values, 3)


def test_lanes_that_run_past_the_end_of_a_row_raise():
    with pytest.raises(IndexError):
        in_a_load_of_lanes(np.zeros((3, 3)), 0)

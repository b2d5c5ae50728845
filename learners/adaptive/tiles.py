"""Tile coding of the scores, which gives the leaf experts cells even where no model is loaded.

Each tile is a cell of a grid over the models' log-odds, hashed into one table. Coarse grids learn
regions of the scores. The finest tells single inputs apart, and so recognises one that comes again.
"""

import math

import numpy as np

from learners.adaptive.odds import BASE
from learners.arrays import Array, Floats, Ints
from learners.compiled import scalar_stage
from learners.recordings import ONCE, Calls

_BITS = 12
CELLS = 1 << _BITS
_LINES_PER_LOGIT = (0.25, 0.5, 1.0, 2.0, 8.0, 64.0, 1024.0, 65536.0)
_GRIDS_WITH_CONTEXT = 2
_GOLDEN = 0.6180339887498949
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


def find_tiles(inputs: Floats, contexts: Ints, own_baseline: Array, call: Calls = ONCE) -> Array:
    """tiles[row, column], in which column c belongs to head c mod heads, as trees do."""
    tiles = np.empty((len(inputs), len(_LINES_PER_LOGIT) * inputs.shape[1]), np.uint16)
    call(_fill, inputs, contexts, own_baseline, tiles)
    return tiles


@scalar_stage
def _fill(inputs: Floats, contexts: Ints, own_baseline: Array, tiles: Array) -> None:
    rows, heads, columns = inputs.shape
    for row in range(rows):
        for head in range(heads):
            for grid in range(len(_LINES_PER_LOGIT)):
                code = np.uint64(1 + grid * heads + head) * _SCRAMBLE
                if grid < _GRIDS_WITH_CONTEXT:
                    code ^= np.uint64(contexts[row]) | np.uint64(own_baseline[row]) << np.uint64(32)
                for column in range(BASE, columns):
                    # Each grid is moved a little, so that no two share their lines.
                    place = inputs[row, head, column] * _LINES_PER_LOGIT[grid] + grid * _GOLDEN
                    code = (code ^ (code >> np.uint64(29))) * _SCRAMBLE
                    code += np.uint64(math.floor(place))
                tiles[row, grid * heads + head] = (code * _SCRAMBLE) >> np.uint64(64 - _BITS)

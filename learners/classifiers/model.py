"""What the scorer needs of a model, whatever its format and whatever code runs it."""

from typing import NamedTuple, Protocol

import numpy as np

from learners.arrays import Array, Floats
from learners.problem import LeafLayout


class Outputs(NamedTuple):
    """What the models of a folder say of a batch."""

    scores: Floats
    """[row, model, class]."""
    leaves: Array
    """[row, tree], as a `LeafLayout` describes."""


class Model(Protocol):
    """Scores a batch, with leaves where it has them. One may stand for several model files."""

    def score(self, features: Array, out: Outputs) -> None:
        """Fill in its own part of `out`, to the same bits in any batch and from any thread."""


def blank_outputs(rows: int, models: int, classes: int, leaves: LeafLayout | None) -> Outputs:
    trees = len(leaves.counts) if leaves else 0
    return Outputs(np.empty((rows, models, classes)), np.empty((rows, trees), np.uint16))

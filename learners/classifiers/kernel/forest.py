"""Several models scored in one pass, by whichever kernel suits the batch."""

import math
from collections.abc import Sequence

import numpy as np

from learners.arrays import Array, Floats, Floats32, Ints
from learners.classifiers.kernel.blocks import blocks
from learners.classifiers.kernel.tables import MOST_LEAVES, Tables, build_tables
from learners.classifiers.kernel.vectors import ROWS
from learners.classifiers.kernel.walk import walk
from learners.classifiers.model import Model
from learners.compiled import compiled
from learners.problem import LeafLayout

_TINY = np.finfo(np.float64).tiny


def unsupported(model: Model) -> str | None:
    if model.trees.linear:
        return "it has linear trees"
    if model.trees.leaf_counts.max() > MOST_LEAVES:
        return f"a tree has more than {MOST_LEAVES:,} leaves"
    return None


class Forest:
    """Both kernels add a model's trees in the file's order, as LightGBM does, so the bits agree."""

    def __init__(
        self,
        models: Sequence[Model],
        columns: Sequence[Ints],
        places: Sequence[int],
        leaves: LeafLayout | None,
    ) -> None:
        """Takes the models at `places`, and leaves the others' scores and leaves untouched."""
        own = [models[place] for place in places]
        self._tables = build_tables(own, [columns[place] for place in places])
        trees = [len(model.trees.leaf_counts) for model in own]
        self._places = np.array(places, np.int64)
        self._outputs = np.array([model.outputs for model in own], np.int64)
        self._sigmoids = np.array([model.sigmoid for model in own])
        self._divisors = np.where([model.averaged for model in own], trees // self._outputs, 1.0)
        self._sums = int(self._outputs.sum())
        self._first_reported = -1
        if leaves and leaves.model in places:
            self._first_reported = sum(trees[: places.index(leaves.model)])
        self._fewest_block_rows = _break_even(self._tables)

    def score(
        self, features: Floats32, scores: Floats, leaves: Array, walked: int | None = None
    ) -> None:
        """Fill in scores and leaves. The last `walked` rows are walked, by default where faster."""
        if walked is None:
            rest = len(features) % ROWS
            walked = rest if rest < self._fewest_block_rows else 0
        cut = len(features) - walked
        # A read-only view, so that writable input does not compile each kernel a second time.
        features = features.view()
        features.flags.writeable = False
        if self._first_reported < 0:
            leaves = np.empty((len(features), 0), np.uint16)
        sums = np.zeros((len(features), self._sums))
        channels, branches, partitions, values, _ = self._tables
        if cut:
            rows = features[:cut], sums[:cut], leaves[:cut], self._first_reported
            blocks(channels, partitions, values, *rows)
        if cut < len(features):
            rows = features[cut:], sums[cut:], leaves[cut:], self._first_reported
            walk(channels, branches, values, *rows)
        _probabilities(sums, self._places, self._outputs, self._divisors, self._sigmoids, scores)


def _break_even(tables: Tables) -> int:
    """The rows from which a block is cheaper than a walk, by rough costs in nanoseconds."""
    channels, partitions = len(tables.channels.columns), tables.partitions
    block = 6 * len(partitions.tests) + 25 * len(partitions.bounds) + len(partitions.experts)
    block += 100 * (channels + len(tables.leaves.outputs))
    step = 16 if len(partitions.experts) else 4
    return math.ceil(block / (step * tables.steps + 4 * channels + 1))


@compiled
def _probabilities(
    sums: Floats, places: Ints, outputs: Ints, divisors: Floats, sigmoids: Floats, scores: Floats
) -> None:
    for row in range(len(sums)):
        first = 0
        for model, place in enumerate(places):
            count, divisor, slope = outputs[model], divisors[model], sigmoids[model]
            if count == 1:
                positive = 1 / (1 + math.exp(-slope * (sums[row, first] / divisor)))
                scores[row, place, 0], scores[row, place, 1] = 1 - positive, positive
            else:
                largest, total = -math.inf, 0.0
                for label in range(count):
                    largest = max(largest, sums[row, first + label] / divisor)
                for label in range(count):
                    raw = sums[row, first + label] / divisor
                    share = 1 / (1 + math.exp(-slope * raw)) if slope else math.exp(raw - largest)
                    scores[row, place, label] = max(share, _TINY)
                    total += scores[row, place, label]
                for label in range(count):
                    scores[row, place, label] /= total
            first += count

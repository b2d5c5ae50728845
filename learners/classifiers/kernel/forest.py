"""Several models scored in one pass, by whichever kernel suits the batch."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from learners.arrays import Array, Floats, Ints
from learners.classifiers.kernel.blocks import blocks
from learners.classifiers.kernel.ranks import rank_rows
from learners.classifiers.kernel.rowsets import ROWS
from learners.classifiers.kernel.tables import (
    MOST_CATEGORIES,
    MOST_LEAVES,
    Sums,
    Tables,
    build_tables,
)
from learners.classifiers.kernel.walk import walk
from learners.classifiers.model import Outputs
from learners.classifiers.model_file import ModelFile
from learners.compiled import compiled
from learners.problem import LeafLayout

_TINY = np.finfo(np.float64).tiny


def unsupported(model: ModelFile) -> str | None:
    if model.trees.linear:
        return "it has linear trees"
    if model.trees.leaf_counts.max() > MOST_LEAVES:
        return f"a tree has more than {MOST_LEAVES:,} leaves"
    if 32 * np.diff(model.trees.set_starts).max(initial=0) > MOST_CATEGORIES:
        return f"a category's code is {MOST_CATEGORIES:,} or more"
    return None


class Forest:
    """A `Model` that runs several files through the compiled kernels.

    Both kernels add a model's trees in the file's order, as LightGBM does, so the bits agree.
    """

    def __init__(
        self,
        models: Sequence[ModelFile],
        columns: Sequence[Ints],
        places: Sequence[int],
        leaves: LeafLayout | None,
        threads: int,
    ) -> None:
        """Takes the models at `places`, and leaves the others' scores and leaves untouched."""
        own = [models[place] for place in places]
        self._tables, self._ranked, self._edges = build_tables(own, [columns[n] for n in places])
        trees = [len(model.trees.leaf_counts) for model in own]
        outputs = np.array([model.outputs for model in own], np.int64)
        divisors = np.where([model.averaged for model in own], trees // outputs, 1.0)
        sigmoids = np.array([model.sigmoid for model in own])
        self._links = np.array(places, np.int64), outputs, divisors, sigmoids
        self._sums = int(outputs.sum())
        self._first_reported = -1
        if leaves and leaves.model in places:
            self._first_reported = sum(trees[: places.index(leaves.model)])
        self._fewest_block_rows = _break_even(self._tables)
        self._threads, self._pool = threads, ThreadPoolExecutor(threads, "scorer")

    def score(self, features: Array, out: Outputs) -> None:
        """Threads take whole blocks, since half a block costs nearly as much as a whole one."""
        size = math.ceil(len(features) / (ROWS * self._threads)) * ROWS
        if size >= len(features):
            return self.run_kernels(features, out)
        parts = [slice(first, first + size) for first in range(0, len(features), size)]
        outs = (Outputs(out.scores[part], out.leaves[part]) for part in parts)
        list(self._pool.map(self.run_kernels, (features[part] for part in parts), outs))

    def run_kernels(self, features: Array, out: Outputs, walked: int | None = None) -> None:
        """The last `walked` rows go through `walk`, by default if faster, and the rest `blocks`."""
        if walked is None:
            rest = len(features) % ROWS
            walked = rest if rest < self._fewest_block_rows else 0
        cut = len(features) - walked
        tables, features = self._tables, _read_only(features)
        if features.dtype == np.float64:
            ranks = rank_rows(self._edges, tables.channels.columns, tables.channels.zeros, features)
            tables, features = self._ranked, _read_only(ranks)
        leaves = out.leaves if self._first_reported >= 0 else np.empty((0, 0), np.uint16)
        sums = Sums(np.zeros((len(features), self._sums)), leaves, self._first_reported)
        channels, branches, splits, values, _ = tables
        if cut:
            blocks(channels, splits, values, features[:cut], sums)
        if walked:
            walk(channels, branches, values, features, cut, sums)
        _probabilities(sums.raw, *self._links, out.scores)


def _read_only(rows: Array) -> Array:
    """A view, so that writable input does not compile each kernel a second time."""
    rows = rows.view()
    rows.setflags(write=False)
    return rows


def _break_even(tables: Tables) -> int:
    """The rows from which a block is cheaper than a walk, by rough costs in nanoseconds."""
    channels, splits = len(tables.channels.columns), tables.splits
    block = 6 * len(splits.tests) + 25 * len(splits.bounds) + len(splits.members)
    block += 100 * (channels + len(tables.leaves.outputs))
    step = 16 if len(splits.members) else 4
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

"""Several models scored in one pass, by whichever kernel suits the batch."""

import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np

from learners.arrays import Array, Floats, Ints
from learners.classifiers.kernel.blocks import ROWS, BlockScratch, block_scratch, blocks
from learners.classifiers.kernel.bundles import BundleScratch, bundle_scratch, bundles
from learners.classifiers.kernel.lanes import LANES
from learners.classifiers.kernel.ranks import rank_rows
from learners.classifiers.kernel.tables import MOST_CATEGORIES, MOST_LEAVES, Tables, build_tables
from learners.classifiers.kernel.walk import GROUP, walk, walk_scratch
from learners.classifiers.model import Outputs
from learners.classifiers.model_file import ModelFile
from learners.compiled import scalar_stage
from learners.problem import LeafLayout

_TINY = np.finfo(np.float64).tiny
_FEWEST_BUNDLED = 7
"""Fewer rows share too little of their paths."""
_LINK = np.dtype([("place", int), ("outputs", int), ("divisor", float), ("slope", float)])
"""How a model's sums become its scores."""

Cuts = tuple[int, int]
"""`blocks` takes the rows before the first, `bundles` those up to the second, `walk` the rest."""


def unsupported(model: ModelFile) -> str | None:
    if model.trees.linear:
        return "it has linear trees"
    if model.trees.leaf_counts.max() > MOST_LEAVES:
        return f"a tree has more than {MOST_LEAVES:,} leaves"
    if 32 * np.diff(model.trees.set_starts).max(initial=0) > MOST_CATEGORIES:
        return f"a category's code is {MOST_CATEGORIES:,} or more"
    return None


class _Scratch(threading.local):
    """Each thread's memory for the kernels. It is kept, as new pages are slow to come by."""

    def __init__(self, tables: Tables) -> None:
        self._tables, (self.walk,) = tables, _plain(walk_scratch(tables))

    @cached_property
    def bundles(self) -> BundleScratch:
        return bundle_scratch(self._tables)

    @cached_property
    def blocks(self) -> BlockScratch:
        return block_scratch(self._tables)


class Forest:
    """A `Model` that runs several files through the compiled kernels.

    All kernels add a model's trees in the file's order, as LightGBM does, so the bits agree.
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
        trees, reported = [len(model.trees.leaf_counts) for model in own], range(0)
        if leaves and leaves.model in places:
            first = sum(trees[: places.index(leaves.model)])
            reported = range(first, first + len(leaves.counts))
        self._tables, self._ranked, self._edges = build_tables(
            own, [columns[place] for place in places], reported
        )
        links = [
            (place, model.outputs, count // model.outputs if model.averaged else 1, model.sigmoid)
            for place, model, count in zip(places, own, trees, strict=True)
        ]
        self._links, self._sums = np.array(links, _LINK), sum(model.outputs for model in own)
        self._has_sets = any(model.trees.categorical.any() for model in own)
        self._fewest_block_rows = _break_even(self._tables, self._has_sets)
        self._given, self._given_ranked = (
            _plain(each.channels, each.branches, each.leaves)
            for each in (self._tables, self._ranked)
        )
        self._scratch = _Scratch(self._tables)
        self._threads, self._pool = threads, ThreadPoolExecutor(threads, "scorer")

    def score(self, features: Array, out: Outputs) -> None:
        """Threads take whole blocks, since half a block costs nearly as much as a whole one."""
        if self._threads == 1 or len(features) <= ROWS:
            return self.run_kernels(features, out)
        size = math.ceil(len(features) / (ROWS * self._threads)) * ROWS
        parts = [slice(first, first + size) for first in range(0, len(features), size)]
        outs = (Outputs(out.scores[part], out.leaves[part]) for part in parts)
        list(self._pool.map(self.run_kernels, (features[part] for part in parts), outs))

    def run_kernels(self, features: Array, out: Outputs, cuts: Cuts | None = None) -> None:
        """`cuts` say which kernel takes which rows, by default the fastest."""
        count, tables, scratch = len(features), self._tables, self._scratch
        given, rows = self._given, _read_only(features)
        if rows.itemsize == 8:
            tables, given = self._ranked, self._given_ranked
            ranks = np.empty((count, len(tables.channels.columns)), np.float32)
            rank_rows(*self._edges, rows, ranks)
            rows = _read_only(ranks)
        (scores, leaves), sums = out, np.empty((count, self._sums))
        channels, branches, values = given
        first, second = cuts or self._fastest_cuts(count)
        if first:
            blocks(tables, scratch.blocks, rows[:first], sums[:first], leaves)
        if second > first:
            part = rows[first:second], sums[first:], leaves[first:]
            bundles(channels, branches, values, scratch.bundles, *part)
        if count > second:
            part = (
                (rows[second:], sums[second:], leaves[second:]) if second else (rows, sums, leaves)
            )
            walk(channels, branches, values, scratch.walk, *part)
        _probabilities(sums, self._links, scores)

    def trials(self, count: int) -> list[tuple[Ints, Cuts]]:
        """Picks among a few rows, with cuts, that try each kernel that these models can use."""
        rows, wide = np.arange(count), np.arange(ROWS + count) % count
        trials = [(rows, (count, count)), (wide, (len(wide), len(wide))), (rows, (0, 0))]
        return trials if self._has_sets else [*trials, (rows, (0, count))]

    def _fastest_cuts(self, count: int) -> Cuts:
        rest = count % ROWS
        # Making a block wide costs about half as much as another block.
        if rest * (1 + count // ROWS % 2) >= self._fewest_block_rows:
            return count, count
        walked = rest if self._has_sets else rest % LANES * (rest % LANES < _FEWEST_BUNDLED)
        return count - rest, count - walked


def _plain(*named: tuple[Any, ...]) -> tuple[Any, ...]:
    """numba takes a microsecond at each call to tell the type of a named tuple."""
    return tuple(map(tuple, named))


def _read_only(rows: Array) -> Array:
    """A view, so that writable input does not compile each kernel a second time."""
    rows = rows.view()
    rows.setflags(write=False)
    return rows


def _break_even(tables: Tables, has_sets: bool) -> int:
    """The rows from which a block is cheaper than the other kernels, by rough nanoseconds."""
    channels, tests, trees = len(tables.channels.columns), tables.tests, tables.leaves.trees
    block = 2 * len(tables.splits.tests) + 12 * len(tests.bounds) + len(tests.members)
    block += 200 * channels + 80 * len(trees)
    # Trees that go together all take as many steps as the deepest.
    groups = np.split(trees["depth"], range(GROUP, len(trees), GROUP))
    steps = sum(len(depths) * int(depths.max()) for depths in groups)
    return math.ceil(block / ((5 if has_sets else 1.3) * steps + channels + len(trees)))


@scalar_stage
def _probabilities(sums: Floats, links: Array, scores: Floats) -> None:
    for row in range(len(sums)):
        first = 0
        for link in links:
            place, count, divisor, slope = link.place, link.outputs, link.divisor, link.slope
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

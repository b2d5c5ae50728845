"""Rows that sit on the models' thresholds, where a kernel and LightGBM would first disagree."""

from collections.abc import Sequence

import numpy as np

from learners.arrays import Array, Ints
from learners.classifiers.kernel.tables import set_members
from learners.classifiers.model_file import ModelFile
from learners.classifiers.trees import floor32, starts

_ODD_VALUES = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-36, -1e-35, -1, 3e9])
_ODD_SHARE = 0.1


def probe_rows(
    models: Sequence[ModelFile], columns: Sequence[Ints], width: int, rows: int
) -> list[Array]:
    """Each value is one of its column's thresholds or categories, the next one up, or an oddity.

    The rows come twice, as float32 and as float64.
    """
    homes, edges, steps = [], [], []
    for model, own in zip(models, columns, strict=True):
        trees, categorical = model.trees, model.trees.categorical
        sets, categories = set_members(trees, trees.thresholds[categorical].astype(np.int64))
        homes += [own[trees.columns[~categorical]], own[trees.columns[categorical][sets]]]
        edges += [trees.thresholds[~categorical], categories.astype(float)]
        steps += [np.zeros((~categorical).sum()), np.ones(len(categories))]
    home = np.concatenate(homes)
    order = np.argsort(home.astype(np.min_scalar_type(width)), kind="stable")
    used = np.flatnonzero(counts := np.bincount(home))
    first, random = starts(counts[used]), np.random.default_rng(0)
    picks = order[random.integers(first[:-1], first[1:], (rows, len(used)))]
    on, is_category = np.concatenate(edges)[picks], np.concatenate(steps)[picks]
    narrow, wide = np.zeros((rows, width), np.float32), np.zeros((rows, width))
    narrow[:, used] = _around(floor32(on), is_category, random)
    wide[:, used] = _around(on, is_category, random)
    return [narrow, wide]


def _around(on: Array, is_category: Array, random: np.random.Generator) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        above = np.where(is_category, on + 1, np.nextafter(on, np.inf))
    draw = random.random(on.shape)
    values = np.where(draw < (1 + _ODD_SHARE) / 2, on, above)
    odd = random.choice(_ODD_VALUES, on.shape).astype(on.dtype)
    return np.where(draw < _ODD_SHARE, odd, values)

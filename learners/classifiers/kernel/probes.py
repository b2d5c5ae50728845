"""Rows that sit on the models' thresholds, where a kernel and LightGBM would first disagree."""

from collections.abc import Sequence

import numpy as np

from learners.arrays import Floats32, Ints
from learners.classifiers.kernel.tables import floor32, set_members
from learners.classifiers.lightgbm_file import LightGbmFile
from learners.classifiers.trees import starts

_ODD_VALUES = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-36, -1e-35, -1, 3e9], np.float32)
_ODD_SHARE = 0.1


def probe_rows(
    models: Sequence[LightGbmFile], columns: Sequence[Ints], width: int, rows: int
) -> Floats32:
    """Each value is one of its column's thresholds or categories, the next one up, or an oddity."""
    homes, edges, steps = [np.arange(width)], [np.zeros(width, np.float32)], [np.zeros(width)]
    for model, own in zip(models, columns, strict=True):
        trees, categorical = model.trees, model.trees.categorical
        sets, categories = set_members(trees, trees.thresholds[categorical].astype(np.int64))
        homes += [own[trees.columns[~categorical]], own[trees.columns[categorical][sets]]]
        edges += [floor32(trees.thresholds[~categorical]), categories.astype(np.float32)]
        steps += [np.zeros((~categorical).sum()), np.ones(len(categories))]
    home = np.concatenate(homes)
    order = np.argsort(home.astype(np.min_scalar_type(width)), kind="stable")
    first = starts(np.bincount(home))
    random = np.random.default_rng(0)
    picks = order[random.integers(first[:-1], first[1:], (rows, width))]
    on = np.concatenate(edges)[picks]
    with np.errstate(over="ignore", under="ignore"):
        above = np.where(np.concatenate(steps)[picks], on + 1, np.nextafter(on, np.inf))
    draw = random.random(on.shape)
    values = np.where(draw < (1 + _ODD_SHARE) / 2, on, above)
    return np.where(draw < _ODD_SHARE, random.choice(_ODD_VALUES, on.shape), values)

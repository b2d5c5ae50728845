"""Features that give the label away, as one that is filled in after the verdict does."""

import numpy as np

from learners.arrays import Array

_SAMPLE_ROWS = 4000
_FEWEST_EXPECTED = 20
"""With fewer mismatches to expect, a feature could avoid them by chance."""
_MOST_LEFT = 0.02


def leaking_columns(features: Array, labels: Array) -> list[int]:
    """Those in whose order a row nearly always has its neighbour's label."""
    classes, random = np.unique(labels), np.random.default_rng(0)
    # As many of each class, so that a rare one counts, and shuffled, so that ties tell nothing.
    rows = np.arange(0)
    for label in classes:
        own = random.permutation(np.flatnonzero(labels == label))
        rows = np.append(rows, own[: _SAMPLE_ROWS // len(classes)])
    rows = random.permutation(rows)
    labels = labels[rows]
    counts = np.unique(labels, return_counts=True)[1]
    expected = len(rows) - (counts**2).sum() / max(len(rows), 1)
    if expected < _FEWEST_EXPECTED:
        return []
    most = len(classes) - 1 + _MOST_LEFT * expected
    return [at for at, column in enumerate(features[rows].T) if _mismatches(column, labels) <= most]


def _mismatches(values: Array, labels: Array) -> int:
    """Between neighbours, but not where one repeated value ends and the next begins."""
    order = np.argsort(values, kind="stable")
    values, labels = values[order], labels[order]
    same = (values[1:] == values[:-1]) | np.isnan(values[:-1])
    repeated = np.append(same, False) | np.append(False, same)
    between_groups = ~same & repeated[1:] & repeated[:-1]
    return int(((labels[1:] != labels[:-1]) & ~between_groups).sum())

"""Score drift: how each key's latest scores differ from its first ones."""

from dataclasses import dataclass

import numpy as np

from flows.monitor.timeline import lazy_zeros
from learners.arrays import Floats, Ints

BLOCK = 1000
"""Decisions in a window. A key's first is the reference for its latest one or two."""
MAX_COLUMNS = 32
_POSITIVE = np.array([0.5, 1, 1.5, 2, 3, 4.5, 6])
LOG_ODDS = np.r_[-_POSITIVE[::-1], 0, _POSITIVE]
EDGES = 1 / (1 + np.exp(-LOG_ODDS))
"""Spread in log-odds, since a good classifier's scores crowd at 0 and 1."""
_BINS = len(EDGES) + 1


@dataclass(frozen=True)
class Drift:
    """A model's score distribution at the start and now."""

    first_mean: float
    latest_mean: float
    first_shares: Floats
    latest_shares: Floats


class ScoreDrift:
    """Histograms of each key's first and latest scores, in fixed memory."""

    def __init__(self, keys: int) -> None:
        self._seen = np.zeros(keys, np.int64)
        self._models = np.full(keys, None, object)
        self._latest: tuple[str, int] = ("", 0)
        # [key, reference or one of two alternating blocks, column, bins and then the scores' sum].
        self._blocks = np.moveaxis(lazy_zeros(MAX_COLUMNS, keys, 3, _BINS + 1), 0, 2)

    def add(self, models: str, keys: Ints, scores: Floats) -> None:
        """A key starts afresh when its models change: their scores are not comparable."""
        scores = scores[:, :MAX_COLUMNS]
        self._latest = models, scores.shape[1]
        order = np.argsort(keys, kind="stable")
        keys, scores = keys[order], scores[order]
        present, starts, counts = np.unique(keys, return_index=True, return_counts=True)
        changed = present[self._models[present] != models]
        blocks = self._blocks[:, :, : scores.shape[1]]
        self._seen[changed], blocks[changed], self._models[changed] = 0, 0, models

        block = (self._seen[keys] + np.arange(len(keys)) - np.repeat(starts, counts)) // BLOCK
        was = (self._seen[present] - 1) // BLOCK
        self._seen[present] += counts
        last = (self._seen[present] - 1) // BLOCK
        for begun in (last - 1, last):
            reused = (begun > was) & (begun > 0)
            blocks[present[reused], _slot(begun[reused])] = 0
        kept = (block == 0) | (block >= np.repeat(last, counts) - 1)
        cell = keys[kept, None], _slot(block[kept])[:, None], np.arange(scores.shape[1])
        np.add.at(blocks, (*cell, np.searchsorted(EDGES, scores[kept])), 1.0)
        np.add.at(blocks, (*cell, np.array(_BINS)), scores[kept])

    def of(self, keys: Ints) -> list[Drift]:
        """For each column of scores. Both ends weight keys alike, so a new mix is not drift."""
        models, columns = self._latest
        keys = keys[(self._models[keys] == models) & (self._seen[keys] >= 2 * BLOCK)]
        if not len(keys):
            return []
        blocks, weights = self._blocks[keys, :, :columns], self._seen[keys]
        first = _pooled(blocks[:, 0], weights)
        latest = _pooled(blocks[:, 1] + blocks[:, 2], weights)
        return [Drift(a[-1], b[-1], a[:-1], b[:-1]) for a, b in zip(first, latest, strict=True)]


def _slot(block: Ints) -> Ints:
    return np.where(block == 0, 0, 1 + block % 2)


def _pooled(blocks: Floats, weights: Ints) -> Floats:
    shares = blocks / blocks[..., :-1].sum(axis=-1, keepdims=True)
    return np.asarray(np.average(shares, axis=0, weights=weights), np.float64)

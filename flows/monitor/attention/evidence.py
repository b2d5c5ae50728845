"""The arithmetic of evidence, which is the log of a likelihood ratio.

By Chernoff's bound, chance reaches `x` about once in e^x tries at most, however few the events.
"""

import math

import numpy as np

from learners.arrays import Bools, Floats, Ints

_EVIDENCE = 11.0
"""Needed with one key. More keys add the log of their number."""
CERTAIN = 1e15
"""The count behind a level that is given, not measured."""
TINY, ROUNDING = 1e-300, 1e-9


def needed_evidence(keys: int) -> float:
    return _EVIDENCE + math.log(max(keys, 1))


def evidence_of_difference(
    level: Floats, count: Floats, other: Floats, other_count: Floats, is_share: bool
) -> Floats:
    """Between two samples: binomial for shares and Poisson for amounts."""
    pooled = other + (level - other) * (count / (count + other_count + TINY))

    def divergence(own: Floats) -> Floats:
        rest = _surprise(1 - own, 1 - pooled) if is_share else pooled - own
        return _surprise(own, pooled) + rest

    return count * divergence(level) + other_count * (other_count < CERTAIN) * divergence(other)


def summed(groups: Ints, values: Floats | Bools, count: int) -> Floats:
    return np.asarray(np.bincount(groups, values, count), np.float64)


def ratios(totals: Floats, counts: Floats) -> Floats:
    """0 where nothing was counted, or only rounding is left of retracted labels."""
    return np.asarray(np.maximum(totals, 0) / np.where(counts > ROUNDING, counts, np.inf))


def split(sums: Floats) -> tuple[Floats, Floats]:
    """The sums from each period on, and those before it."""
    before = np.zeros_like(sums)
    np.cumsum(sums[..., :-1], axis=-1, out=before[..., 1:])
    return np.cumsum(sums[..., ::-1], axis=-1)[..., ::-1], before


def _surprise(level: Floats, expected: Floats) -> Floats:
    return np.asarray(level * (np.log(level.clip(TINY)) - np.log(expected.clip(TINY))))

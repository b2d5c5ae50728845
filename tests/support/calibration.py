"""How well chances of a positive fit the labels. Lower is better in each measure."""

import numpy as np

_BINS = 20


def calibration(risk, labels):
    """Brier score, log loss, and the mean gap between risk and positives in bins of equal size."""
    positive = labels > 0
    chance = np.clip(np.where(positive, risk, 1 - risk), 1e-15, 1)
    bins = np.array_split((risk - positive)[np.argsort(risk, kind="stable")], _BINS)
    gap = sum(abs(errors.sum()) for errors in bins) / len(risk)
    return np.array([np.mean((risk - positive) ** 2), -np.log(chance).mean(), gap])


def inflated(chances, factor):
    """As from a model that was trained with this weight on its positives."""
    return factor * chances / (factor * chances + 1 - chances)


def tuned_threshold(costs, factor):
    """The best cut on calibrated scores, once they are inflated."""
    return inflated(costs[0, 1] / (costs[0, 1] + costs[1, 0]), factor)

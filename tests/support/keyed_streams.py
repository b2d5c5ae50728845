"""Seeded streams of many keys, some of which differ from the rest."""

from dataclasses import dataclass, replace

import numpy as np

from learners.costs import CostModel
from learners.problem import LeafLayout, Problem
from learners.registry import build_learner
from tests.support.adaptive import Run, cost_matrix

DAY = 86_400_000
_TREES, _LEAVES = 16, 12


@dataclass(frozen=True)
class KeyedStream:
    """Scored events with their keys, and labels that all arrive."""

    keys: np.ndarray
    scores: np.ndarray
    leaves: np.ndarray
    labels: np.ndarray
    reported: np.ndarray
    times: np.ndarray
    label_times: np.ndarray
    layout = LeafLayout(0, (_LEAVES,) * _TREES)

    def run(self, costs=(1, 1), *, shared=True):
        matrix = cost_matrix(*costs)
        learner = build_learner(
            "adaptive", Problem(CostModel(matrix), 1, self.layout, shared=shared)
        )
        more = {"times": self.times, "leaves": self.leaves, "slots": self.keys}
        return Run.of(self, matrix, self.scores, learner=learner, **more)

    def flipped(self, key):
        """With every label of this key reported wrongly."""
        return replace(self, reported=np.where(self.keys == key, 1 - self.labels, self.labels))


def compromised(seed, *, days=180, bad_share=0.9, delay=1):
    """2,000 keys with a label a day each, `delay` days late. Every third day, one turns bad for
    four weeks."""
    random, keys = np.random.default_rng(seed), 2000
    times = np.sort(random.integers(days * DAY, size=keys * days))
    owners, odds = random.integers(keys, size=len(times)), random.normal(-8, 2.2, len(times))
    since = np.full(keys, np.inf)
    since[random.choice(keys, days // 3, replace=False)] = DAY * random.uniform(0, days, days // 3)
    age = times - since[owners]
    bad = (age >= 0) & (age < 28 * DAY) & (random.random(len(times)) < bad_share)
    labels = bad | (odds > random.logistic(size=len(times)))
    return _stream(owners, odds, _leaves(random, len(times)), labels, times, delay * DAY)


def drifted(seed, *, keys=20, events=40_000, opposite=None):
    """The model has missed what some leaves mean, and that changes twice.

    With `opposite` "labels", every second key has the other label for the same event. With
    "leaves", only what the model missed is the other way round.
    """
    random = np.random.default_rng(seed)
    owners, leaves = random.integers(keys, size=events), _leaves(random, events)
    effects = random.normal(0, 2.5, (3, _TREES, _LEAVES)) * (random.random((3, _TREES, 1)) < 0.3)
    periods = 3 * np.arange(events)[:, None] // events
    missed = effects[periods, np.arange(_TREES), leaves].sum(axis=1)
    odds, other = random.normal(-2, 3, events), owners % 2 == 1
    if opposite == "leaves":
        missed[other] *= -1
    labels = (odds + missed > random.logistic(size=events)) ^ (other & (opposite == "labels"))
    return _stream(owners, odds, leaves, labels, 60_000 * np.arange(events), 60_000 * 200)


def _leaves(random, events):
    return random.integers(_LEAVES, size=(events, _TREES)).astype(np.uint16)


def _stream(keys, odds, leaves, labels, times, delay):
    chances, labels = 1 / (1 + np.exp(-odds)), labels.astype(np.int64)
    scores = np.stack([1 - chances, chances], axis=1)[:, None]
    return KeyedStream(keys, scores, leaves, labels, labels, times, times + delay)

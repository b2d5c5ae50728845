"""A stream run through `adaptive`, and what it cost."""

import numpy as np

from learners.costs import CostModel, matrix_numbers
from learners.problem import Problem
from learners.registry import build_learner
from learners.stream import stream_batch

RATIOS = ((1, 1), (5, 1), (1, 5))


def cost_matrix(false_positive, false_negative):
    return np.array([[0, false_positive], [false_negative, 0]], float)


def costs_by_amount(slope):
    """A false positive costs 1, and a false negative this much for each unit of the amount."""
    return CostModel(cost_matrix(1, 0), {"amount": cost_matrix(0, slope)})


def event_costs(matrices, labels, actions):
    return matrices[matrix_numbers(matrices, np.arange(len(labels))), labels, actions]


def binary_scores(chances):
    """From the second class's chance by event, or by event and model."""
    return np.stack([1 - chances, chances], axis=-1).reshape(len(chances), -1, 2)


class Run:
    """A stream's decisions by a new `adaptive`, or by the given `learner`."""

    def __init__(
        self,
        costs,
        scores,
        labels,
        *,
        reported=None,
        layout=None,
        learner=None,
        edit=None,
        shared=False,
        **more,
    ):
        """`edit` may change the batch first, and `more` goes to `stream_batch`."""
        model = costs if isinstance(costs, CostModel) else CostModel(costs)
        problem = Problem(model, scores.shape[1], layout, shared=shared)
        self.learner = learner or build_learner("adaptive", problem)
        batch = stream_batch(self.learner, scores, labels if reported is None else reported, **more)
        batch = edit(batch) if edit else batch
        self.learner.process(batch)
        self.rows, self._labels = batch.rows, labels

    @classmethod
    def of(cls, stream, costs, scores=None, **more):
        scores = stream.scores[:, None] if scores is None else scores
        timing = {"reported": stream.reported, "label_times": stream.label_times}
        return cls(costs, scores, stream.labels, **timing, **more)

    def cost(self, part=slice(None)):
        return event_costs(self.rows.costs, self._labels, self.rows.action)[part].sum()

    def static_cost(self, part=slice(None)):
        return event_costs(self.rows.costs, self._labels, self.rows.baseline)[part].sum()

    def ratio(self, part=slice(None)):
        return self.cost(part) / self.static_cost(part)

"""The static threshold, which every other learner is measured against."""

import numpy as np

from learners.batch import Batch
from learners.keyed_state import KeyedState
from learners.learner import Learner, LearnerOptions
from learners.problem import Problem


class Threshold(Learner):
    """Takes the action of least expected cost under the models' mean score, and never learns."""

    feedback = ("full", "selective", "chargeback", "bandit")
    experts = ("threshold",)

    def __init__(self, problem: Problem, options: LearnerOptions) -> None:
        self.problem = problem
        self.state = KeyedState({})
        self._certain = np.eye(problem.actions)

    def process(self, batch: Batch) -> None:
        rows, events = batch.rows, slice(batch.events)
        rows.action[events] = rows.baseline[events]
        rows.probabilities[events] = self._certain[rows.baseline[events]]
        rows.expert[events] = 0

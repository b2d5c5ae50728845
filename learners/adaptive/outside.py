"""Outside scores: those that an event carries beside its features, from classifiers elsewhere.

A regression on them shifts the models' log-odds, and all experts start from the shifted value.
The threshold does not, so outside scores act only once they have saved cost against the baseline.
"""

from collections.abc import Mapping

import numpy as np

from learners.adaptive import odds, regression
from learners.adaptive.odds import BASE, FIRST_MODEL, WIDTH
from learners.adaptive.updates import ExpertBatch
from learners.arrays import Array, Floats
from learners.batch import NO_LABEL
from learners.keyed_state import KeyedState
from learners.problem import OUTSIDE_SCORES, Problem

NAMES = STATE_NAME, CONTEXT_NAME = "outside", "outside_shift"
_COLUMNS = WIDTH - FIRST_MODEL
"""The state has room for so many, so that it outlasts a change in their number. More share them."""
_PRIOR, _DRIFT = (0.1, 0.1, 0.25), (1e-6, 1e-6, 1e-4)
"""Of the coefficients: the bias, the models' log-odds, and each outside score's departure."""


class OutsideShift:
    """`prefix` begins the names of its state and its decision context."""

    def __init__(self, problem: Problem, prefix: str) -> None:
        self._state, self._context = prefix + STATE_NAME, prefix + CONTEXT_NAME
        heads, repeats = odds.head_count(problem.labels), (1, 1, _COLUMNS)
        prior, drift = np.repeat(_PRIOR, repeats), np.repeat([_DRIFT], repeats, axis=1)
        self._model = regression.Regressions(prior, drift, np.zeros((2, WIDTH)))
        self.initial_state = {self._state: self._model.initial(heads)}
        self.context_fields = {self._context: np.dtype((np.float32, (heads,)))}

    def run(self, state: KeyedState, saved: Mapping[str, Array], work: ExpertBatch) -> Floats:
        """[row, head]: the shift that each row was decided with. Zero without outside scores."""
        scores, kept = saved[OUTSIDE_SCORES], saved[self._context]
        given = np.asarray(scores.any(axis=2))
        updates = work.updates[given[work.updates["row"]].any(axis=1)]
        own = ExpertBatch(updates, _inputs(work.inputs, scores, given), np.zeros_like(work.shifts))
        regression.process(own, self._model, state[self._state], regression.NO_LOGITS, 0)
        decided = updates["row"][updates["label"] == NO_LABEL]
        kept[decided] = own.shifts[decided, :, 0]
        return kept.astype(np.float64)


def _inputs(of_models: Floats, scores: Floats, given: Array) -> Floats:
    """One, the models' log-odds, and each outside score's departure from those, if it is given."""
    (rows, count, labels), heads = scores.shape, of_models.shape[1]
    own = odds.score_inputs(scores.reshape(rows * count, 1, labels))[:, :, BASE]
    departures = (own.reshape(rows, count, heads) - of_models[:, None, :, BASE]) * given[..., None]
    inputs = np.zeros((rows, heads, WIDTH))
    inputs[:, :, :FIRST_MODEL] = of_models[:, :, :FIRST_MODEL]
    for place in range(count):
        inputs[:, :, FIRST_MODEL + place % _COLUMNS] += departures[:, place]
    return inputs

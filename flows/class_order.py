"""Whether the scores' classes are in another order than the labels.

scikit-learn sorts words, so a model trained on "fraud" and "legit" gives the chance of "legit".
"""

import json
from collections.abc import Sequence

import numpy as np

from flows.settings.tree import ModelSettings
from learners.arrays import Floats, Ints

_FIRST_LOOK, _LAST_LOOK = 32, 4096
"""In labels. It looks again whenever their number has doubled."""
_FEWEST_OF_A_LABEL = 5
_BEYOND_CHANCE = 3.5
"""Standard errors."""
_CLEARLY = 0.4
"""Standard deviations of a score."""


class ClassOrder:
    """Sums each class's score by the event's label, to find the label that it is highest for.

    The first labels that can tell settle it: scores that turn later have drifted.
    """

    def __init__(self, labels: Sequence[str], harmless: int = 0) -> None:
        self._harmless = harmless
        self._names, self._counts = labels, np.zeros(len(labels))
        self._sums, self._squares = np.zeros((2, len(labels), len(labels)))
        self._next_look, self.is_settled = _FIRST_LOOK, False

    def add(self, beliefs: Floats, labels: Ints) -> None:
        """`beliefs` are the mean scores, by event and class."""
        while len(labels) and not self.is_settled:
            room = self._next_look - int(self._counts.sum())
            np.add.at(self._counts, labels[:room], 1)
            np.add.at(self._sums, labels[:room], beliefs[:room])
            np.add.at(self._squares, labels[:room], beliefs[:room] ** 2)
            if len(labels) >= room:
                self.is_settled = self._next_look == _LAST_LOOK or bool(self.likely_order())
                self._next_look *= 2
            beliefs, labels = beliefs[room:], labels[room:]

    def likely_order(self) -> list[str] | None:
        """The label that each class means, if the labels so far make that clear."""
        if len(seen := np.flatnonzero(self._counts >= _FEWEST_OF_A_LABEL)) < 2:
            return None
        counts, cells, classes = self._counts[seen], np.ix_(seen, seen), np.arange(len(seen))
        means = self._sums[cells] / counts[:, None]
        variances = (self._squares[cells] / counts[:, None] - means**2).clip(1e-12)
        second, best = means.argsort(axis=0)[-2:]
        gap, spreads = (
            means[best, classes] - means[second, classes],
            variances[[best, second], classes],
        )
        sure = gap > _BEYOND_CHANCE * np.sqrt((spreads / counts[[best, second]]).sum(axis=0))
        if (
            len(set(best)) < len(seen)
            or not (sure & (gap > _CLEARLY * np.sqrt(spreads.mean(axis=0)))).all()
        ):
            return None
        order = np.arange(len(self._names))
        order[seen] = seen[best]
        return [self._names[at] for at in order.tolist()]

    def warning(self, models: ModelSettings) -> str | None:
        if not (order := self.likely_order()) or order == list(self._names):
            return None
        listed = f"decisions.labels = {json.dumps(order, ensure_ascii=False)}"
        if len(order) > 2:
            return (
                "The classes look out of order, as when scikit-learn has sorted their names. "
                f"If so, set {listed}."
            )
        harmless = json.dumps(self._names[self._harmless], ensure_ascii=False)
        advice = (
            f"give --score-range {models.score_ends[1]:g}..{models.score_ends[0]:g}"
            if not models.path
            else f"train the models again with {order[1]} as 0 and {order[0]} as 1; or set "
            f"{listed} and decisions.harmless = {harmless}"
        )
        return (
            f"The classes look reversed: events labelled {order[1]} score higher than those "
            f"labelled {order[0]}. scikit-learn sorts words, and scores the last. If so, {advice}."
        )

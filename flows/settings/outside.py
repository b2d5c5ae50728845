"""The scores that events carry beside their features: what room there is, and what is ignored."""

import logging
from collections.abc import Callable

import numpy as np

from flows.settings.tree import ModelSettings
from learners.arrays import Floats
from learners.engine.scoring import are_probabilities
from learners.registry import learner_class

log = logging.getLogger(__name__)


class OutsideScores:
    """Reads them. The models can decide alone, so an unusable one is only left out, and said."""

    def __init__(self, models: ModelSettings, labels: int, learner: str) -> None:
        self._models, self._labels, self._learner = models, labels, learner
        self._each = 1 if labels == 2 else labels
        self.width = (models.precomputed or 0) * self._each
        self.warn: Callable[[str], None] = log.warning
        self._said: set[str] = set()

    def fits(self, width: int) -> bool:
        """Whether there is room for an event's scores, which are so many numbers."""
        if self._models.precomputed == 0:
            return False
        if not learner_class(self._learner).takes_outside_scores:
            self._ignore("learner", f"only adaptive uses them, and learner.name is {self._learner}")
        elif width % self._each:
            self._ignore("classes", f"they must be {self._each} numbers for each classifier")
        elif width != self.width:
            count, room = width // self._each, self._models.precomputed or "none"
            self._ignore(
                "count",
                f"an event has those of {count} classifier(s), and there is room for {room}. To "
                f"use them, set models.precomputed = {count}, which forgets nothing that was "
                "learned; 0 ignores them in silence",
            )
        return width == self.width

    def note_unreadable(self) -> None:
        if self._models.precomputed != 0:
            self._ignore("type", "an event's scores are not numbers")

    def probabilities(self, scores: Floats) -> Floats | None:
        """From [event, `width`], with NaN for a classifier whose scores are absent or unusable."""
        if not self.width:
            return None
        low, high = self._models.score_ends
        scores = (scores - low) / (high - low)
        usable = are_probabilities(scores, self._labels).repeat(self._each, axis=1)
        if not (usable | np.isnan(scores)).all():
            scale = f"those outside {low:g}..{high:g}; name their scale as in --score-range 0..999"
            self._ignore(
                "range", scale if self._labels == 2 else "those that are not probabilities"
            )
        return np.where(usable, scores, np.nan)

    def _ignore(self, kind: str, cause: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            self.warn(f"Scores beside features are ignored: {cause}.")

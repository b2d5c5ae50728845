"""The scorers of a lineup, behind one row of features."""

from collections.abc import Iterator, Sequence

import numpy as np

from learners.arrays import Array, Floats
from learners.classifiers.scorer import Scorer
from learners.features import Conversion, FeatureSet, union
from learners.problem import Lineup, ModelSet

_MOST_LACKING = 0.1
"""Models sit an event out if it lacks dropped features that have this share of their splits."""


class Scorers:
    """The deployed models, and those that decide beside them."""

    def __init__(
        self,
        deployed: Scorer,
        earlier: Sequence[Scorer] = (),
        challenger: Scorer | None = None,
        former: Sequence[FeatureSet] = (),
        features: FeatureSet | None = None,
    ) -> None:
        """Rows have these `features`, or else all that any of the models reads."""
        self.deployed, self.earlier, self.challenger = deployed, tuple(earlier), challenger
        self.others = (*earlier, challenger) if challenger else self.earlier
        users = [one.features for one in (deployed, *self.earlier[::-1])]
        forms = [*users, *(one for one in former if one.fits(deployed.features))]
        self.forms = [one for at, one in enumerate(forms) if one not in forms[:at]]
        """The features that an event may come with, the deployed models' first."""
        self.all = deployed, *self.others
        self.given_features = features
        self.features = features or union([*self.forms, *(one.features for one in self.others)])
        retrained = model_set(challenger) if challenger else None
        self.lineup = Lineup(
            tuple(map(model_set, earlier)),
            retrained,
            tuple(one for one in self.forms if one not in users),
        )
        self.for_deployed = Conversion(self.features, deployed.features)
        self._conversions = [Conversion(self.features, one.features) for one in self.others]
        self._dropped = [
            np.flatnonzero(~np.isin(one.columns, self.for_deployed.columns))
            for one in self._conversions
        ]

    def score(self, features: Array) -> tuple[Floats, Array]:
        return self.deployed.score(self.for_deployed(features))

    def score_others(self, features: Array) -> Iterator[tuple[Scorer, Floats, Array]]:
        """With scores and leaves. All scores are zero where the models can say nothing."""
        for scorer, convert, dropped in zip(
            self.others, self._conversions, self._dropped, strict=True
        ):
            scores, leaves = scorer.score(rows := convert(features))
            lacking = (np.isnan(rows[:, dropped]) * scorer.split_shares[dropped]).sum(axis=1)
            scores[(lacking > _MOST_LACKING) | ~np.isfinite(scores).all(axis=(1, 2))] = 0.0
            yield scorer, scores, leaves


def model_set(scorer: Scorer) -> ModelSet:
    assert scorer.leaves
    return ModelSet(scorer.version, len(scorer.names), scorer.leaves)


def can_join(new: Scorer, old: Scorer) -> bool:
    """Whether both can decide on the same events."""
    return bool(new.leaves and old.leaves) and new.features.fits(old.features)

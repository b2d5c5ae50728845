"""One event's reasons in features, as plain data and in words, for `explain` and the library."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flows.settings.setup import Setup
from flows.text import percent, printable
from learners.arrays import Array
from learners.engine.inputs import ScoredBatch
from learners.problem import mean_scores
from learners.reasons.conditions import LeafTrees
from learners.reasons.contributions import Attribution
from learners.reasons.evidence import Evidence
from learners.reasons.learned import LabelCounts, event_rules, logit
from learners.reasons.search import FEWEST_LABELS
from learners.reasons.shifts import LEARNER, KeyCopy
from learners.reasons.values import as_written, number_text

GATE_SHUT = "the gate is shut, so the key acts as its baseline"
FEW_LABELS = "too few labelled decisions are kept to name a condition"
_FEATURES_SHOWN = 5
_TITLE_WIDTH = 15


@dataclass(frozen=True)
class Contribution:
    """What one feature added to the models' mean score. A missing `value` is None."""

    feature: str
    value: float | str | None
    change: float


@dataclass(frozen=True)
class Condition:
    """A condition that the event meets, and the log-odds that the learner adds under it."""

    text: str
    shift: float
    counts: LabelCounts
    recent: LabelCounts | None


@dataclass(frozen=True)
class Learned:
    """What the key's learner now adds to the log-odds of the mean score. The parts sum to it."""

    chance: float
    """The learner's own, for the label that is explained."""
    shift: float
    conditions: list[Condition]
    common: float
    """From the leaf weights, for all of the key's events."""
    remainder: float
    """From the leaf weights, under conditions that are not named."""
    recalibration: float
    """From the scores alone and the key's correction, and so in no feature."""
    shared: bool = False
    """The conditions are those of the model that all keys share, and count all keys' labels."""
    beside_others: bool = False
    """Other models decide too. The `recalibration` then includes all that they add."""


@dataclass(frozen=True)
class Reasons:
    """Why an event has its chance of one label: the likeliest but for the harmless one.

    `score` is the models' mean: `typical`, plus the `contributions`, the largest first, plus the
    `unsplit` part. `notes` say, under "models" and "learner", what could not be told.
    """

    label: str
    score: float
    typical: float
    contributions: list[Contribution]
    unsplit: float
    learned: Learned | None
    notes: dict[str, str]

    def __str__(self) -> str:
        return "\n".join(map(printable, titled(self.facts())))

    def facts(self) -> dict[str, list[str]]:
        """Lines of text by title."""
        return {"Models": list(self._models()), "Learner": list(self._learner())}

    def _models(self) -> Iterator[str]:
        start = f"mean score {percent(self.score)} for label {self.label}"
        if self.contributions:
            yield f"{start}, from a typical {percent(self.typical)}; in percentage points:"
        else:
            yield start
        for each in self.contributions[:_FEATURES_SHOWN]:
            value = number_text(each.value) if isinstance(each.value, float) else each.value
            said = "is missing" if value is None else f"= {value}"
            yield _part(100 * each.change, f"{each.feature} {said}")
        if rest := self.contributions[_FEATURES_SHOWN:]:
            others = f"{len(rest):,} other feature{'s' * (len(rest) > 1)}"
            yield _part(100 * sum(each.change for each in rest), others)
        if note := self.notes.get("models"):
            yield _part(100 * self.unsplit, f"cannot be split by feature: {note}")

    def _learner(self) -> Iterator[str]:
        if not (learned := self.learned):
            yield self.notes["learner"]
            return
        yield (
            f"with today's weights {percent(learned.chance)}, "
            f"which adds {learned.shift:+z.2f} to the log-odds:"
        )
        for each in learned.conditions:
            yield _part(each.shift, each.text)
            yield _part(None, _counts(each.counts, each.recent))
        if note := self.notes.get("learner"):
            yield _part(learned.remainder, f"from the features; {note}")
        else:
            yield _part(learned.remainder, "smaller conditions")
            yield _part(learned.common, "all events" + " of this key" * (not learned.shared))
        own = " and this key's correction" * learned.shared
        rest = "and other models" if learned.beside_others else "which is in no feature"
        yield _part(learned.recalibration, f"recalibration of the scores{own}, {rest}")


class KeyHistory(NamedTuple):
    """One key's learner, and its labelled decisions."""

    state: Mapping[str, Array]
    evidence: Evidence


class Explainer:
    """Gives reasons under one setup, which has models."""

    def __init__(self, setup: Setup) -> None:
        assert setup.scorers
        self.setup, self._scorer = setup, setup.scorers.deployed
        self._own_features = setup.scorers.for_deployed

    def reasons(self, event: ScoredBatch, key: KeyHistory | str) -> Reasons:
        """For a batch of one event that the models scored. A text says why there is no learner."""
        scores, features = event.scores.classes[0], self._own_features(event.events.features)[0]
        mean, learned, notes = mean_scores(scores[None])[0], None, {}
        learner = None if isinstance(key, str) else KeyCopy(self.setup.engine, key.state)
        if isinstance(key, str) or not learner or learner.gate_is_shut:
            label = self._likeliest_positive(mean)
            notes["learner"] = key if isinstance(key, str) else f"adds nothing today: {GATE_SHUT}"
        else:
            belief = learner.belief(event)
            label = self._likeliest_positive(belief)
            learned = self._learned(learner, key.evidence, event, label, float(belief[label]))
            if len(key.evidence.labels) <= FEWEST_LABELS:
                notes["learner"] = FEW_LABELS
        split = self._attribution.of(features, scores, label)
        if split.problems:
            notes["models"] = "; ".join(split.problems)
        largest = np.argsort(-abs(split.by_feature), kind="stable").tolist()
        contributions = [
            Contribution(self._scorer.layout.name(at), self._value(features, at), float(change))
            for at in largest
            if (change := split.by_feature[at])
        ]
        name, score = self.setup.vocabulary.labels[label], float(mean[label])
        return Reasons(name, score, split.typical, contributions, split.unsplit, learned, notes)

    def _likeliest_positive(self, belief: Array) -> int:
        is_harmless = np.arange(len(belief)) == self.setup.problem.costs.harmless
        return int(np.where(is_harmless, -1.0, belief).argmax())

    @cached_property
    def _attribution(self) -> Attribution:
        return Attribution(self._scorer)

    @cached_property
    def _trees(self) -> LeafTrees:
        return LeafTrees(self._scorer)

    def _learned(
        self, learner: KeyCopy, evidence: Evidence, event: ScoredBatch, label: int, chance: float
    ) -> Learned:
        found = event_rules(self._trees, learner, evidence, event.scores.leaves[0], label)
        shift = float(logit(chance) - logit(mean_scores(event.scores.classes)[0, label]))
        conditions = [Condition(r.condition, r.shift, r.counts, r.recent) for r in found.rules]
        by_leaves = sum(each.shift for each in conditions) + found.common + found.remainder
        return Learned(
            chance,
            shift,
            conditions,
            found.common,
            found.remainder,
            shift - by_leaves,
            learner.is_shared,
            bool(self.setup.problem.lineup.others),
        )

    def _value(self, features: Array, column: int) -> float | str | None:
        value, names = as_written(features[column]), self._scorer.categories.get(column, ())
        if np.isnan(value):
            return None
        return names[int(value)] if 0 <= value < len(names) else value


def without_conditions(setup: Setup) -> str | None:
    """Why nothing that this setup learns can be put in features, if so."""
    if not setup.scorer:
        return "the events carry their scores, so no features are known"
    if setup.scorer.classes < setup.problem.labels:
        return "the models' trees are for fewer classes than there are labels"
    if setup.learner != LEARNER:
        return f"{setup.learner} does not learn from features; only {LEARNER} does"
    return None if setup.problem.leaves else "no model reports its leaves"


def titled(facts: Mapping[str, list[str]]) -> Iterator[str]:
    for title, lines in facts.items():
        for number, line in enumerate(lines):
            yield f"{'' if number else title:<{_TITLE_WIDTH}}{line}"


def _part(change: float | None, text: str) -> str:
    return f"{'' if change is None else f'{change:+z.2f}':>6}  {text}"


def _counts(counts: LabelCounts, recent: LabelCounts | None) -> str:
    text = (
        f"{counts.labels:,} labels, {counts.positives:,} positive: "
        f"{percent(counts.share)} where the models expected {percent(counts.expected)}"
    )
    if abs(counts.share * counts.labels - counts.positives) > 1e-6:
        text += ", weighted"
    if recent:
        text += (
            f"; newest {recent.labels}: {percent(recent.share)} against {percent(recent.expected)}"
        )
    return text

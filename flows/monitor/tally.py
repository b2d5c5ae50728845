"""Decisions, outcomes and dead letters, summed as they arrive in bounded memory."""

import itertools
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable, Sequence
from operator import attrgetter

import msgspec
import numpy as np

from flows.codecs.outputs import FeedbackSigns
from flows.messages import DeadLetter, Decision, Outcome
from flows.monitor.drift import ScoreDrift
from flows.monitor.mature import MatureTally
from flows.monitor.models import ModelTally
from flows.monitor.sums import Sums
from flows.monitor.timeline import Timeline
from flows.settings.names import Naming
from learners.arrays import Floats, Ints
from learners.costs import flagging_actions

MAX_KEYS = 10_000
MAX_ACTIONS = 100
MAX_KINDS = 50
RATE_MILLISECONDS = 10_000
"""The time constant of the exponential moving average of the decision rate."""
DELAY_STEPS = 8
"""Bins for each doubling of the label delay, which keeps quantiles within 5%."""
_DELAY_BINS = 40 * DELAY_STEPS
_REMEMBERED_LETTERS = 100_000
_SHOWN_LETTERS = 8
_PRICES = attrgetter(
    "cost", "expected_cost", "baseline_cost", "proposed_cost", "proposed_baseline_cost", "weight"
)


class NameIndex:
    """Gives names consecutive numbers as they appear. Those past the limit share the last."""

    OTHERS = "(others)"

    def __init__(self, limit: int) -> None:
        self.numbers: dict[str, int] = {}
        self._limit, self._overflowed = limit, False

    def number(self, names: Sequence[str]) -> Ints:
        for name in dict.fromkeys(names):
            if name not in self.numbers:
                if len(self.numbers) < self._limit:
                    self.numbers[name] = len(self.numbers)
                else:
                    self._overflowed = True
        found = map(self.numbers.get, names, itertools.repeat(self._limit))
        return np.fromiter(found, np.int64, len(names))

    def listed(self) -> list[str]:
        return [*self.numbers, *[self.OTHERS] * self._overflowed]


class Tally:
    """Running totals of the job's output. Every label but the first counts as positive."""

    def __init__(self, naming: Naming, chargebacks: bool = False) -> None:
        """`chargebacks` if the settings say so. Otherwise the messages may show it."""
        self._told_chargebacks, self._signs, self.mature = (
            chargebacks,
            FeedbackSigns(),
            MatureTally(),
        )
        self.naming, self._labels = naming, naming.labels
        self._flags = flagging_actions(len(naming.labels), MAX_ACTIONS + 1)
        self.keys, self.actions, self.kinds = (
            NameIndex(MAX_KEYS),
            NameIndex(MAX_ACTIONS),
            NameIndex(MAX_KINDS),
        )
        self.timeline = Timeline(MAX_KEYS + 1, len(Sums._fields))
        self.models = ModelTally()
        self.drift = ScoreDrift(MAX_KEYS + 1)
        # [key, action], each.
        self.taken, self.proposed, self.answered = np.zeros((3, MAX_KEYS + 1, MAX_ACTIONS + 1))
        self.delays = np.zeros((MAX_KEYS + 1, _DELAY_BINS))
        self.latest: Decision | None = None
        self.weighted = False
        self.foreign_label: str | None = None
        self.letters: deque[DeadLetter] = deque(maxlen=_SHOWN_LETTERS)
        self.letter_counts = Counter[int]()
        self.missed_outcomes = 0
        self._decayed_counts, self._decayed_at = np.zeros(MAX_KEYS + 1), 0
        self._sequences: dict[int, tuple[str, int]] = {}
        self._letters_seen: OrderedDict[int, None] = OrderedDict()

    @property
    def chargebacks(self) -> bool:
        return self._told_chargebacks or self._signs.chargebacks

    def add_decisions(self, decisions: Sequence[Decision], written: Ints, now: int) -> None:
        """`written` are the records' timestamps."""
        if not decisions:
            return
        self.latest = decisions[-1]
        keys = self.keys.number([each.key for each in decisions])
        actions = self._numbered(self.latest, [each.action for each in decisions])
        shadowed = np.array([each.proposed is not None for each in decisions])
        proposed = self.actions.number([each.proposed or each.action for each in decisions])
        columns = [
            np.ones(len(keys)),
            self._flags[actions],
            self._flags[self.actions.number([each.baseline for each in decisions])],
            [each.audit for each in decisions],
            shadowed,
            self._flags[proposed],
        ]
        times = np.array([each.time for each in decisions], np.int64)
        sums = np.array(columns, np.float64).T
        self.timeline.add(keys, times, 0, sums)
        self.mature.add_decisions(keys, decisions, sums)
        self.models.add_decisions(decisions, times)
        self._signs.add_decisions(decisions)
        np.add.at(self.taken, (keys, actions), 1.0)
        np.add.at(self.proposed, (keys, proposed), 1.0)
        self._decayed_counts, self._decayed_at = self._decayed(now), now
        np.add.at(
            self._decayed_counts, keys, np.exp(np.minimum(written - now, 0) / RATE_MILLISECONDS)
        )
        self._add_scores(keys, decisions)

    def add_outcomes(self, partition: int, outcomes: Iterable[Outcome]) -> None:
        if not (fresh := self._unrepeated(partition, outcomes)):
            return
        self._signs.add_outcomes(fresh)
        self._add_revisions(partition, fresh, 1)
        superseded = [
            msgspec.structs.replace(each, **msgspec.structs.asdict(each.previous))
            for each in fresh
            if each.previous
        ]
        if superseded:
            self._add_revisions(partition, superseded, -1)
        if first := [each for each in fresh if each.status == "labelled"]:
            delays = np.array([max(each.label_time - each.time, 1) for each in first], np.float64)
            bins = np.minimum(np.rint(np.log2(delays) * DELAY_STEPS), _DELAY_BINS - 1)
            keys = self.keys.number([each.key for each in first])
            np.add.at(self.delays, (keys, bins.astype(np.int64)), 1.0)

    def add_letters(self, letters: Iterable[DeadLetter]) -> None:
        for letter in letters:
            source, seen = hash((letter.topic, letter.partition, letter.offset)), self._letters_seen
            if source in seen:
                continue
            seen[source] = None
            if len(seen) > _REMEMBERED_LETTERS:
                seen.popitem(last=False)
            self.letter_counts[int(self.kinds.number([letter.kind])[0])] += 1
            self.letters.appendleft(letter)

    def rates(self, now: int) -> Floats:
        """Decisions a second, by key."""
        return self._decayed(now) * 1000 / RATE_MILLISECONDS

    def _decayed(self, now: int) -> Floats:
        return self._decayed_counts * float(
            np.exp(min(self._decayed_at - now, 0) / RATE_MILLISECONDS)
        )

    def _numbered(self, example: Decision | Outcome, actions: list[str]) -> Ints:
        """The first message's probabilities give the actions their order."""
        if not self.actions.numbers:
            self.actions.number(list(example.probabilities))
        return self.actions.number(actions)

    def _add_scores(self, keys: Ints, decisions: Sequence[Decision]) -> None:
        start = 0
        runs = itertools.groupby(decisions, lambda each: (each.versions.models, len(each.scores)))
        for (models, width), run in runs:
            scores = [each.scores for each in run]
            if width:
                self.drift.add(models, keys[start : start + len(scores)], np.array(scores))
            start += len(scores)

    def _unrepeated(self, partition: int, outcomes: Iterable[Outcome]) -> list[Outcome]:
        job, last = self._sequences.get(partition, (None, -1))
        fresh = []
        for outcome in outcomes:
            if outcome.job == job:
                if outcome.sequence <= last:
                    continue
                self.missed_outcomes += outcome.sequence - last - 1
            job, last = outcome.job, outcome.sequence
            fresh.append(outcome)
        if job is not None:
            self._sequences[partition] = job, last
        return fresh

    def _add_revisions(self, partition: int, outcomes: list[Outcome], sign: int) -> None:
        keys = self.keys.number([each.key for each in outcomes])
        actions = self._numbered(outcomes[0], [each.action for each in outcomes])
        baseline_blocked = self._flags[self.actions.number([each.baseline for each in outcomes])]
        # None becomes NaN.
        paid, expected, baseline_cost, proposed_cost, limited_cost, weight = np.array(
            list(map(_PRICES, outcomes)), np.float64
        ).T
        cost = np.where(np.isnan(expected), paid, expected)
        limited_cost = np.where(np.isnan(limited_cost), baseline_cost, limited_cost)
        # A held-out event stands for itself, which was allowed, and for those that were blocked.
        held = np.array([each.held_back is not None for each in outcomes])
        blocked = np.where(held, 1 - 1 / weight.clip(1), self._flags[actions])
        labels = [each.label for each in outcomes]
        if foreign := set(labels) - {None, *self._labels}:
            self.foreign_label = foreign.pop()
        labelled = np.array([label is not None for label in labels])
        negative = np.array([label == self._labels[0] for label in labels])
        answered = labelled | ~np.isnan(cost)
        self.weighted |= bool((weight != 1).any())
        weighted = [
            cost,
            baseline_cost,
            answered & np.isnan(baseline_cost),
            proposed_cost,
            np.where(np.isnan(proposed_cost), 0, limited_cost),
        ]
        for truth in (negative, labelled & ~negative):
            weighted += [truth, truth * blocked, truth * baseline_blocked]
        assumed = [sign > 0 and each.status == "assumed" for each in outcomes]
        columns = np.vstack([answered, assumed, np.nan_to_num(weighted) * weight])
        times = np.array([each.time for each in outcomes], np.int64)
        self.timeline.add(keys, times, Sums._fields.index("labelled"), sign * columns.T)
        self.mature.add_outcomes(keys, partition, outcomes, columns.T, negative, sign)
        self.models.add_outcomes(outcomes, sign)
        np.add.at(self.answered, (keys, actions), answered * float(sign))

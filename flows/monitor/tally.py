"""Decisions, outcomes and dead letters, summed as they arrive in bounded memory."""

import itertools
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from flows.codecs.outputs import FeedbackSigns
from flows.messages import DeadLetter, Decision, Outcome
from flows.monitor import measures
from flows.monitor.attention.actions import ActionTally
from flows.monitor.drift import ScoreDrift
from flows.monitor.mature import MatureTally
from flows.monitor.measures import field
from flows.monitor.models import ModelTally
from flows.monitor.recent import Newest, Recent
from flows.monitor.revisions import Revisions
from flows.monitor.sums import DECIDED_WIDTH, LABELLED_WIDTH, WIDTH
from flows.monitor.timeline import Timeline
from flows.settings.names import Naming
from learners.arrays import Bools, Floats, Ints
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
        self.timeline = Timeline(MAX_KEYS + 1, WIDTH)
        """All that was read, by the events' time."""
        self.decided, self.labelled = Recent(DECIDED_WIDTH), Recent(LABELLED_WIDTH)
        """By the events' time, and by when their labels came."""
        self.newest_event, self.newest_label = Newest(), Newest()
        self.revisions = Revisions()
        self.models, self.by_action = ModelTally(), ActionTally()
        self.drift = ScoreDrift(MAX_KEYS + 1)
        # [key, action], each.
        self.taken, self.proposed, self.answered = np.zeros((3, MAX_KEYS + 1, MAX_ACTIONS + 1))
        self.delays = np.zeros((MAX_KEYS + 1, _DELAY_BINS))
        self.latest: Decision | None = None
        self.weighted = False
        self.foreign_label: str | None = None
        self.letters: deque[DeadLetter] = deque(maxlen=_SHOWN_LETTERS)
        self.letter_counts = Counter[int]()
        self._decayed_counts, self._decayed_at = np.zeros(MAX_KEYS + 1), 0
        self._letters_seen: OrderedDict[int, None] = OrderedDict()

    @property
    def chargebacks(self) -> bool:
        return self._told_chargebacks or self._signs.chargebacks

    def add_decisions(self, decisions: Sequence[Decision], written: Ints, now: int) -> None:
        """Of one partition. `written` are the records' timestamps."""
        if not decisions:
            return
        self.latest = decisions[-1]
        keys, times = self.keys.number(field(decisions, "key")), field(decisions, "time")
        actions = self._numbered(self.latest, field(decisions, "action"))
        proposed = self.actions.number([each.proposed or each.action for each in decisions])
        sums = measures.of_decisions(decisions, self._add_scores(keys, decisions), self._flagged)
        self.newest_event.add(self.latest.offsets.partition, times)
        self._move_on()
        self.timeline.add(keys, when := np.array(times, np.int64), 0, sums)
        self.decided.add(keys, when, sums)
        self.by_action.add_decisions(decisions, keys, actions, proposed, when, self.decided.end)
        self.mature.add_decisions(keys, decisions, sums)
        self.models.add_decisions(decisions, when)
        self._signs.add_decisions(decisions)
        np.add.at(self.taken, (keys, actions), 1.0)
        np.add.at(self.proposed, (keys, proposed), 1.0)
        self._decayed_counts, self._decayed_at = self._decayed(now), now
        np.add.at(
            self._decayed_counts, keys, np.exp(np.minimum(written - now, 0) / RATE_MILLISECONDS)
        )

    def add_outcomes(self, partition: int, outcomes: Iterable[Outcome]) -> None:
        fresh, times = self.revisions.counted(partition, outcomes)
        if not fresh:
            return
        self._signs.add_outcomes(fresh)
        self.newest_label.add(partition, field(fresh, "label_time"))
        self._move_on()
        self._add_revisions(partition, fresh, when := np.array(times, np.int64), 1)
        superseded = [
            msgspec.structs.replace(
                each, status="corrected", **msgspec.structs.asdict(each.previous)
            )
            for each in fresh
            if each.previous
        ]
        if superseded:
            revising = [each.previous is not None for each in fresh]
            self._add_revisions(partition, superseded, when[revising], -1)
        if first := [each for each in fresh if each.status == "labelled"]:
            delays = np.array([max(each.label_time - each.time, 1) for each in first], np.float64)
            bins = np.minimum(np.rint(np.log2(delays) * DELAY_STEPS), _DELAY_BINS - 1)
            keys = self.keys.number(field(first, "key"))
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

    def _flagged(self, actions: Sequence[str]) -> Bools:
        return np.asarray(self._flags[self.actions.number(actions)])

    def _move_on(self) -> None:
        """Labels that have stopped leave their window, but late ones push out no decision."""
        event, label = self.newest_event.time, self.newest_label.time
        self.labelled.end = max(each for each in (event, label) if each is not None)
        self.decided.end = self.labelled.end if event is None else event

    def _add_scores(self, keys: Ints, decisions: Sequence[Decision]) -> Floats:
        """Returns the models' mean chance that each event is not negative."""
        start, risks, classes = 0, np.full(len(keys), np.nan), len(self._labels)
        runs = itertools.groupby(decisions, lambda each: (each.versions.models, len(each.scores)))
        for (models, width), run in runs:
            scores = np.array(field(run, "scores"))
            rows = slice(start, start := start + len(scores))
            if width:
                self.drift.add(models, keys[rows], scores)
                risks[rows] = (scores if classes == 2 else 1 - scores[:, ::classes]).mean(axis=1)
        return risks

    def _add_revisions(
        self, partition: int, outcomes: list[Outcome], label_times: Ints, sign: int
    ) -> None:
        keys = self.keys.number(field(outcomes, "key"))
        actions = self._numbered(outcomes[0], field(outcomes, "action"))
        labels = field(outcomes, "label")
        if foreign := set(labels) - {None, *self._labels}:
            self.foreign_label = foreign.pop()
        negative = np.array([label == self._labels[0] for label in labels])
        sums = measures.of_outcomes(outcomes, negative, self._flagged)
        self.weighted |= any(each.weight != 1 for each in outcomes)
        times = np.array(field(outcomes, "time"), np.int64)
        self.timeline.add(keys, times, DECIDED_WIDTH, sign * sums)
        self.labelled.add(keys, label_times, sign * sums)
        self.by_action.add_outcomes(actions, times, sign * sums)
        self.mature.add_outcomes(keys, partition, outcomes, sums, negative, sign)
        self.models.add_outcomes(outcomes, sign)
        np.add.at(self.answered, (keys, actions), sign * sums[:, 0])

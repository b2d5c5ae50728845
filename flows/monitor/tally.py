"""Decisions, outcomes and dead letters, summed as they arrive in bounded memory."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from flows.codecs.outputs import FeedbackSigns
from flows.messages import Decision, Outcome
from flows.monitor import measures
from flows.monitor.attention.actions import ActionTally
from flows.monitor.drift import ScoreDrift
from flows.monitor.letters import Letters
from flows.monitor.marks import Marks
from flows.monitor.mature import MatureTally
from flows.monitor.measures import field
from flows.monitor.models import ModelTally
from flows.monitor.recent import Newest, Recent
from flows.monitor.revisions import Revisions
from flows.monitor.sums import DECIDED_WIDTH, LABELLED_WIDTH, WIDTH
from flows.monitor.timeline import Timeline, lazy_zeros
from flows.settings.names import Naming
from learners.arrays import Bools, Floats, Ints

MAX_KEYS = 10_000
MAX_ACTIONS = 100
RATE_MILLISECONDS = 10_000
"""The time constant of the exponential moving average of the decision rate."""
DELAY_STEPS = 8
"""Bins for each doubling of the label delay, which keeps quantiles within 5%."""
_DELAY_BINS = 40 * DELAY_STEPS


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
    """Running totals of the job's output."""

    def __init__(
        self, naming: Naming, chargebacks: bool | None = None, events_topic: str = ""
    ) -> None:
        """Unless it is told whether labels are `chargebacks`, the messages may show it."""
        self.naming, self._told_chargebacks, self._signs = naming, chargebacks, FeedbackSigns()
        self.keys, self.actions = NameIndex(MAX_KEYS), NameIndex(MAX_ACTIONS)
        self.timeline = Timeline(MAX_KEYS + 1, WIDTH)
        """All that was read, by the events' time."""
        self.decided, self.labelled = Recent(DECIDED_WIDTH), Recent(LABELLED_WIDTH)
        """By the events' time, and by when their labels came."""
        self.newest_event, self.newest_label = Newest(), Newest()
        self.revisions = Revisions()
        self.mature, self.models, self.by_action = MatureTally(), ModelTally(), ActionTally()
        self.letters, self.marks = Letters(events_topic), Marks()
        self.drift = ScoreDrift(MAX_KEYS + 1)
        # [key, action], each.
        self.taken, self.proposed, self.answered = lazy_zeros(3, MAX_KEYS + 1, MAX_ACTIONS + 1)
        self.delays = lazy_zeros(MAX_KEYS + 1, _DELAY_BINS)
        self.latest: Decision | None = None
        self.latest_written = -1
        self.shadow = False
        """Whether the latest decision that a learner made was in shadow mode."""
        self.weighted = False
        self.foreign_label: str | None = None
        self._decayed_counts, self._decayed_at = np.zeros(MAX_KEYS + 1), 0

    @property
    def chargebacks(self) -> bool:
        return self._signs.chargebacks if self._told_chargebacks is None else self._told_chargebacks

    def add_decisions(self, decisions: Sequence[Decision], written: Ints, now: int) -> None:
        """Of one partition. `written` are the records' timestamps."""
        if not decisions:
            return
        last = decisions[-1]
        if self.latest is None or written[-1] >= self.latest_written:
            self.latest, self.latest_written = last, int(written[-1])
            if scored := next((each for each in reversed(decisions) if each.scores), None):
                self.shadow = scored.proposed is not None
        keys, times = self.keys.number(field(decisions, "key")), field(decisions, "time")
        actions = self._numbered(last, field(decisions, "action"))
        proposed = self.actions.number([each.proposed or each.action for each in decisions])
        sums = measures.of_decisions(decisions, self._add_scores(keys, decisions), self._flagged)
        self.newest_event.add(last.offsets.partition, times)
        self._move_on()
        self.timeline.add(keys, when := np.array(times, np.int64), 0, sums)
        self.decided.add(keys, when, sums)
        if self._told_chargebacks is not False:
            self.mature.add_decisions(keys, decisions, sums)
        self.models.add_decisions(decisions, when)
        self.by_action.add_decisions(keys, actions, proposed, when, self.decided.end)
        self.marks.add_decisions(decisions)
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

    def rates(self, now: int) -> Floats:
        """Decisions a second, by key."""
        return self._decayed(now) * 1000 / RATE_MILLISECONDS

    def _decayed(self, now: int) -> Floats:
        return self._decayed_counts * float(
            np.exp(min(self._decayed_at - now, 0) / RATE_MILLISECONDS)
        )

    def _numbered(self, example: Decision | Outcome, actions: list[str]) -> Ints:
        """The first message's probabilities name the actions, in their order."""
        if not self.actions.numbers:
            self.actions.number(list(example.probabilities) or self.naming.actions)
            self.naming = replace(self.naming, actions=tuple(self.actions.numbers))
        return self.actions.number(actions)

    def _flagged(self, actions: Sequence[str]) -> Bools:
        return np.isin(self.actions.number(actions), self.naming.roles.flagging)

    def _move_on(self) -> None:
        """Labels that have stopped leave their window, but late ones push out no decision."""
        event, label = self.newest_event.time, self.newest_label.time
        self.labelled.end = max(each for each in (event, label) if each is not None)
        self.decided.end = self.labelled.end if event is None else event

    def _add_scores(self, keys: Ints, decisions: Sequence[Decision]) -> Floats:
        """Returns the models' mean chance that each event is not negative."""
        start, risks, classes = 0, np.full(len(keys), np.nan), len(self.naming.labels)
        harmless = self.naming.roles.harmless or 0
        runs = itertools.groupby(decisions, lambda each: (each.versions.models, len(each.scores)))
        for (models, width), run in runs:
            scores = np.array(field(run, "scores"))
            rows = slice(start, start := start + len(scores))
            if width:
                self.drift.add(models, keys[rows], scores)
                if classes == 2:
                    risks[rows] = abs(harmless - scores.mean(axis=1))
                elif width % classes == 0:
                    risks[rows] = 1 - scores[:, harmless::classes].mean(axis=1)
        return risks

    def _add_revisions(
        self, partition: int, outcomes: list[Outcome], label_times: Ints, sign: int
    ) -> None:
        keys = self.keys.number(field(outcomes, "key"))
        actions = self._numbered(outcomes[0], field(outcomes, "action"))
        labels, known, roles = field(outcomes, "label"), self.naming.labels, self.naming.roles
        if foreign := set(labels) - {None, *known}:
            self.foreign_label = foreign.pop()
        harmless = known[roles.harmless or 0]
        negative = np.array([label == harmless for label in labels])
        is_classed = roles.is_plain and not foreign
        sums = measures.of_outcomes(outcomes, negative if is_classed else None, self._flagged)
        self.weighted |= any(each.weight != 1 for each in outcomes)
        times = np.array(field(outcomes, "time"), np.int64)
        self.timeline.add(keys, times, DECIDED_WIDTH, sign * sums)
        self.labelled.add(keys, label_times, sign * sums)
        if self._told_chargebacks is not False:
            self.mature.add_outcomes(keys, partition, outcomes, sums, negative, sign)
        self.models.add_outcomes(outcomes, sign)
        self.by_action.add_outcomes(actions, times, sign * sums)
        np.add.at(self.answered, (keys, actions), sign * sums[:, 0])

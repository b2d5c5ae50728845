"""With chargebacks: the fast labels of reviewed events, which depend on a learner's own actions."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flows.backtest.batches import TableBatch
from flows.settings.setup import Setup
from learners.arrays import Bools
from learners.engine.inputs import Labels, ScoredBatch, selected
from learners.engine.results import Decisions, joined
from producers.messages.times import LATEST, duration

Decide = Callable[[ScoredBatch], Decisions]


class _Verdict(NamedTuple):
    time: int
    id: str
    key: str
    label: int


def reviewed_actions(setup: Setup) -> Bools:
    """By action: whether its label comes after `feedback.review_delay`."""
    labelled = setup.engine.sampling.labelled_actions & (setup.problem.feedback == "chargeback")
    return np.asarray(labelled & (np.arange(len(labelled)) != setup.problem.costs.allow))


class Reviews:
    """Adds each reviewed event's true label to the stream, after the messages of the same time."""

    def __init__(self, setup: Setup, decide: Decide) -> None:
        self._decide, self._reviewed = decide, reviewed_actions(setup)
        self._delay = duration(setup.settings.feedback.review_delay)
        self._rank = int(setup.source_ranks(["review"])[0])
        self._waiting = deque[_Verdict]()
        self._empty: ScoredBatch | None = None

    def decide(self, batch: TableBatch) -> Decisions:
        """In parts so short that no verdict falls due within its own event's part."""
        scored, times, start = batch.scored, batch.scored.step_times, 0
        self._empty, made, done = scored.between(0, 0), [], 0
        while start < len(times):
            end = int(times.searchsorted(times[start] + self._delay, "right"))
            part = scored.between(start, end)
            made.append(self._decide(self._with_verdicts(part, int(times[end - 1]))))
            events, truth = part.events, batch.truth[done : done + len(part.events.ids)]
            for row in np.flatnonzero(self._reviewed[made[-1].table["action"]] & (truth >= 0)):
                due = min(int(events.times[row]) + self._delay, LATEST)
                self._waiting.append(_Verdict(due, events.ids[row], events.keys[row], truth[row]))
            start, done = end, done + len(truth)
        return joined(made) if made else self._decide(scored)

    def finish(self) -> None:
        if self._empty and self._waiting:
            self._decide(self._with_verdicts(self._empty, LATEST + 1))

    def _with_verdicts(self, part: ScoredBatch, before: int) -> ScoredBatch:
        due = []
        while self._waiting and self._waiting[0].time < before:
            due.append(self._waiting.popleft())
        if not due:
            return part
        times, ids, keys, values = zip(*due, strict=True)
        own = part.labels
        assert own.ranks is not None
        labels = Labels(
            [*own.ids, *ids],
            [*own.keys, *keys],
            np.append(own.times, times),
            np.append(own.values, values),
            np.append(own.costs, np.zeros(len(due))),
            losses=None if own.losses is None else np.append(own.losses, [np.nan] * len(due)),
            ranks=np.append(own.ranks, [self._rank] * len(due)),
        )
        places = part.step_times.searchsorted(times, "right")
        steps = np.insert(part.steps, places, ~(len(own.ids) + np.arange(len(due))))
        # The engine takes labels in the order of their steps.
        order = ~steps[steps < 0]
        steps[steps < 0] = ~np.arange(len(order))
        return part._replace(labels=selected(labels, order), steps=steps)

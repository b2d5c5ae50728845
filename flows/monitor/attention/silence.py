"""Labels that have stopped, judged by their usual rhythm."""

from collections.abc import Iterator

import numpy as np

from flows.monitor.attention import alerts
from flows.monitor.attention.changes import DAY
from flows.monitor.attention.evidence import needed_evidence, ratios, summed
from flows.monitor.attention.history import Finding, History
from flows.monitor.concerns import Concern
from flows.monitor.recent import LONGEST
from flows.monitor.tally import RATE_MILLISECONDS
from flows.text import count, span
from learners.arrays import Floats, Ints
from producers.messages.times import duration

STOPPED = "Labels have stopped"
_LEAST_SILENCE = duration("1m")
_PAUSES = 3
"""A silence is unusual at this many times the longest pause."""


def stopped(history: History, now: int) -> Iterator[Finding]:
    """For all keys or, if others still get theirs, for single ones. Assumed labels are none."""
    cells, tally = history.labels, history.tally
    labels = history.acted.sums.labels - cells.sums[:, -1]
    if not (real := labels > 0.5).any():
        yield from _long_silent(history)
        return
    # A decision's outcome is written after it, which in a fast replay is days of the stream.
    unread = tally.rates(now)[: len(history.names)] * RATE_MILLISECONDS / 1000
    overall = _Rhythm(history, cells.starts[real], np.zeros(real.sum(), np.int64), labels[real], 1)
    everyone = np.zeros_like(history.events.keys)
    if found := list(overall.silences(everyone, unread.sum(keepdims=True), 0)):
        yield from found
        return
    yield from _alert(history, overall, unread.sum())
    keyed = _Rhythm(history, cells.starts[real], cells.keys[real], labels[real], len(unread))
    yield from keyed.silences(history.events.keys, unread, int(overall.usual_pause[0]))


class _Rhythm:
    """When each key's labels came."""

    def __init__(
        self, history: History, starts: Ints, keys: Ints, labels: Floats, count: int
    ) -> None:
        self._history, self._is_overall = history, count == 1
        self.labels = summed(keys, labels, count)
        periods = np.unique(starts)
        ends = starts + history.tally.labelled.widths(periods)[np.searchsorted(periods, starts)]
        order = np.argsort(keys.astype(np.int16), kind="stable")
        keys, self.starts, ends = keys[order], starts[order], ends[order]
        self.pauses = np.r_[0, (self.starts[1:] - ends[:-1]) * (keys[1:] == keys[:-1])]
        """Before each cell. In long periods, they were longer than can be seen."""
        self.last, self.usual_pause = np.full(count, ends.min()), np.zeros(count, np.int64)
        np.maximum.at(self.last, keys, ends)
        np.maximum.at(self.usual_pause, keys, self.pauses)
        # Before a second batch has come, only the first one's delays tell the rhythm.
        spread = history.delay(0.95) - history.delay(0.05)
        self.usual_pause = self.usual_pause.clip(spread - (ends.max() - starts.min()))

    def silences(self, keys: Ints, unread: Floats, least_pause: int) -> Iterator[Finding]:
        """`keys` are those of the decisions' cells."""
        history, size = self._history, len(self.last)
        events, end, delay = history.events, history.tally.decided.end, history.delay(0.5)
        answered = events.starts < self.last[keys] - delay
        is_due = events.starts < history.tally.decided.window_start(delay + 1)
        decisions = history.decided.decisions
        before = summed(keys, decisions * answered, size)
        due = (summed(keys, decisions * (is_due & ~answered), size) - unread).clip(0)
        # The log of the chance that all labels fell among the earlier events.
        evidence = np.minimum(self.labels, before) * np.log1p(ratios(due, before))
        pause = np.maximum(self.usual_pause, least_pause)
        unusual = end - self.last > np.maximum(_PAUSES * pause, _LEAST_SILENCE)
        for key in np.flatnonzero(unusual & (evidence > 2 * needed_evidence(size))).tolist():
            expected = due[key] * min(self.labels[key] / before[key], 1)
            detail = (
                f"No label for {span(end - self.last[key])}, where about {count(expected)} "
                "were due. Look at the labels' producer."
            )
            whose = history.name(None if self._is_overall else key)
            yield Finding(_stop(detail, whose, int(self.last[key])), evidence[key])


def _alert(history: History, overall: _Rhythm, unread: float) -> Iterator[Finding]:
    """BoltzflowLabelsStopped."""
    end, last = history.tally.decided.end, int(overall.last[0])
    pauses = overall.pauses[overall.starts > end - alerts.PAUSES_WITHIN]
    patience = alerts.LONG_SILENCE if (pauses >= alerts.SILENCE).any() else alerts.SILENCE
    if end - last >= patience and _events_come(history, unread):
        yield alerts.untested(_stop(f"No label for {span(end - last)}.", history.name(None), last))


def _long_silent(history: History) -> Iterator[Finding]:
    """The last label is older than the periods that are kept."""
    tally = history.tally
    has_forgotten = history.first_events.min() <= tally.decided.end - LONGEST + DAY
    if has_forgotten and tally.delays[: len(history.names)].any() and _events_come(history, 0):
        detail = "No label for over 60 days. Look at the labels' producer."
        yield Finding(_stop(detail, history.name(None), None), 0)


def _events_come(history: History, unread: float) -> bool:
    cells = history.events.since(history.tally.decided.window_start(alerts.SILENCE))
    return bool(cells.sums[:, 0].sum() - unread > alerts.SILENT_EVENTS)


def _stop(detail: str, key: str | None, since: int | None) -> Concern:
    return Concern(STOPPED, detail, key, since, "problem")

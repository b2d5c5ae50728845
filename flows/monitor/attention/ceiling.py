"""False-positive rates above `guards.max_fpr`."""

from collections.abc import Iterator

import numpy as np

from flows.monitor.attention.changes import LONGEST_CHANGE, MARGIN, NOTABLE, RISE, Limit, Series
from flows.monitor.attention.history import Finding, History
from flows.monitor.concerns import Concern
from flows.monitor.sums import ACTED, DECIDED_WIDTH, PROPOSED, Judged
from flows.text import percent
from learners.arrays import Floats

_LIFETIME_MARGIN = 1.1
_NEW_SETTINGS = "settings", "mode", "state"


class Ceiling:
    """The rate that the guard steers: of the proposals in shadow mode, and else of the actions."""

    def __init__(self, history: History, most: float) -> None:
        self._history, self.most = history, most
        self.recent = _guarded(history.labels.sums)
        """[false positives or negatives, cell]"""
        # Earlier settings may have had another ceiling, or none.
        if changes := [each.time for each in history.marks if each.kind in _NEW_SETTINGS]:
            self.recent *= history.labels.starts >= changes[-1] + history.delay(0.95)
            self._lifetime = np.array([history.by_key(history.labels, one) for one in self.recent])
        else:
            self._lifetime = _guarded(history.tally.timeline.totals()[:, DECIDED_WIDTH:])
        self._life = "under these settings" if changes else "in all"

    def findings(self) -> Iterator[Finding]:
        """The guard holds a key's lifetime rate, so a shorter while gets more room."""
        side, most, end = self._history.acted, self.most, self._history.tally.labelled.end
        keys = np.flatnonzero(side.tells_rates)
        alarms, negatives = self._lifetime[:, keys]
        sums = alarms, negatives, alarms
        lifetime = Series(np.full(len(keys), end), keys, sums, side.weights, end)
        lately = Limit(MARGIN * most, min(NOTABLE * most, (1 + most) / 2))
        recent = side.rate(*self.recent).changes(RISE, lately)
        for change in recent:
            yield Finding(self.concern(change.key, change.since), change.evidence)
        for change in lifetime.changes(RISE, Limit(most, _LIFETIME_MARGIN * most)):
            if all(change.key != each.key for each in recent):
                yield Finding(self.concern(change.key, None), change.evidence)

    def concern(self, key: int | None, since: int | None) -> Concern:
        history, cells = self._history, self._history.labels
        chosen = history.acted.tells_rates & (key is None or np.arange(len(history.names)) == key)
        start = history.tally.labelled.end - LONGEST_CHANGE if since is None else since
        recent = _rate(self.recent[:, chosen[cells.keys] & (cells.starts >= start)])
        name = "The proposals' false-positive rate" if history.proposed else "False-positive rate"
        rates = {
            "in the last week" if since is None else "lately": recent,
            self._life: _rate(self._lifetime[:, chosen]),
        }
        known = [f"{percent(rate)} {when}" for when, rate in rates.items() if rate is not None]
        detail = f"{name} {' and '.join(known)}, against a max_fpr of {percent(self.most)}."
        return Concern(f"{name} is over its ceiling", detail, history.name(key), since, "problem")


def _guarded(sums: Floats) -> Floats:
    """In shadow mode the action is the baseline's, which the ceiling does not hold."""
    acted, proposed = (Judged(*sums[:, side].T) for side in (ACTED, PROPOSED))
    alarms = acted.false_positives - proposed.baseline_false_positives + proposed.false_positives
    return np.array([alarms, acted.negatives])


def _rate(sums: Floats) -> float | None:
    alarms, negatives = sums.sum(axis=1)
    return float(np.clip(alarms / negatives, 0, 1)) if negatives > 0.5 else None

"""Recent sums by action, which the sums by key do not tell apart."""

import numpy as np

from flows.monitor.recent import Recent
from flows.monitor.sums import Judged
from learners.arrays import Floats, Ints

MOST_ACTIONS = 128
"""More than a tally numbers."""
_TRUTHS = [Judged._fields.index(name) for name in ("negatives", "positives")]


class ActionTally:
    """How often each action was taken and labelled, by the events' time."""

    def __init__(self) -> None:
        self.taken = Recent(3)
        """With the action as the key: decisions, and their negative and positive labels."""
        self.proposed = Recent(1)
        """With `key * MOST_ACTIONS + action` as the key: what a capacity counts."""

    def add_decisions(
        self, keys: Ints, actions: Ints, proposed: Ints, times: Ints, end: int
    ) -> None:
        """`end` is the time that the events have reached."""
        self.taken.end = self.proposed.end = end
        self.taken.add(actions, times, np.tile([1.0, 0, 0], (len(times), 1)))
        self.proposed.add(keys * MOST_ACTIONS + proposed, times, np.ones((len(times), 1)))

    def add_outcomes(self, actions: Ints, times: Ints, sums: Floats) -> None:
        """sums[outcome] begin with `Judged`."""
        self.taken.add(actions, times, np.pad(sums[:, _TRUTHS], ((0, 0), (1, 0))))

"""What each action costs for each label, and which actions flag an event."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from learners.arrays import Bools, Floats, Ints


class RoleIndices(NamedTuple):
    """The label that is negative, and what each action does to an event."""

    harmless: int
    allow: int
    flagging: tuple[int, ...]
    """They make a negative a false positive."""
    blocking: tuple[int, ...]
    """Those of them that a threshold takes. Any other action is a review."""

    @classmethod
    def by_position(cls, labels: int, actions: int) -> "RoleIndices":
        """With two labels only the second action flags, and with more, all but the first."""
        flagging = tuple(range(1, actions if labels > 2 else min(actions, 2)))
        return cls(0, 0, flagging, flagging)


class CostModel:
    """An event's cost of each action for each label: `fixed`, plus each field's amount times that
    field's slope. All three are matrices [label, action]."""

    def __init__(
        self,
        fixed: ArrayLike,
        slopes: Mapping[str, ArrayLike] = {},
        roles: RoleIndices | None = None,
    ) -> None:
        self.fixed: Floats = np.ascontiguousarray(fixed, np.float64)
        self.slopes = {field: np.asarray(slope, np.float64) for field, slope in slopes.items()}
        self.fields = tuple(slopes)
        """Without any, every event has the same costs."""
        self.matrix: Floats = sum(self.slopes.values(), self.fixed)
        """The costs of every event, or else of one whose amounts are all 1."""
        labels, actions = self.matrix.shape
        self.roles = roles or RoleIndices.by_position(labels, actions)
        self.harmless, self.allow = self.roles.harmless, self.roles.allow
        self.flags: Bools = np.isin(range(actions), self.roles.flagging)
        self.blocks: Bools = np.isin(range(actions), self.roles.blocking)

    @property
    def reveals_labels(self) -> bool:
        """Whether what an action cost tells the label, but for a coincidence of amounts."""
        terms = np.stack([self.fixed, *self.slopes.values()], axis=2)
        return all(len(np.unique(cells, axis=0)) == len(cells) for cells in terms.swapaxes(0, 1))

    @property
    def can_be_negative(self) -> bool:
        return any(terms.min() < 0 for terms in (self.fixed, *self.slopes.values()))

    def matrices(self, amounts: Floats | None) -> Floats:
        """[event, label, action] from amounts[event, field], or one matrix for all events."""
        costs = self.fixed[None]
        for place, slope in enumerate(self.slopes.values()):
            assert amounts is not None
            costs = costs + amounts[:, place, None, None] * slope
        return costs

    def cheapest_actions(self, belief: Floats, amounts: Floats | None = None) -> Ints:
        return cheapest_actions(belief, self.matrices(amounts))

    def risk(self, belief: Floats) -> Floats:
        """The chance that each event is not negative."""
        if belief.shape[1] == 2:
            return belief[:, 1 - self.harmless] + 0.0
        before, after = belief[:, : self.harmless], belief[:, self.harmless + 1 :]
        return np.asarray(before.sum(axis=1) + after.sum(axis=1))

    def threshold_actions(self, belief: Floats, matrices: Floats, threshold: float) -> Ints:
        """The cheapest block where the risk is above the threshold. Other events are allowed."""
        cheapest = cheapest_actions(belief, matrices[:, :, self.blocks])
        blocks = np.flatnonzero(self.blocks)[cheapest]
        return np.where(self.risk(belief) > threshold, blocks, self.allow)

    def with_real_losses(
        self, costs: Floats, labels: Ints, actions: Ints, losses: Floats
    ) -> Floats:
        """costs[event, action] under each event's label, with the mistake priced at its real loss.

        The mistake is to allow a positive, or to block a negative. A loss is NaN where none is
        known. A loss of zero after the right action says nothing of what the mistake would cost.
        """
        allows = np.arange(len(self.blocks)) == self.allow
        mistakes = np.where((labels == self.harmless)[:, None], self.blocks, allows)
        told = (losses > 0) | ((losses == 0) & mistakes[np.arange(len(actions)), actions])
        return np.where(mistakes & told[:, None], losses[:, None], costs)


def matrix_numbers(matrices: Floats, events: Ints) -> Ints:
    """Which of these matrices is each event's: its own, or the one that all share."""
    return events if len(matrices) > 1 else np.zeros_like(events)


def cheapest_actions(belief: Floats, matrices: Floats) -> Ints:
    """The action of least expected cost for each row of class probabilities; first wins ties.

    Not a matrix product, which may round a row differently in batches of different sizes.
    """
    expected = belief[:, :1] * matrices[:, 0]
    for label in range(1, matrices.shape[1]):
        expected += belief[:, label : label + 1] * matrices[:, label]
    return np.asarray(expected.argmin(axis=1), np.int64)

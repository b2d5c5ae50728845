"""What each action costs for each label, and which actions flag an event."""

import numpy as np
from numpy.typing import ArrayLike

from learners.arrays import Bools, Floats, Ints


class CostModel:
    """The cost of each action for each label. The first label is negative; the first action allows.

    Every event has the same `matrix[label, action]`.
    """

    def __init__(self, matrix: ArrayLike) -> None:
        self.matrix: Floats = np.ascontiguousarray(matrix, np.float64)
        self.flags = flagging_actions(*self.matrix.shape)

    @property
    def reveals_labels(self) -> bool:
        """Whether what an action cost always tells the label."""
        return all(len(set(column)) == len(column) for column in self.matrix.T.tolist())

    def cheapest_actions(self, belief: Floats) -> Ints:
        """The action of least expected cost for each row of class probabilities; first wins ties.

        Not a matrix product, which may round a row differently in batches of different sizes.
        """
        expected = belief[:, :1] * self.matrix[0]
        for label in range(1, len(self.matrix)):
            expected += belief[:, label : label + 1] * self.matrix[label]
        return np.asarray(expected.argmin(axis=1), np.int64)


def flagging_actions(labels: int, actions: int) -> Bools:
    """By action, whether it calls the event positive.

    With two labels only the second action does, and a third, such as a review, is neither. With
    more labels, every action but the first does.
    """
    flags = np.arange(actions) > 0
    flags[2:] = labels > 2
    return flags

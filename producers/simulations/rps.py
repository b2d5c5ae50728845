"""Rock-paper-scissors against a bad randomiser (Anderson and Hespanha, section 6.1)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MOVES = 3
COSTS = np.array([[0.0, -1.0, 1.0], [1.0, 0.0, -1.0], [-1.0, 1.0, 0.0]])
"""[their move, ours], as rock, paper, scissors: 1 for a loss and -1 for a win."""
CYCLE = 150
HISTORY = 5
CONTEXTS = MOVES**HISTORY


class Game(NamedTuple):
    """The opponent's side of one game."""

    moves: NDArray[np.int64]
    """The opponent's move in each round."""
    contexts: NDArray[np.int64]
    """The opponent's five moves before it, as one number."""


def opponent(rounds: int, switch: int, seed: int) -> Game:
    """Repeats a shuffle of 50 of each move, and from round `switch` on another."""
    random = np.random.default_rng(seed)
    first, second = (random.permutation(CYCLE) % MOVES for _ in range(2))
    turns = np.arange(-HISTORY, rounds)
    moves = np.where(turns < switch, first[turns % CYCLE], second[turns % CYCLE])
    histories = np.lib.stride_tricks.sliding_window_view(moves[:-1], HISTORY)
    return Game(moves[HISTORY:], histories @ MOVES ** np.arange(HISTORY))

"""Running sums over the last 2, 4, 8, ... rounds, among which the Ada learners choose."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from learners.arrays import Floats, Floats32, Ints
from learners.bandits.bandit import Bandit, BanditBatch, BanditOptions, Interval, centred, observed
from learners.bandits.policies import rule_losses
from learners.batch import Batch, drawn_action
from learners.compiled import compiled, inlined, stage
from learners.keyed_state import COUNT, KeyedState
from learners.problem import Problem

# Estimates on this grid add up exactly, so one that leaves a window leaves no residue.
_GRID = 2.0**16
_TIE_BREAK = 2.0**-20
_SHORTEST_SCALED = 32


class WindowOptions(BanditOptions, frozen=True):
    """The options of the bandits that choose a window."""

    interval: Interval = 32_768
    solve_every: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    """Costs received between two searches: 32, or 1 with the paper's constants."""
    horizon: Annotated[int, Meta(ge=4, le=10**15)] = 1_000_000
    """The paper's T, which only its constants use."""


class Windows(NamedTuple):
    """A windowed bandit's constants and state, as its compiled code takes them."""

    lengths: Ints
    rules: Ints
    ties: Floats
    """[cell, action]: too small to outweigh any evidence."""
    floor: float
    """The least probability of an action, μ."""
    damping: float
    """Added to a saved probability, so that one rare action cannot swing a test."""
    solve_every: int
    paper: bool
    # The rest is state, by slot.
    seen: Ints
    places: NDArray[np.uint16]
    """A ring of the latest rounds' cell and action, as one number."""
    estimates: Floats32
    """A ring of their importance-weighted losses."""
    sums: Floats
    """[slot, window, cell, action]."""
    counts: Floats
    """[slot, window, cell]."""
    centres: Floats
    plan: Floats
    """[slot, cell, action]: the probabilities to draw from until the next search."""
    chosen: Ints
    """The length of the window behind the plan."""


class WindowedBandit(Bandit):
    """A bandit that, every few rounds, chooses a window and plans its probabilities from it."""

    Options = WindowOptions
    damping: ClassVar[float]
    """With scaled constants, in multiples of μ."""

    def __init__(self, problem: Problem, options: WindowOptions) -> None:
        super().__init__(problem, options)
        self.lengths = self.window_lengths(options.interval)
        self.floor = self.least_probability(options)
        ties = _TIE_BREAK * self.scaled(self.policies.expected)
        damping = 0.0 if self.paper else self.damping * self.floor
        every = options.solve_every or (1 if self.paper else _SHORTEST_SCALED)
        rules = self.policies.rules
        self._fixed = self.lengths, rules, ties, self.floor, damping, every, self.paper
        cells, actions, longest = self.policies.cells, problem.actions, self.lengths[-1]
        static = np.eye(actions)[self.policies.expected.argmin(axis=1)]
        opening = self.floor + (1 - actions * self.floor) * static
        initial = {
            "seen": np.zeros((), np.int64),
            "places": np.zeros(longest, np.uint16),
            "estimates": np.zeros(longest, np.float32),
            "sums": np.zeros((len(self.lengths), cells, actions)),
            "counts": np.zeros((len(self.lengths), cells)),
            "centres": np.zeros(cells),
            "plan": np.full_like(opening, 1 / actions) if self.paper else opening,
            "chosen": np.zeros((), np.int64),
        }
        limits = {"seen": COUNT, "places": (0, cells * actions - 1), "chosen": COUNT}
        self.state = KeyedState(initial, limits)

    @abstractmethod
    def least_probability(self, options: WindowOptions) -> float:
        """μ."""

    @abstractmethod
    def search(self, windows: Windows, slot: int) -> None:
        """Choose a window, and write the key's plan from it."""

    def window_lengths(self, interval: int) -> Ints:
        doubling = 2 ** np.arange(1, (interval - 1).bit_length())
        if self.paper:
            return doubling
        return np.append(doubling[doubling >= _SHORTEST_SCALED], interval)

    def process(self, batch: Batch) -> None:
        # Searches are rare enough to start from Python, so both learners share one compiled loop.
        rounds, step = self.visible(batch), 0
        stored = Windows._fields[len(self._fixed) :]
        windows = Windows(*self._fixed, *(self.state[name] for name in stored))
        while step < len(rounds.steps):
            step, slot = _process_until_search(rounds, windows, step)
            if slot >= 0:
                self.search(windows, slot)

    def describe(self, slot: int) -> dict[str, Any]:
        return {"window": int(self.state["chosen"][slot]), "least_probability": self.floor}


@stage
def _process_until_search(rounds: BanditBatch, windows: Windows, start: int) -> tuple[int, int]:
    """Take steps until a key's plan is due. Returns the next step, and that key's slot or -1."""
    for index in range(start, len(rounds.steps)):
        step = rounds.steps[index]
        row = step if step >= 0 else rounds.feedback_row[~step]
        slot, cell = rounds.slot[row], rounds.cell[row]
        if step >= 0:
            for action in range(windows.plan.shape[2]):
                rounds.probabilities[row, action] = windows.plan[slot, cell, action]
            rounds.action[row] = drawn_action(rounds.probabilities[row], rounds.draw[row])
            continue
        action, loss, chance = observed(rounds, ~step)
        # The paper weights the reward, 1 - loss.
        loss = loss - 1 if windows.paper else centred(windows.centres, slot, cell, loss)
        _slide(windows, slot, cell, action, loss / (chance + windows.damping))
        if windows.seen[slot] % windows.solve_every == 0:
            return index + 1, slot
    return len(rounds.steps), -1


@inlined
def _slide(windows: Windows, slot: int, cell: int, action: int, loss: float) -> None:
    """Add a round's importance-weighted loss to every window, and drop the round that leaves it."""
    actions, longest, seen = windows.plan.shape[2], windows.places.shape[1], windows.seen[slot]
    estimate = np.float32(np.rint(loss * _GRID) / _GRID)
    for window, length in enumerate(windows.lengths):
        windows.sums[slot, window, cell, action] += estimate
        windows.counts[slot, window, cell] += 1
        if seen >= length:
            old = (seen - length) % longest
            old_cell, old_action = divmod(np.int64(windows.places[slot, old]), actions)
            windows.sums[slot, window, old_cell, old_action] -= windows.estimates[slot, old]
            windows.counts[slot, window, old_cell] -= 1
    windows.places[slot, seen % longest] = cell * actions + action
    windows.estimates[slot, seen % longest] = estimate
    windows.seen[slot] = seen + 1


@compiled
def mean_losses(windows: Windows, slot: int) -> tuple[Ints, Floats]:
    """The rounds in each window that may be searched, and their mean [window, group, rule]."""
    seen, (cells, actions) = windows.seen[slot], windows.ties.shape
    width, rules = windows.rules.shape
    sizes = np.empty(len(windows.lengths), np.int64)
    losses = np.empty((len(sizes), cells // width, rules))
    table = np.empty((cells, actions))
    usable = 0
    for window, length in enumerate(windows.lengths):
        # The paper waits for a window to fill.
        if length > seen and windows.paper:
            break
        sizes[window] = min(length, seen)
        for cell in range(cells):
            for action in range(actions):
                total = windows.sums[slot, window, cell, action] + windows.ties[cell, action]
                table[cell, action] = total / sizes[window]
        rule_losses(windows.rules, table, losses[window])
        usable += 1
        if length >= seen:
            break
    return sizes[:usable], losses[:usable]

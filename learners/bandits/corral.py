"""Corral over copies of BISTRO+ that start at even steps through a horizon (algorithm 4)."""

import math
from typing import NamedTuple

import numpy as np

from learners.arrays import Floats, Ints
from learners.bandits.bandit import Bandit, BanditBatch, BanditOptions, Interval, centred, observed
from learners.bandits.bistro import Bistro, Stream, bistro_probabilities, new_bistro, uniform
from learners.batch import Batch, drawn_action
from learners.compiled import inlined, stage
from learners.keyed_state import COUNT, KeyedState
from learners.problem import Problem

_SHARES_RATE = 0.001
# Keeps the share of a cell that never comes out of the slow subnormal range.
_LEAST_SHARE = 1e-30


class Master(NamedTuple):
    """The constants of Corral's master, which draws one of its base learners for each event."""

    bistro: Bistro
    horizon: int
    first_rate: float
    shares_rate: float
    paper: bool


class State(NamedTuple):
    """What the master and its bases have learned, by slot. The fields' names are stored."""

    seen: Ints
    weights: Floats
    """[slot, base]: w."""
    rates: Floats
    """η."""
    ranges: Floats
    """ρ, which bounds one over a base's weight."""
    past: Floats
    """[slot, base, cell, action]: each base's summed loss estimates."""
    shares: Floats
    """[slot, cell]: how often each cell has lately come, which stands in for the future."""
    centres: Floats


class Workspace(NamedTuple):
    """The decision context by row, and scratch."""

    base: Ints
    """The base that was drawn. Bases are numbered on from one horizon to the next."""
    base_chance: Floats
    by_base: Floats
    stream: Stream


class CorralOptions(BanditOptions, frozen=True):
    """The options of Corral."""

    interval: Interval = 100_000
    """The horizon T, after which it starts afresh."""


class Corral(Bandit):
    """A master over bases of several ages. It starts afresh at each horizon T, the `interval`.

    The saved probabilities are those of the base drawn, given its playout. Both are drawn
    independently of the cost, so the probabilities are valid importance weights.
    """

    Options = CorralOptions
    experts = ("corral",)

    def __init__(self, problem: Problem, options: CorralOptions) -> None:
        super().__init__(problem, options)
        horizon, actions, size = options.interval, problem.actions, self.policies.log_size
        bases: float = (horizon / size) ** 0.25 / math.sqrt(actions)
        rate = 1 / (actions * math.sqrt(horizon * size))
        scale: float = max(actions, (actions * horizon / size) ** (1 / 3))
        noise = 2.0 * scale
        if not self.paper:
            bases, rate, scale, noise = 2 * bases, 400 * rate, 2 * scale, 0.003 * noise
        bistro = new_bistro(self.policies.rules, actions, float(scale), noise)
        self._master = Master(bistro, horizon, rate, _SHARES_RATE, self.paper)
        count, cells = math.ceil(bases), self.policies.cells
        self._scratch = np.empty(count), np.empty(1, np.uint64)
        initial = State(
            seen=np.zeros((), np.int64),
            weights=np.full(count, 1 / count),
            rates=np.full(count, rate),
            ranges=np.full(count, 2.0 * count),
            past=np.zeros((count, cells, actions)),
            shares=np.full(cells, 1 / cells),
            centres=np.zeros(cells),
        )
        self.context_fields = {"base": np.dtype(np.int64), "base_chance": np.dtype(np.float64)}
        self.state = KeyedState(initial._asdict(), {"seen": COUNT})

    def foresee(self, shares: Floats) -> None:
        """Tell every present key how often each cell will come, as the paper assumes known."""
        self.state["shares"][:] = shares
        self._master = self._master._replace(shares_rate=0.0)

    def process(self, batch: Batch) -> None:
        saved = batch.decision_context
        state = State._make(self.state[name] for name in State._fields)
        work = Workspace(saved["base"], saved["base_chance"], *self._scratch)
        _process(self.visible(batch), self._master, state, work)


@stage
def _process(rounds: BanditBatch, master: Master, state: State, work: Workspace) -> None:
    for step in rounds.steps:
        row = step if step >= 0 else rounds.feedback_row[~step]
        # A decision and its feedback use different streams.
        work.stream[0] = np.uint64(rounds.draw[row] * 2.0**53) + np.uint64(2**60 * (step < 0))
        if step >= 0:
            _decide(rounds, row, master, state, work)
        else:
            _learn(rounds, ~step, master, state, work)
            _end_round(master, state, rounds.slot[row], rounds.cell[row])


@inlined
def _progress(master: Master, state: State, slot: int) -> tuple[int, int, int]:
    """Of a key's present horizon: its first base's number, bases started, and rounds to come."""
    bases = state.weights.shape[1]
    horizons, elapsed = divmod(state.seen[slot], master.horizon)
    stride = -(-master.horizon // bases)
    return horizons * bases, elapsed // stride + 1, master.horizon - elapsed - 1


@inlined
def _decide(rounds: BanditBatch, row: int, master: Master, state: State, work: Workspace) -> None:
    """Draw one of the bases that have started, and then an action from its probabilities."""
    slot, cell, probabilities = rounds.slot[row], rounds.cell[row], rounds.probabilities[row]
    first_base, started, future = _progress(master, state, slot)
    chances, total = work.by_base[:started], 0.0
    for base in range(started):
        chances[base] = _smoothed(state.weights[slot, base], len(work.by_base), master.horizon)
        total += chances[base]
    base = drawn_action(chances, uniform(work.stream) * total)
    work.base[row], work.base_chance[row] = first_base + base, chances[base] / total
    width = len(master.bistro.rules)
    place = cell % width
    group = slice(cell - place, cell - place + width)
    past, shares = state.past[slot, base, group], state.shares[slot, group]
    bistro_probabilities(master.bistro, past, shares, place, future, work.stream, probabilities)
    rounds.action[row] = drawn_action(probabilities, rounds.draw[row])


@inlined
def _learn(rounds: BanditBatch, index: int, master: Master, state: State, work: Workspace) -> None:
    """Give a loss to the bases, and then to the master."""
    row, (action, loss, chance) = rounds.feedback_row[index], observed(rounds, index)
    slot, cell, scale = rounds.slot[row], rounds.cell[row], master.bistro.scale
    first_base, started, _ = _progress(master, state, slot)
    drawn, base_chance = work.base[row] - first_base, work.base_chance[row]
    # A decision from before the last restart, or another learner's, judges no present base.
    current = 0 <= drawn < started and base_chance > 0.0
    if not master.paper:
        # The saved probability lets every base learn from every round.
        loss = centred(state.centres, slot, cell, loss)
        for base in range(started):
            state.past[slot, base, cell, action] += loss / chance
    elif current:
        handed = loss / base_chance / state.ranges[slot, drawn]
        if uniform(work.stream) <= handed / (scale * chance):
            state.past[slot, drawn, cell, action] += scale
    if current:
        losses = work.by_base
        losses[:started], losses[started:], losses[drawn] = 0.0, loss, loss / base_chance
        log_barrier_step(state.weights[slot], state.rates[slot], losses)
        _widen_ranges(master, state, slot)


@inlined
def _end_round(master: Master, state: State, slot: int, cell: int) -> None:
    shares, bases = state.shares[slot], state.weights.shape[1]
    for other in range(len(shares)):
        shares[other] = max(shares[other] * (1 - master.shares_rate), _LEAST_SHARE)
    shares[cell] += master.shares_rate
    state.seen[slot] += 1
    if state.seen[slot] % master.horizon == 0:
        state.weights[slot], state.rates[slot] = 1 / bases, master.first_rate
        state.ranges[slot], state.past[slot] = 2.0 * bases, 0.0


@inlined
def _smoothed(weight: float, bases: int, horizon: int) -> float:
    return (1 - 1 / horizon) * weight + 1 / (horizon * bases)


@inlined
def _widen_ranges(master: Master, state: State, slot: int) -> None:
    """Lines 12 to 14: a base that has fallen far behind gets a higher rate, to come back by."""
    bases = state.weights.shape[1]
    for base in range(bases):
        inverse = 1 / _smoothed(state.weights[slot, base], bases, master.horizon)
        if inverse > state.ranges[slot, base]:
            state.ranges[slot, base] = 2 * inverse
            state.rates[slot, base] *= math.exp(1 / math.log(master.horizon))
            if master.paper:
                # Its past was scaled by the old range.
                state.past[slot, base] = 0.0


@stage
def log_barrier_step(weights: Floats, rates: Floats, losses: Floats) -> None:
    """Line 10: 1/w += η(loss - λ), with the λ that keeps the weights summing to one.

    Their sum is convex and rising in λ, so Newton's method descends to the root from any λ
    that leaves no weight above one and their sum at least one.
    """
    level, highest = np.inf, -np.inf
    for base in range(len(weights)):
        level = min(level, losses[base] + (1 / weights[base] - 1) / rates[base])
        highest = max(highest, losses[base])
    level = min(level, highest)
    for _ in range(100):
        total = slope = 0.0
        for base in range(len(weights)):
            weight = 1 / (1 / weights[base] + rates[base] * (losses[base] - level))
            total += weight
            slope += rates[base] * weight * weight
        if total - 1 < 1e-9:
            break
        level -= (total - 1) / slope
    for base in range(len(weights)):
        weights[base] = 1 / (1 / weights[base] + rates[base] * (losses[base] - level)) / total

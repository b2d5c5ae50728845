"""Corral over copies of BISTRO+ that start at even steps through a horizon (algorithm 4)."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from learners.arrays import Floats, Ints
from learners.bandits.bandit import Bandit, BanditOptions, Rounds, centred, observed
from learners.bandits.bistro import bistro_probabilities, uniform
from learners.batch import Batch, drawn_action
from learners.compiled import compiled, inlined
from learners.keyed_state import COUNT, KeyedState
from learners.problem import Problem

_SHARES_RATE = 0.001
# Keeps the share of a cell that never comes out of the slow subnormal range.
_LEAST_SHARE = 1e-30


class Band(NamedTuple):
    rules: Ints
    horizon: int
    first_rate: float
    scale: float
    noise: float
    shares_rate: float
    paper: bool
    # State, by slot.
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


class Corral(Bandit):
    """`interval` is the horizon T, at each of which it starts afresh.

    The saved probabilities are those of the base drawn, given its playout. Both are drawn
    independently of the cost, so the probabilities are valid importance weights.
    """

    experts = ("corral",)
    context_fields: Mapping[str, np.dtype[Any]] = {
        "base": np.dtype(np.int64),
        "base_chance": np.dtype(np.float64),
    }
    """Bases are numbered on from one horizon to the next."""

    def __init__(self, problem: Problem, options: BanditOptions) -> None:
        super().__init__(problem, options)
        horizon, actions, size = options.interval, problem.actions, self.policies.log_size
        bases: float = (horizon / size) ** 0.25 / math.sqrt(actions)
        rate = 1 / (actions * math.sqrt(horizon * size))
        scale: float = max(actions, (actions * horizon / size) ** (1 / 3))
        noise = 2.0 * scale
        if not self.paper:
            bases, rate, scale, noise = 2 * bases, 400 * rate, 2 * scale, 0.003 * noise
        self._horizon, self._rate, self._scale, self._noise = horizon, rate, float(scale), noise
        self._shares_rate = _SHARES_RATE
        count, cells = math.ceil(bases), self.policies.cells
        self.state = KeyedState(
            {
                "seen": np.zeros((), np.int64),
                "weights": np.full(count, 1 / count),
                "rates": np.full(count, rate),
                "ranges": np.full(count, 2.0 * count),
                "past": np.zeros((count, cells, actions)),
                "shares": np.full(cells, 1 / cells),
                "centres": np.zeros(cells),
            },
            {"seen": COUNT},
        )

    def foresee(self, shares: Floats) -> None:
        """Tell every present key how often each cell will come, as the paper assumes known."""
        self.state["shares"][:] = shares
        self._shares_rate = 0.0

    def process(self, batch: Batch) -> None:
        band = Band(
            self.policies.rules,
            self._horizon,
            self._rate,
            self._scale,
            self._noise,
            self._shares_rate,
            self.paper,
            **{name: self.state[name] for name in self.state.initial},
        )
        _play(
            self.rounds(batch),
            band,
            batch.decision_context["base"],
            batch.decision_context["base_chance"],
        )


@compiled
def _play(rounds: Rounds, band: Band, saved_base: Ints, saved_chance: Floats) -> None:
    bases, width = band.weights.shape[1], len(band.rules)
    stride = -(-band.horizon // bases)
    stream, chances, losses = np.empty(1, np.uint64), np.empty(bases), np.empty(bases)
    for step in rounds.steps:
        row = step if step >= 0 else rounds.lesson_row[~step]
        slot, cell = rounds.slot[row], rounds.cell[row]
        horizons, elapsed = divmod(band.seen[slot], band.horizon)
        started = elapsed // stride + 1
        # A decision and its lesson use different streams.
        stream[0] = np.uint64(rounds.draw[row] * 2.0**53) + np.uint64(2**60 * (step < 0))

        if step >= 0:
            total = 0.0
            for base in range(started):
                chances[base] = _smoothed(band.weights[slot, base], bases, band.horizon)
                total += chances[base]
            base = drawn_action(chances[:started], uniform(stream) * total)
            saved_base[row], saved_chance[row] = horizons * bases + base, chances[base] / total
            first = cell - cell % width
            bistro_probabilities(
                band.rules,
                band.past[slot, base, first : first + width],
                band.shares[slot, first : first + width],
                cell - first,
                band.horizon - elapsed - 1,
                band.scale,
                band.noise,
                stream,
                rounds.probabilities[row],
            )
            rounds.action[row] = drawn_action(rounds.probabilities[row], rounds.draw[row])
            continue

        action, loss, chance = observed(rounds, ~step)
        drawn = saved_base[row] - horizons * bases
        # A decision from before the last restart, or another learner's, judges no present base.
        current = 0 <= drawn < started and saved_chance[row] > 0.0
        if not band.paper:
            # The saved probability lets every base learn from every round.
            loss = centred(band.centres, slot, cell, loss)
            for base in range(started):
                band.past[slot, base, cell, action] += loss / chance
        elif current:
            handed = loss / saved_chance[row] / band.ranges[slot, drawn]
            if uniform(stream) <= handed / (band.scale * chance):
                band.past[slot, drawn, cell, action] += band.scale
        if current:
            losses[:started], losses[started:] = 0.0, loss
            losses[drawn] = loss / saved_chance[row]
            log_barrier_step(band.weights[slot], band.rates[slot], losses)
            _widen_ranges(band, slot)
        for other in range(band.shares.shape[1]):
            faded = band.shares[slot, other] * (1 - band.shares_rate)
            band.shares[slot, other] = max(faded, _LEAST_SHARE)
        band.shares[slot, cell] += band.shares_rate
        band.seen[slot] += 1
        if elapsed + 1 == band.horizon:
            band.weights[slot], band.rates[slot] = 1 / bases, band.first_rate
            band.ranges[slot], band.past[slot] = 2.0 * bases, 0.0


@inlined
def _smoothed(weight: float, bases: int, horizon: int) -> float:
    return (1 - 1 / horizon) * weight + 1 / (horizon * bases)


@inlined
def _widen_ranges(band: Band, slot: int) -> None:
    """Lines 12 to 14: a base that has fallen far behind gets a higher rate, to come back by."""
    bases = band.weights.shape[1]
    for base in range(bases):
        inverse = 1 / _smoothed(band.weights[slot, base], bases, band.horizon)
        if inverse > band.ranges[slot, base]:
            band.ranges[slot, base] = 2 * inverse
            band.rates[slot, base] *= math.exp(1 / math.log(band.horizon))
            if band.paper:
                # Its past was scaled by the old range.
                band.past[slot, base] = 0.0


@compiled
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

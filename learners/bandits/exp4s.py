"""Exp4.S: exponential weights over the policies, with a fixed share (algorithm 3)."""

import math
from typing import NamedTuple

import numpy as np

from learners.arrays import Floats, Ints
from learners.bandits.bandit import Bandit, BanditBatch, BanditOptions, centred, observed
from learners.batch import Batch, drawn_action
from learners.compiled import compiled
from learners.keyed_state import KeyedState
from learners.problem import Problem

# A tiny saved probability must not underflow every weight at once.
_LARGEST_STEP = 50.0


class Rates(NamedTuple):
    """The constants of an Exp4.S update."""

    step: float
    """η."""
    share: float
    """Nμ: the part of the weight that each round spreads evenly."""
    damping: float
    """Added to a saved probability, which bounds a step (implicit exploration)."""
    centre: bool


class Exp4S(Bandit):
    """Exp4.S for each group of cells, as a weight for every policy would not fit in memory."""

    experts = ("exp4s",)

    def __init__(self, problem: Problem, options: BanditOptions) -> None:
        super().__init__(problem, options)
        groups, rules = self.policies.groups, self.policies.rules.shape[1]
        interval = max(2.0, options.interval / groups)
        step = math.sqrt(math.log(rules * interval) / (interval * problem.actions))
        if self.paper:
            self.rates = Rates(step, 1 / interval, 0.0, centre=False)
        else:
            self.rates = Rates(8 * step, 0.3 / interval, 2 * step, centre=True)
        weights, centres = np.full((groups, rules), 1 / rules), np.zeros(self.policies.cells)
        self.state = KeyedState({"weights": weights, "centres": centres})

    def process(self, batch: Batch) -> None:
        weights, centres = self.state["weights"], self.state["centres"]
        _process(self.visible(batch), self.policies.rules, self.rates, weights, centres)


@compiled
def _process(
    rounds: BanditBatch, rules: Ints, rates: Rates, weights: Floats, centres: Floats
) -> None:
    width, count = rules.shape
    for step in rounds.steps:
        row = step if step >= 0 else rounds.feedback_row[~step]
        slot, cell = rounds.slot[row], rounds.cell[row]
        group, place = divmod(cell, width)
        if step >= 0:
            probabilities = rounds.probabilities[row]
            probabilities[:] = 0.0
            for rule in range(count):
                probabilities[rules[place, rule]] += weights[slot, group, rule]
            for action in range(len(probabilities)):
                probabilities[action] = min(1.0, probabilities[action])
            rounds.action[row] = drawn_action(probabilities, rounds.draw[row])
            continue
        action, loss, chance = observed(rounds, ~step)
        if rates.centre:
            loss = centred(centres, slot, cell, loss)
        factor = math.exp(-min(rates.step * loss / (chance + rates.damping), _LARGEST_STEP))
        total = 0.0
        for rule in range(count):
            if rules[place, rule] == action:
                weights[slot, group, rule] *= factor
            total += weights[slot, group, rule]
        kept = (1 - rates.share) / total
        for rule in range(count):
            weights[slot, group, rule] = kept * weights[slot, group, rule] + rates.share / count

"""Exp4.S: exponential weights over the policies, with a fixed share (algorithm 3).

Without an `interval`, a bank of them learns from the same costs, each for another interval. The
key plays their mixture, and learns the mixture by exponential weights too.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from learners.arrays import Array, Floats, Ints
from learners.bandits.bandit import Bandit, BanditBatch, BanditOptions, Interval, centred, observed
from learners.batch import Batch, drawn_action
from learners.compiled import compiled, inlined
from learners.keyed_state import KeyedState
from learners.problem import Problem

# A tiny saved probability must not underflow every weight at once.
_LARGEST_STEP = 50.0

_FIRST_INTERVAL = 100_000
"""Of the bank's first member, whose `weights` a state from before the bank holds."""
_OTHER_INTERVALS = 100_000, 8_000, 1_200, 200
"""In the rounds of one group, as those decide how fast a change can be followed."""
_MEMBERS = 1 + len(_OTHER_INTERVALS)

# Half goes to the most cautious member, which keeps a young key exploring.
_FIRST_MIXTURE = 0.5, 0.125, 0.125, 0.125, 0.125
_MIXTURE_STEP = 1.5
_MIXTURE_SHARE = 5e-6
_MIXTURE_DAMPING = 0.05
_VARIANCE_DECAY = 3e-5
# The members' probabilities wait in the ledger with every decision, so they take two bytes each.
_CERTAIN = 2**16 - 1


class Exp4SOptions(BanditOptions, frozen=True):
    """The options of Exp4.S."""

    interval: Interval | None = None
    """Without one it runs the bank, or with the paper's constants takes 100,000."""


class Rates(NamedTuple):
    """The constants of an Exp4.S update."""

    step: float
    """η."""
    share: float
    """Nμ: the part of the weight that each round spreads evenly."""
    damping: float
    """Added to a saved probability, which bounds a step (implicit exploration)."""
    centre: bool


class Bank(NamedTuple):
    """The state of a bank, by slot."""

    weights: Floats
    """[group, rule], of the first member."""
    centres: Floats
    other_weights: Array
    """[group, other member, rule]. Unset until `started`."""
    started: Array
    """Whether the other members have copied `weights`, which they do at a key's next cost."""
    mixture: Floats
    """[member]: its part in the key's decisions."""
    variance: Floats
    """Of the members' estimated losses, summed over recent rounds."""


class Exp4S(Bandit):
    """Exp4.S for each group of cells, as a weight for every policy would not fit in memory."""

    Options = Exp4SOptions
    earlier_defaults: ClassVar[Mapping[int, Mapping[str, Any]]] = {2: {"interval": _FIRST_INTERVAL}}
    experts = ("exp4s",)

    def __init__(self, problem: Problem, options: Exp4SOptions) -> None:
        super().__init__(problem, options)
        groups, rules = self.policies.groups, self.policies.rules.shape[1]
        interval = max(2.0, (options.interval or _FIRST_INTERVAL) / groups)
        step = self._paper_step(interval)
        if self.paper:
            self.rates = Rates(step, 1 / interval, 0.0, centre=False)
        else:
            self.rates = Rates(8 * step, 0.3 / interval, 2 * step, centre=True)
        arrays: dict[str, Array] = {
            "weights": np.full((groups, rules), 1 / rules),
            "centres": np.zeros(self.policies.cells),
        }
        self._other_rates: tuple[Rates, ...] = ()
        if options.interval is None and not self.paper:
            self._other_rates = tuple(map(self._bold_rates, _OTHER_INTERVALS))
            self.context_fields = {
                "member_chances": np.dtype((np.uint16, (_MEMBERS, problem.actions)))
            }
            arrays |= {
                "other_weights": np.zeros((groups, _MEMBERS - 1, rules), np.float32),
                "started": np.array(0, np.uint8),
                "mixture": np.array(_FIRST_MIXTURE),
                "variance": np.array(0.0),
            }
        self.state = KeyedState(arrays)

    def process(self, batch: Batch) -> None:
        rounds, rules = self.visible(batch), self.policies.rules
        if self._other_rates:
            bank = Bank._make(self.state[name] for name in Bank._fields)
            saved = batch.decision_context["member_chances"]
            _process_bank(rounds, rules, self.rates, self._other_rates, bank, saved)
        else:
            _process(rounds, rules, self.rates, self.state["weights"], self.state["centres"])

    def _paper_step(self, interval: float) -> float:
        rules = self.policies.rules.shape[1]
        return math.sqrt(math.log(rules * interval) / (interval * self.problem.actions))

    def _bold_rates(self, interval: int) -> Rates:
        """A member can commit harder than a lone Exp4.S, as others take over when it is wrong.

        Any harder, and actions get too rare for off-policy estimates from the decisions.
        """
        step = self._paper_step(interval)
        return Rates(12 * step, 0.15 / interval, 3 * step, centre=True)


@compiled
def _process(
    rounds: BanditBatch, rules: Ints, rates: Rates, weights: Floats, centres: Floats
) -> None:
    for step in rounds.steps:
        row = step if step >= 0 else rounds.feedback_row[~step]
        slot, cell = rounds.slot[row], rounds.cell[row]
        group, place = divmod(cell, len(rules))
        if step >= 0:
            _action_chances(weights[slot, group], rules[place], rounds.probabilities[row])
            rounds.action[row] = drawn_action(rounds.probabilities[row], rounds.draw[row])
            continue
        action, loss, chance = observed(rounds, ~step)
        if rates.centre:
            loss = centred(centres, slot, cell, loss)
        _update(weights[slot, group], rules[place], rates, action, loss, chance)


@compiled
def _process_bank(
    rounds: BanditBatch,
    rules: Ints,
    rates: Rates,
    other_rates: tuple[Rates, ...],
    bank: Bank,
    saved: Array,
) -> None:
    """`saved[row, member, action]` is what each member would have played at the decision.

    Judged by what they would play when a late cost comes, the quick ones would look too good.
    """
    chances, losses = np.empty(saved.shape[1:]), np.empty(_MEMBERS)
    for step in rounds.steps:
        row = step if step >= 0 else rounds.feedback_row[~step]
        slot, cell = rounds.slot[row], rounds.cell[row]
        group, place = divmod(cell, len(rules))
        first, others = bank.weights[slot, group], bank.other_weights[slot, group]
        actions, mixture = rules[place], bank.mixture[slot]
        if step >= 0:
            probabilities = rounds.probabilities[row]
            if bank.started[slot]:
                _action_chances(first, actions, chances[0])
                for other in range(len(others)):
                    _action_chances(others[other], actions, chances[1 + other])
                _mix(mixture, chances, probabilities, saved[row])
            else:
                _action_chances(first, actions, probabilities)
                saved[row] = 0
            rounds.action[row] = drawn_action(probabilities, rounds.draw[row])
            continue
        if not bank.started[slot]:
            _start(bank.weights[slot], bank.other_weights[slot])
            bank.started[slot] = 1
        action, loss, chance = observed(rounds, ~step)
        loss = centred(bank.centres, slot, cell, loss)
        _update(first, actions, rates, action, loss, chance)
        for other in range(len(others)):
            _update(others[other], actions, other_rates[other], action, loss, chance)
        # All zero for a decision from before the bank, which then favours no member.
        for member in range(_MEMBERS):
            losses[member] = saved[row, member, action] / _CERTAIN * loss
            losses[member] /= chance + _MIXTURE_DAMPING
        bank.variance[slot] = _update_mixture(mixture, losses, bank.variance[slot])


@inlined
def _action_chances(weights: Array, actions: Ints, chances: Floats) -> None:
    """`weights` and `actions` are by rule."""
    chances[:] = 0.0
    # Neighbouring rules mostly agree, and a sum is far quicker in a register than in an array.
    current, total = actions[0], 0.0
    for rule in range(len(weights)):
        if actions[rule] != current:
            chances[current] = total
            current = actions[rule]
            total = chances[current]
        total += weights[rule]
    chances[current] = total
    for action in range(len(chances)):
        chances[action] = min(1.0, chances[action])


@inlined
def _update(
    weights: Array, actions: Ints, rates: Rates, action: int, loss: float, chance: float
) -> None:
    factor = math.exp(-min(rates.step * loss / (chance + rates.damping), _LARGEST_STEP))
    total, count = 0.0, len(weights)
    for rule in range(count):
        if actions[rule] == action:
            weights[rule] *= factor
        total += weights[rule]
    kept = (1 - rates.share) / total
    for rule in range(count):
        weights[rule] = kept * weights[rule] + rates.share / count


@inlined
def _start(weights: Floats, other_weights: Array) -> None:
    groups, others, rules = other_weights.shape
    for group in range(groups):
        for other in range(others):
            for rule in range(rules):
                other_weights[group, other, rule] = weights[group, rule]


@inlined
def _mix(mixture: Floats, chances: Floats, probabilities: Floats, saved: Array) -> None:
    total = 0.0
    for action in range(len(probabilities)):
        probabilities[action] = 0.0
        for member in range(_MEMBERS):
            probabilities[action] += mixture[member] * chances[member, action]
            saved[member, action] = chances[member, action] * _CERTAIN + 0.5
        total += probabilities[action]
    # Weights in single precision do not quite sum to 1.
    for action in range(len(probabilities)):
        probabilities[action] /= total


@inlined
def _update_mixture(mixture: Floats, losses: Floats, variance: float) -> float:
    """Returns the new variance. The step falls as that rises, so it suits any size of loss."""
    mean = 0.0
    for member in range(_MEMBERS):
        mean += mixture[member] * losses[member]
    variance *= 1 - _VARIANCE_DECAY
    for member in range(_MEMBERS):
        variance += mixture[member] * (losses[member] - mean) ** 2
    step, total = _MIXTURE_STEP / math.sqrt(1 + variance), 0.0
    for member in range(_MEMBERS):
        mixture[member] *= math.exp(step * (mean - losses[member]))
        total += mixture[member]
    for member in range(_MEMBERS):
        mixture[member] = (1 - _MIXTURE_SHARE) * mixture[member] / total + _MIXTURE_SHARE / _MEMBERS
    return variance

"""The experts' shifts, mixed into one belief and its cheapest action."""

from typing import NamedTuple

import numpy as np

from learners.adaptive import evidence
from learners.adaptive.evidence import DECIDED
from learners.adaptive.lanes import WIDTH, load, total
from learners.adaptive.odds import BASE, sigmoid
from learners.adaptive.review import MIXERS, THRESHOLD, review
from learners.arrays import Array, Floats, Ints
from learners.batch import NO_LABEL
from learners.compiled import stage, step
from learners.problem import Problem

_REVIEW_EVERY = 16
"""Labels between updates of the distributions."""
_CROWD_EVENTS = 16


class State(NamedTuple):
    """Each by slot. See `evidence` for the first four."""

    numbers: Floats
    delays: Floats
    books: Floats
    cohort_ends: Floats
    crowd: Floats
    """[slot, side]: each label's mean score lately, then over how many events. One side is for
    events given the first action, and one for the rest."""
    shares: Floats
    """[slot, mixer, expert], and in the last row the whole mixture's."""


class Memo(NamedTuple):
    number: Floats
    """Which of its key's events this was. Zero if another learner decided it."""
    gaps: Array
    votes: Array


class Choices(NamedTuple):
    """The columns of `Rows` that the mixture uses."""

    baseline: Ints
    belief: Floats
    action: Ints
    expert: Ints
    probabilities: Floats


class Stakes(NamedTuple):
    costs: Floats
    """What each action costs beyond the best for the label, as a share of the worst mistake."""
    cuts: Floats
    """With two classes, the log-odds at which the cheapest action changes."""
    between: Ints
    """The cheapest action below each cut, and above the last."""


def stakes_of(problem: Problem) -> Stakes:
    regret = problem.costs.matrix - problem.costs.matrix.min(axis=1, keepdims=True)
    costs = np.ascontiguousarray(regret / (regret.max() or 1.0), np.float64)
    if problem.labels > 2:
        return Stakes(costs, np.empty(0), np.empty(0, np.int64))
    if_first, if_second = (np.subtract.outer(row, row) for row in costs)
    crossing = (if_first > 0) & (if_second < 0)
    cuts = np.unique(np.log(if_first[crossing]) - np.log(-if_second[crossing]))
    edges = np.concatenate([cuts[:1] - 2, cuts, cuts[-1:] + 2]) if len(cuts) else np.zeros(2)
    odds = (edges[1:] + edges[:-1]) / 2
    between = problem.costs.cheapest_actions(np.exp(-np.logaddexp(0, np.outer(odds, [1, -1]))))
    changes = np.diff(between) != 0
    return Stakes(costs, cuts[changes], between[np.append(True, changes)])


def initial_state(labels: int, experts: int) -> dict[str, Array]:
    shares = np.zeros((MIXERS + 1, WIDTH))
    shares[:, THRESHOLD] = 1.0
    crowd = np.zeros((2, labels + 1))
    return evidence.initial_state(labels, experts + MIXERS) | {"crowd": crowd, "shares": shares}


def context_fields(labels: int, experts: int) -> dict[str, np.dtype[np.generic]]:
    return {
        "number": np.dtype(np.float64),
        "gaps": np.dtype((np.float32, (labels,))),
        "votes": np.dtype((np.uint16, (experts + MIXERS,))),
    }


@step
def _cheapest(chances: Floats, costs: Floats) -> int:
    cheapest, least = 0, np.inf
    for action in range(costs.shape[1]):
        expected = 0.0
        for label in range(len(chances)):
            expected += chances[label] * costs[label, action]
        if expected < least:
            cheapest, least = action, expected
    return cheapest


@step
def _poll(
    inputs: Floats, shifts: Floats, shares: Floats, stakes: Stakes, votes: Array, chances: Floats
) -> int:
    """Take one event's votes. Returns the whole mixture's action, and leaves its `chances`."""
    heads, voters, action, odds = len(inputs), len(votes), 0, 0.0
    for voter in range(THRESHOLD + 1, voters + 1):
        mixer = voter - (voters - MIXERS)
        for head in range(heads):
            if mixer < 0:
                shift = shifts[head, voter]
            else:
                shift = total(load(shares, (mixer,), WIDTH) * load(shifts, (head,), WIDTH))
            odds = inputs[head, BASE] + shift
            if heads > 1:
                chances[head] = sigmoid(odds)
        if heads > 1:
            action = _cheapest(chances, stakes.costs)
        else:
            passed = 0
            for cut in range(len(stakes.cuts)):
                passed += odds > stakes.cuts[cut]
            action = stakes.between[passed]
        if voter < voters:
            votes[voter] = action
    if heads == 1:
        chances[1] = sigmoid(odds)
        chances[0] = 1.0 - chances[1]
    return action


@stage
def play_mixture(
    moves: Array,
    inputs: Floats,
    shifts: Floats,
    means: Floats,
    stakes: Stakes,
    margin: float,
    state: State,
    memo: Memo,
    rows: Choices,
    chances: Floats,
    sums: Floats,
) -> None:
    """`chances` and `sums` are working space, and `margin` is for `review`."""
    for move in moves:
        row, slot = move["row"], move["slot"]
        numbers, shares, votes = state.numbers[slot], state.shares[slot], memo.votes[row]
        if move["label"] != NO_LABEL:
            number, ends, books = memo.number[row], state.cohort_ends[slot], state.books[slot]
            if not 0.0 < number <= evidence.MOST_EVENTS:
                continue
            evidence.add_label(move, number, memo.gaps[row], votes, stakes.costs, ends, books)
            if not move["revision"]:
                evidence.note_delay(number, numbers, state.delays[slot, move["label"]])
            if move["revision"] or int(move["clock"]) % _REVIEW_EVERY == 0:
                evidence.settle(evidence.waiting_time(state.delays[slot]), numbers, ends, books)
                review(books, margin, shares, sums)
            continue

        votes[THRESHOLD] = rows.baseline[row]
        action = _poll(inputs[row], shifts[row], shares, stakes, votes, chances)
        leader = THRESHOLD
        for expert in range(len(votes) - MIXERS):
            if shares[MIXERS, expert] > shares[MIXERS, leader]:
                leader = expert
        if shares[MIXERS, THRESHOLD] == 1.0:
            action = rows.baseline[row]
        else:
            mass = 0.0
            for label in range(len(chances)):
                mass += chances[label]
            for label in range(len(chances)):
                rows.belief[row, label] = chances[label] / mass
        rows.action[row], rows.expert[row] = action, leader
        for other in range(rows.probabilities.shape[1]):
            rows.probabilities[row, other] = other == action

        numbers[DECIDED] += 1.0
        memo.number[row] = numbers[DECIDED]
        # Apart by action, since selective labels follow the action by design.
        crowd = state.crowd[slot, min(action, 1)]
        crowd[-1] = min(crowd[-1] + 1.0, _CROWD_EVENTS)
        for label in range(len(chances)):
            crowd[label] += (means[row, label] - crowd[label]) / crowd[-1]
            memo.gaps[row, label] = means[row, label] - crowd[label]

"""`exp4s` without an `interval`."""

import numpy as np
import pytest

from flows.simulations.bandits import PLAYERS, play, regret_in
from learners.bandits.exp4s import Exp4S
from learners.costs import CostModel
from learners.problem import Problem
from learners.registry import build_learner
from learners.stream import stream_batch
from producers.simulations.bandit_worlds import drifting, switching
from tests.support.batches import noisy_stream, process_steps
from tests.support.keyed_state import arrays_of, save_and_load


def build(**options):
    problem = Problem(CostModel(1 - np.eye(2)), contexts=2, feedback="bandit")
    return build_learner("exp4s", problem, options)


def decided(learner, events=500, seed=0, **stream):
    batch = noisy_stream(learner, events, seed, keys=2, **stream)
    learner.process(batch)
    return batch.rows.probabilities


@pytest.mark.parametrize(
    ("make_world", "segments"), [(switching, 1), (switching, 10), (switching, 100), (drifting, 20)]
)
def test_it_comes_close_to_the_interval_that_fits_the_world(make_world, segments):
    fitted = next(player for player in PLAYERS if player.name == "exp4s")
    worlds = {seed: make_world(40_000, segments, seed) for seed in (7, 8, 9)}

    def regret(player):
        return sum(regret_in(one, play(player, one, seed)).dynamic for seed, one in worlds.items())

    assert regret(fitted._replace(interval="default")) < 1.3 * regret(fitted)


def test_it_does_not_chase_changes_that_are_over_before_their_costs_arrive():
    """Action 0 is best on the whole, but action 1 for the last 300 of every 1,000 rounds."""
    learner, rounds = build(policies="cells", bins=1), np.arange(40_000)
    costs = np.eye(2)[(rounds % 1000 < 700).astype(int)]
    scores, labels = np.full((len(rounds), 1, 2), 0.5), np.zeros_like(rounds)
    batch = stream_batch(
        learner, scores, labels, times=rounds, label_times=rounds + 500, costs=costs
    )
    learner.process(batch)
    assert costs[rounds, batch.rows.action].mean() < 0.45


def test_the_earlier_default_and_the_papers_constants_run_no_bank():
    assert Exp4S.earlier_defaults == {2: {"interval": 100_000}}
    for learner in (build(**Exp4S.earlier_defaults[2]), build(constants="paper")):
        assert (set(learner.state.initial), learner.context_fields) == ({"weights", "centres"}, {})
    np.testing.assert_array_equal(
        decided(build(constants="paper")), decided(build(constants="paper", interval=100_000))
    )


def test_a_state_from_before_the_bank_keeps_what_it_learned():
    old, new = build(interval=100_000), build()
    decided(old, 20_000)
    save_and_load(old.state, new.state)
    np.testing.assert_array_equal(decided(new, labelled=0), decided(old, labelled=0))

    # A cost in one context, of a decision that saved nothing for the bank.
    learned = arrays_of(old.state)["weights"]
    batch = stream_batch(new, np.full((1, 1, 2), 0.5), np.zeros(1, int))
    process_steps(old.process, batch, batch.steps[:1])
    for learner in (old, new):
        process_steps(learner.process, batch, batch.steps[1:])
    state = arrays_of(new.state)
    assert learned[0, 1].max() > 0.2
    np.testing.assert_array_equal(state["weights"], learned)
    np.testing.assert_allclose(state["other_weights"][0, 1], [learned[0, 1]] * 4, rtol=1e-6)
    np.testing.assert_allclose(state["mixture"][0], new.state.initial["mixture"], rtol=1e-4)
    assert state["started"].tolist() == [1, 0]


def test_the_bank_takes_little_more_state():
    def size(learner):
        return sum(array.nbytes for array in learner.state.initial.values())

    assert size(build()) < 2.5 * size(build(interval=100_000))

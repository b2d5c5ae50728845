import sys

import numpy as np
import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from flows.cli.simulate import simulate
from flows.simulations import rps
from producers.simulations.rps import COSTS, opponent


def test_the_opponent_repeats_a_fair_cycle_and_the_context_is_its_past():
    game = opponent(900, 450, seed=0)
    cycles = game.moves.reshape(6, 150)
    assert [np.array_equal(cycle, cycles[0]) for cycle in cycles] == [True] * 3 + [False] * 3
    assert all(np.bincount(cycle).tolist() == [50, 50, 50] for cycle in cycles)
    for turn in range(5, 900):
        assert game.contexts[turn] == int("".join(map(str, game.moves[turn - 5 : turn][::-1])), 3)


@pytest.mark.parametrize("seed", range(4))
def test_the_papers_findings(seed):
    game = opponent(rps.ROUNDS, rps.SWITCH, seed)
    published, bayesian, forgetful = (
        rps.play(player, game, seed) for player in (rps.PUBLISHED, rps.BAYESIAN, rps.SWEEP[-1])
    )
    assert -0.86 < published.cost_after_switch < -0.75
    assert published.recovery(published) < 23_000
    assert 40_000 < bayesian.recovery(published) < 82_000
    assert abs(forgetful.cost_after_switch) < 0.02
    assert forgetful.recovery(published) is None


def test_the_bayesian_estimator_makes_a_best_reply_to_its_posterior():
    game, posterior = opponent(3000, 1000, seed=0), np.ones((243, 3))
    costs = rps.play(rps.BAYESIAN, game, 0).costs
    for move, context, cost in zip(game.moves, game.contexts, costs, strict=True):
        expected = posterior[context] @ COSTS
        assert expected[COSTS[move] == cost] == expected.min()
        posterior[context, move] += 1


@pytest.mark.parametrize("player", rps.REFITTED, ids=lambda player: player.name)
def test_the_refitted_baselines_learn_each_cycle(player):
    costs = rps.play(player, opponent(4000, 2000, seed=0), 0).costs.reshape(4, 1000).mean(axis=1)
    assert max(costs[1], costs[3]) < -0.7
    assert costs[2] > -0.2


def test_the_command_draws_the_figure_and_says_what_it_skips(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    result = CliRunner().invoke(simulate, ["rps", "--out", str(tmp_path / "new")])
    assert result.exit_code == 0
    assert "pip install scikit-learn" in result.stderr
    assert "Bayesian estimator" in result.stdout
    assert imread(tmp_path / "new" / "rps.png").std() > 0.05

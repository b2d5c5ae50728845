import pytest

from flows.simulations.bandits import experiment
from producers.simulations.bandit_worlds import switching
from tests.support.command import boltzflow


@pytest.fixture(scope="module")
def results():
    return {each.player.name: each for each in experiment(switching, 48_000, 4, [7, 8])}


def test_regret_grows_more_slowly_than_the_horizon(results):
    growth = {name: each.growth for name, each in results.items() if not each.player.counterpart_of}
    assert len(growth) == 4
    assert max(growth.values()) < 0.9, growth


def test_forgetting_beats_the_stationary_counterparts(results):
    for result in results.values():
        if name := result.player.counterpart_of:
            assert (results[name].by_seed("switching") < result.by_seed("switching"))[-1].all()


def test_the_command_prints_regrets_and_draws_them(tmp_path):
    run = boltzflow(
        "simulate", "drifting", "--rounds", 16_000, "--seeds", 1, "--out", tmp_path / "new"
    )
    rows = {line.split()[0]: line.split()[1:] for line in run.stdout.splitlines()}
    assert 0 < int(rows["exp4s"][2].replace(",", "")) < int(rows["Exp4"][2].replace(",", ""))
    assert (tmp_path / "new" / "drifting.png").read_bytes().startswith(b"\x89PNG")

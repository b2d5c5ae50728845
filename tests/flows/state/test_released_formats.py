"""Every later version must open these states. Never write them anew."""

import json
import shutil

import pytest

from flows.errors import JobError
from flows.state.folder import StateFolder
from flows.state.inspection import describe
from tests.flows.state.released import END, HERE, LEARNERS, labelled, probe, tables
from tests.support.engine import Harness, event, label


@pytest.fixture(params=["format-1"])
def folder(request, tmp_path):
    return shutil.copytree(HERE / request.param, tmp_path / "copy")


def opened(folder, learner):
    state, number = StateFolder(folder / "state"), LEARNERS.index(learner)
    saved, secrets = state.checkpoints()[number].engine, state.identity().secrets
    return Harness(state.partition(number), secrets, saved, **tables(folder / "models", learner))


@pytest.mark.parametrize("learner", LEARNERS)
def test_learners_and_ledger_open_whole(folder, learner):
    harness = opened(folder, learner)
    assert len(harness.engine.policies.by_id) == 1
    assert probe(harness) == pytest.approx(json.loads((folder / f"{learner}.txt").read_text()))
    later = [label("waiting", 1), event("early"), label("e7", None)]
    harness.play([message | {"key": "pe", "time": END} for message in later])
    assert [
        (one["id"], one["status"], one["sequence"] - labelled(learner)) for one in harness.outcomes
    ] == [
        ("waiting", "labelled", 0),
        ("early", "labelled", 1),
        ("e7", "retracted", 2),
    ]
    assert harness.outcomes[0]["scores"] == [0.25]


def test_the_kept_models_and_settings_open(folder):
    state = StateFolder(folder / "state")
    assert describe(state)["partitions"][0]["waiting"] == 1
    for number, checkpoint in state.checkpoints().items():
        setup = state.kept(checkpoint.models, checkpoint.settings)
        assert (setup.learner, setup.models_version) == (LEARNERS[number], checkpoint.models)


def test_a_log_that_is_cut_short_is_refused(folder):
    (folder / "state" / "partition-0" / "records-00000000.bin").write_bytes(b"x")
    with pytest.raises(JobError, match="cut short"):
        opened(folder, "adaptive")

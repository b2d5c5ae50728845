import os
import pickle
import shutil

import pytest

import boltzflow
from boltzflow import Engine, InputError
from flows.state.folder import StateFolder
from flows.state.inspection import describe
from tests.support.engine import is_event
from tests.support.jobs import Deployment
from tests.support.library import comparable, send
from tests.support.models import examples, saved, trained
from tests.support.traffic import tidy_stream

STREAM = tidy_stream(1600, features=True)
HISTORY = {"id": [1, 2], "scores": [0.2, 0.7], "label": [0, 1]}


@pytest.fixture(scope="module")
def learned(models, tmp_path_factory):
    """A saved engine whose own models folder is gone."""
    folder = tmp_path_factory.mktemp("saved")
    engine = Engine(shutil.copytree(models, folder / "models"), fn_cost=2)
    send(engine, STREAM[:3000])
    engine.save(folder / "state")
    shutil.rmtree(folder / "models")
    return folder / "state"


@pytest.fixture
def state(learned, tmp_path):
    return shutil.copytree(learned, tmp_path / "state")


def test_a_save_warm_starts_the_job(kafka, models, state, tmp_path):
    events = list(filter(is_event, STREAM[3000:]))
    expected = send(Engine.load(state), events)
    assert any(one.action != one.baseline for one in expected)
    with Deployment(kafka, tmp_path) as job:
        job.send(events)
        flags = "--models", models, "--fn-cost", 2
        job.run_to_end(*flags, "--warm-start", state, "--state", tmp_path / "job")
        assert comparable(job.read("decisions")) == comparable(expected)
        assert "give it as --warm-start" in job.refusal(*flags, "--state", state)
    warm = Engine(models, fn_cost=2, warm_start=tmp_path / "job")
    assert comparable(send(warm, events[-1:])) == comparable(expected[-1:])


def test_load_takes_other_settings_and_keeps_the_waiting_decisions(state, tmp_path, caplog):
    waiting = next(one for one in reversed(STREAM[:3000]) if is_event(one))
    other = saved(tmp_path / "other", b=trained(*examples(5)))
    for changes in ({"freeze": True}, {"learner": "boltzmann"}, {"models": other}):
        engine = Engine.load(state, fn_cost=9, fp_cost=9, **changes)
        costs = {engine.learn(waiting["id"], value, key="pe").cost for value in (0, 1)}
        assert costs == {0, 9}
    assert caplog.text.count("afresh; parks adaptive") == 1
    with pytest.raises(InputError, match="has the actions allow, block, but the settings have"):
        Engine.load(state, config={"decisions": {"actions": ["yes", "no"]}})


def test_a_new_cost_matrix_replaces_the_saved_costs_and_a_guard_can_be_unset(state):
    engine = Engine.load(state, config={"costs": {"matrix": [[0, 1], [50, 0]]}}, max_fpr=0.1)
    assert engine._partition.setup.problem.costs.matrix.tolist() == [[0, 1], [50, 0]]
    engine.save(state)
    for guards, ceiling in (({}, 0.1), ({"max_fpr": None}, None)):
        setup = Engine.load(state, config={"guards": guards})._partition.setup
        assert setup.engine.guards.max_fpr == ceiling


def test_other_shards_are_refused_by_load_and_named_by_a_warm_start(tmp_path, caplog):
    engine = Engine(shards=3)
    engine.decide_many({"id": range(50), "scores": [0.5] * 50})
    engine.save(tmp_path / "state")
    with pytest.raises(InputError, match="saved with 3 shard"):
        Engine.load(tmp_path / "state", config={"table": {"shards": 2}})
    for shards in (1, 3):
        Engine(warm_start=tmp_path / "state", shards=shards)
        assert caplog.text.count("seems to have 3 shard(s) for each key") == 1


@pytest.mark.parametrize("name", ["notes.txt", "models/mine.txt"])
def test_a_save_deletes_no_file_of_the_user_s(state, name):
    (state / name).write_text("mine")
    with pytest.raises(InputError, match="would be replaced"):
        Engine.load(state).save(state)
    assert (state / name).exists()


def test_a_save_leaves_the_working_directory_and_stands_in_for_pickle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="name another folder"):
        Engine().save(".")
    with pytest.raises(TypeError, match="use save"):
        pickle.dumps(Engine())


def test_a_save_is_a_state_folder_that_only_its_owner_can_read(state):
    assert describe(StateFolder(state))["partitions"][0]["keys"] == ["pe"]
    assert not [path for path in state.rglob("*") if path.is_file() and path.stat().st_mode & 0o77]


def test_damage_to_any_file_of_a_save_is_named(state):
    files = [path for path in state.rglob("*") if path.is_file() and path.stat().st_size]
    assert len(files) >= 10
    for path in files:
        whole = path.read_bytes()
        path.write_bytes(whole[:-2] + bytes([whole[-2] ^ 1]) + whole[-1:])
        with pytest.raises(InputError, match=f"{path.name} is damaged.*load another copy"):
            Engine.load(state)
        path.write_bytes(whole)


@pytest.mark.parametrize("renames", [0, 1])
def test_a_save_that_is_cut_off_leaves_the_one_before(state, monkeypatch, renames):
    engine, rename, left = Engine.load(state), os.rename, iter(range(renames))
    before = engine.counts()
    send(engine, STREAM[3000:3010])

    def failing(source, target):
        if target.parent == state.parent and next(left, None) is None:
            raise OSError("the power is cut")
        rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="power"):  # noqa: PT012
        patch.setattr(os, "rename", failing)
        engine.save(state)
    assert Engine.load(state).counts() == before
    engine.save(state)
    assert Engine.load(state).counts() == engine.counts()
    assert [path.name for path in state.parent.iterdir()] == ["state"]


def test_neither_a_save_nor_a_backtest_replaces_what_is_not_its_own(state, tmp_path):
    boltzflow.backtest(HISTORY, out=tmp_path / "backtest")
    for taken in ("backtest", "backtest/state", "backtest/report.html"):
        with pytest.raises(InputError, match="would be replaced"):
            Engine().save(tmp_path / taken)
    with pytest.raises(InputError, match="would be replaced"):
        boltzflow.backtest(HISTORY, out=state.parent)
    with pytest.raises(InputError, match="give its folder to Engine as warm_start"):
        Engine.load(tmp_path / "backtest")
    assert Engine(warm_start=tmp_path / "backtest").decide(3, scores=0.9).action == "block"


def test_load_drops_the_settings_of_the_feedback_that_it_replaces(tmp_path):
    config = {"feedback": {"precedence": ["court"], "labelled_actions": ["block"]}}
    Engine(config=config, feedback="selective", audit=0.1).save(tmp_path)
    Engine.load(tmp_path, feedback="chargeback", holdout=1, mature_after="3d").save(tmp_path)
    assert Engine.load(tmp_path).decide("a", scores=0.9).holdout
    feedback = Engine.load(tmp_path, feedback="full")._partition.setup.settings.feedback
    assert (feedback.holdout, feedback.precedence) == (0, ("court",))

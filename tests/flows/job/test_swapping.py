"""Swaps and retraining in the job, on Apache Kafka."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from flows.lineup.swapping import request_swap
from flows.state.folder import StateFolder
from learners.classifiers.scorer import load_scorer
from tests.support.engine import is_event
from tests.support.jobs import PATIENCE, wait_until
from tests.support.lineups import NAMES, drifting, messages_of, models_of

STREAM = drifting(6000)
KEYS = "pe", "pdf", "apk", "elf"
MESSAGES = messages_of(STREAM, KEYS)


@pytest.fixture
def old(tmp_path):
    return models_of(tmp_path / "old", STREAM)


def version(folder):
    return load_scorer(folder, compiled=False).version


def sent(job, messages, *processes):
    """The decisions on these messages."""
    before, ids = len(job.read("decisions")), {one["id"] for one in messages if is_event(one)}
    job.send(messages)
    if not processes:
        job.run_to_end()
    job.wait_for("decisions", before + len(ids), *processes)
    return [one for one in job.read("decisions") if one["id"] in ids]


def test_a_running_job_swaps_refuses_restarts_and_rolls_back(deploy, old, tmp_path):
    new = models_of(tmp_path / "new", STREAM, slice(None), columns=range(7), count=2)
    models_of(tmp_path / "third", STREAM, shuffled=True)
    job = deploy(2, models_path=old)
    process = job.started()
    sent(job, MESSAGES[:400], process)
    shutil.copytree(new, tmp_path / "cut")
    (tmp_path / "cut" / "b.txt").write_text((new / "b.txt").read_text()[:2000])
    before = (job.state / "lineup.json").read_bytes(), [*(job.state / "models").iterdir()]
    assert "b.txt is damaged" in job.command("swap", tmp_path / "cut", check=False).stderr
    assert before == ((job.state / "lineup.json").read_bytes(), [*(job.state / "models").iterdir()])

    said = job.command("swap", new).stdout
    assert "Features dropped: f7." in said
    assert f"now decides with models {version(new)}" in " ".join(said.split())
    decisions = sent(job, messages_of(STREAM, KEYS, NAMES[:7])[400:800], process)
    assert {one["offsets"]["partition"] for one in decisions} == {0, 1}
    assert {(*one["model_weights"],) for one in decisions} == {(version(old), version(new))}
    assert (
        "Learner" in job.command("explain", decisions[0]["id"], "--key", decisions[0]["key"]).stdout
    )
    assert "would be dead letters" not in job.command("check").stdout
    before = (job.state / "lineup.json").read_bytes()
    assert "another boltzflow is using" in job.refusal("--models", tmp_path / "third")
    assert (job.state / "lineup.json").read_bytes() == before
    job.command("state", "backup", tmp_path / "backup")
    process.kill()
    process.wait()

    shutil.rmtree(job.state)
    (tmp_path / "backup").rename(job.state)
    assert {one["versions"]["models"] for one in sent(job, MESSAGES[800:1000])} == {version(new)}
    assert "is not running" in job.command("swap", old).stdout
    assert not any("model_weights" in one for one in sent(job, MESSAGES[1000:1200]))
    assert [path.name for path in (job.state / "models").iterdir()] == [version(old)]
    scores = {one["id"]: one["scores"] for one in job.read("decisions")}
    assert all(one["scores"] == scores[one["id"]] for one in job.read("outcomes"))


@pytest.mark.slow
def test_history_is_retrained_on_and_the_monitor_and_the_export_show_it(deploy, old, tmp_path):
    job = deploy(2, models_path=old)
    job.send(messages_of(drifting(3600), KEYS))
    job.run_to_end("--retrain")
    assert len({one["versions"].get("challenger") for one in job.read("decisions")}) > 2
    view = " ".join(job.command("monitor", "--once").stdout.split())
    assert "(challenger)" in view
    assert "Retraining has" in view
    assert "3,600 labelled events" in job.command("export", "--out", tmp_path / "a.parquet").stdout
    assert "is retired, as --retrain is off" in job.run_to_end().stderr


@pytest.mark.slow
def test_models_that_cannot_be_read_for_a_while_are_taken_up_later(deploy, old, tmp_path):
    job, new = deploy(models_path=old), models_of(tmp_path / "new", STREAM, rounds=3)
    process = job.started()
    process.send_signal(signal.SIGSTOP)
    request_swap(StateFolder(job.state), new, alone=False)
    hidden = (copy := job.state / "models" / version(new)).rename(tmp_path / "hidden")
    process.send_signal(signal.SIGCONT)
    wait_until(lambda: "goes on with the models that it has" in process.log.read_text(), process)
    assert sent(job, MESSAGES[:10], process)[0]["versions"]["models"] == version(old)
    hidden.rename(copy)
    assert "already decides with" in job.command("swap", new).stdout


@pytest.mark.slow
def test_a_backup_from_before_a_swap_is_restored_by_the_errors_advice(deploy, old, tmp_path):
    job = deploy(models_path=old)
    sent(job, MESSAGES[:100])
    job.command("state", "backup", tmp_path / "backup")
    job.command("swap", models_of(tmp_path / "new", STREAM, rounds=3))
    sent(job, MESSAGES[100:200])
    shutil.rmtree(job.state)
    (tmp_path / "backup").rename(job.state)
    job.follow(job.refusal())
    sent(job, MESSAGES[200:300])
    assert job.decided() == [one["id"] for one in MESSAGES[:300] if is_event(one)]


@pytest.mark.slow
def test_a_trainer_that_is_killed_stops_no_decision(deploy, old):
    def trainers():
        tasks = Path(f"/proc/{process.pid}/task").glob("*/children")
        return [int(pid) for file in tasks for pid in file.read_text().split()]

    job = deploy(models_path=old, job_checkpoint_interval="200ms")
    process = job.started("--retrain")
    job.send(MESSAGES[:2400])
    wait_until(trainers, process)
    os.kill(trainers()[0], signal.SIGKILL)
    wait_until(lambda: "it was ended by signal 9" in process.log.read_text(), process)
    sent(job, MESSAGES[2400:5000], process)
    wait_until(lambda: "with the challenger" in process.log.read_text(), process)
    process.terminate()
    assert process.wait(PATIENCE) == 0

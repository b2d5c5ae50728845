"""A lost state, another job and a second copy. Each advice ends with every event decided once."""

import shutil
import signal

import pytest

from tests.support.engine import event, label
from tests.support.jobs import PATIENCE
from tests.support.traffic import KEYS, tidy_stream


def events(numbers):
    return [event(f"e{number}", number, key=KEYS[number % len(KEYS)]) for number in numbers]


def each_once(count):
    return sorted(f"e{number}" for number in range(count))


@pytest.mark.parametrize("start", ["earliest", "latest"])
def test_after_a_lost_state_the_job_resumes_after_its_last_decision(deploy, start):
    job = deploy(2, job_start=start)
    if start == "latest":
        job.run_to_end()
    job.send([*events(range(500)), label("e3", 1, 4, key=KEYS[3])])
    job.run_to_end()
    shutil.rmtree(job.state)
    job.send([*events(range(500, 600)), label("e501", 1, 502, key=KEYS[3])])
    assert "add --take-over" in job.refusal()
    assert "resumes after the last decision" in job.run_to_end("--take-over").stderr
    job.run_to_end()
    assert sorted(job.decided()) == each_once(600)
    assert [one["id"] for one in job.read("outcomes")] == ["e3", "e501"]


def test_a_start_time_after_the_last_decision_says_what_it_leaves_out(deploy, tmp_path):
    job = deploy()
    job.send(events(range(5)))
    job.run_to_end()
    job.send(events(range(5, 8)))
    flags = "--state", tmp_path / "new", "--take-over", "--start", "2200-01-01"
    assert "leaving the events from offset 5 undecided" in job.run_to_end(*flags).stderr
    assert job.decided() == each_once(5)


def test_decisions_on_other_events_are_not_taken_for_these(deploy, tmp_path):
    job, other = deploy(), deploy(job_state=tmp_path / "other")
    job.send([event(f"x{number}") for number in range(30)])
    job.run_to_end()
    other.send(events(range(40)))
    shared = {"BOLTZFLOW_TOPICS_DECISIONS": job.topics.decisions}
    assert "decides all from offset 0" in other.run_to_end("--take-over", **shared).stderr
    assert sorted(job.decided()[30:]) == each_once(40)


def test_a_job_that_comes_back_goes_on_after_the_one_that_replaced_it(deploy, tmp_path):
    job = deploy()
    job.crash_after(events(range(50)))
    job.send(events(range(50, 80)))
    job.run_to_end("--state", tmp_path / "other", "--take-over")
    job.send([*events(range(80, 90)), label("e0", 1, 100, key=KEYS[0])])
    advice = job.refusal()
    assert "something else has written" in advice
    assert "--take-over" in advice
    assert "another job has decided up to event offset 80" in job.run_to_end("--take-over").stderr
    assert sorted(job.decided()) == each_once(90)
    assert [one["id"] for one in job.read("outcomes")] == ["e0"]


def test_a_second_copy_is_refused_or_noticed(deploy, tmp_path):
    job = deploy()
    process = job.started()
    job.send([event("a")])
    job.wait_for("decisions", 1, process)
    assert "another boltzflow is using" in job.refusal()
    assert "--take-over" in job.refusal("--state", tmp_path / "other")
    assert not (tmp_path / "other").exists()

    job.produce(job.topics.decisions, b"{}")
    job.producer.flush()
    job.send([event("b")])
    assert process.wait(PATIENCE) == 1
    assert "something else writes" in process.log.read_text()
    assert "--take-over" in job.refusal()
    job.run_to_end("--take-over")
    assert job.decided() == ["a", None, "b"]


@pytest.mark.parametrize("survivor", ["state", "copy"])
def test_a_paused_job_that_wakes_is_named_and_either_state_goes_on(deploy, tmp_path, survivor):
    job, stream = deploy(), tidy_stream(1100)
    paused = job.started()
    paused.send_signal(signal.SIGSTOP)
    shutil.copytree(job.state, tmp_path / "copy")
    job.send(stream[:1980])
    job.run_to_end("--state", tmp_path / "copy")
    paused.send_signal(signal.SIGCONT)
    assert paused.wait(PATIENCE) == 1
    before = job.decided()
    assert len(before) > len(set(before)) == 1000

    job.send(stream[1980:])
    state = "--state", tmp_path / survivor
    advice = job.refusal(*state)
    assert "a copy of this job's state has decided events again" in advice
    assert "--take-over" in advice
    logged = job.run_to_end(*state, "--take-over").stderr
    assert f"Passed over {len(before) - 1000:,} repeats" in logged
    assert job.decided()[len(before) :] == [f"e{number}" for number in range(1000, 1100)]
    assert {one["id"] for one in job.read("outcomes")} == set(before) | set(job.decided())

"""The job has all its compiled code before it reports ready."""

import re
from contextlib import suppress
from urllib.error import HTTPError, URLError
from urllib.request import urlopen

import numpy as np
import pytest

from producers.messages.formats import Header, binary_event
from tests.support.brokers import free_ports
from tests.support.command import command_line
from tests.support.engine import event, is_event, label
from tests.support.jobs import PATIENCE, wait_until
from tests.support.lineups import drifting, messages_of, models_of

STREAM = drifting(3000)
KEYS = "pe", "pdf", "apk", "elf"
MESSAGES = messages_of(STREAM, KEYS)
SLOW_SETTINGS = {
    "peers": {"partitions": 2},
    "apart": {"decisions_sharing": "none", "guards_max_fpr": 0.1, "guards_block_above": 0.99},
    "amounts": {"costs_false_negative": "1 + amount", "retrain_keep_features": "true"},
    "chargebacks": {
        "feedback_kind": "chargeback",
        "feedback_mature_after": "1m",
        "feedback_holdout": 0.1,
    },
    "audits": {"feedback_kind": "selective", "feedback_audit": 0.1},
    "boltzmann": {"learner_name": "boltzmann"},
    "bandit": {"feedback_kind": "bandit", "learner_name": "exp4s"},
}


def watched(job, *flags, **more):
    return job.started(*flags, module="tests.support.watched_job", **more)


def late_kernels(process):
    process.terminate()
    assert process.wait(PATIENCE) == 0
    return process.log.read_text().splitlines()[-1].removeprefix("Late: ")


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({}, id="default"),
        *(pytest.param(one, id=id, marks=pytest.mark.slow) for id, one in SLOW_SETTINGS.items()),
    ],
)
def test_no_message_meets_a_compilation_or_a_load(deploy, tmp_path, settings):
    job, time = deploy(**settings), MESSAGES[0]["time"]
    process = watched(job, "--models", models_of(tmp_path / "models", STREAM))
    row = memoryview(np.ones(8, np.float32))
    job.produce(job.topics.events, binary_event(Header("binary", time=time), row, {"amount": 2}))
    job.send([label("binary", 1, time)])
    decided = 1
    for part in (MESSAGES[:1], MESSAGES[1:3], [event("scored", time)], MESSAGES[3:]):
        job.wait_for("decisions", decided, process)
        job.send([one | {"amount": 2} if is_event(one) else one for one in part])
        decided += sum(map(is_event, part))
    job.send([label("binary", 0, MESSAGES[-1]["time"])])
    job.wait_for("decisions", decided, process)
    job.wait_for("outcomes", 100, process)
    assert late_kernels(process) == "[]"
    assert not job.read("dead_letters")


@pytest.mark.slow
def test_nor_does_a_label_for_an_earlier_learner(deploy):
    job = deploy()
    job.send([event("a")])
    job.run_to_end("--learner", "boltzmann")
    process = watched(job, "--learner", "threshold")
    job.send([label("a", 1)])
    job.wait_for("outcomes", 1, process)
    assert late_kernels(process) == "[]"


def status(url):
    with suppress(URLError):
        try:
            with urlopen(url) as reply:
                return reply.status
        except HTTPError as error:
            return error.code


@pytest.mark.slow
def test_a_first_start_says_that_it_compiles_and_is_live_but_not_ready(deploy, tmp_path):
    job, address = deploy(), f"127.0.0.1:{free_ports(1)[0]}"

    def start(awaited):
        command = command_line("run", "--metrics", address)
        process = job.start(command=command, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
        wait_until(lambda: awaited in process.log.read_text(), process)
        return process

    def said_until_stopped(process):
        process.terminate()
        assert process.wait(PATIENCE) == 0
        return re.findall(r"info: (Compil\w+|Deciding)", process.log.read_text())

    process = start("Compiling")
    assert [status(f"http://{address}/{path}") for path in ("live", "health")] == [200, 503]
    assert said_until_stopped(process) == ["Compiling"]
    assert said_until_stopped(start("Deciding")) == ["Compiling", "Compiled", "Deciding"]
    assert said_until_stopped(start("Deciding")) == ["Deciding"]

"""A forked command behaves as a new interpreter's does, and never outlives its test run."""

import signal
import subprocess
import sys

import pytest

from tests.support.command import boltzflow, start
from tests.support.jobs import wait_until

CALLER = """
import sys
from pathlib import Path
from tests.support import command

# Without the imports, which take seconds.
command._FORKS.set_forkserver_preload([])
command.start(module="tests.suite.sleeper", log=Path(sys.argv[1]))
sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["state", "--help"], 0), (["run", "--process-id", 3], 1)],
)
def test_status_and_output_are_those_of_a_new_interpreter(tmp_path, arguments, status):
    forked, fresh = (
        boltzflow(*arguments, check=False, cwd=tmp_path, fresh=fresh, COLUMNS=61)
        for fresh in (False, True)
    )
    assert vars(forked) == vars(fresh)
    assert forked.returncode == status


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)])
def test_a_started_command_gets_signals(tmp_path, number, status):
    with start(module="tests.suite.sleeper", log=tmp_path / "log") as process:
        wait_until(lambda: "Waiting" in process.log.read_text(), process)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0)
        process.send_signal(number)
        assert process.wait() == process.poll() == process.returncode == status


@pytest.mark.parametrize("killed", [False, True])
def test_nothing_outlives_the_caller(tmp_path, killed):
    (log := tmp_path / "log").touch()
    # The fork server holds the pipe open, and lasts as long as any of its commands.
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", CALLER, log], **options) as caller:
        caller.log = log
        wait_until(lambda: "Waiting" in log.read_text(), caller)
        if killed:
            caller.kill()
        caller.communicate(timeout=60)
    assert caller.returncode == (-9 if killed else 0)

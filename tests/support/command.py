"""Run `boltzflow` as a user would."""

import os
import subprocess
import sys


def command_line(*arguments):
    return [sys.executable, "-m", "flows", *map(str, arguments)]


def boltzflow(*arguments, check=True, timeout=300, cwd=None, **variables):
    result = subprocess.run(
        command_line(*arguments),
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in variables.items()},
    )
    assert not check or result.returncode == 0, result.stderr
    return result

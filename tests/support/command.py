"""Run `boltzflow` as a user would, but for the seconds of imports.

A command is a real process, with its own signals, environment and exit status. It is forked from
a server that has imported the libraries, so a variable that one of them reads on import, such as
NUMBA_CACHE_DIR, needs `fresh=True`.
"""

import atexit
import importlib
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from types import ModuleType

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.support.preload"])
# A status can be read only once, and every start tries to read them all.
_statuses = threading.Lock()


def command_line(*arguments):
    return [sys.executable, "-m", "flows", *map(str, arguments)]


def boltzflow(*arguments, check=True, timeout=300, cwd=None, fresh=False, **variables):
    """Runs a command to its end. With `fresh`, in a new interpreter."""
    command, environment = command_line(*arguments), _environment(variables)
    if fresh:
        # `default_broker` cannot guard it, so it gets a default that is no address.
        environment = {"BOLTZFLOW_KAFKA_BOOTSTRAP_SERVERS": "?"} | environment
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=timeout, cwd=cwd, env=environment
        )
    else:
        with tempfile.TemporaryDirectory() as folder:
            outputs = Path(folder, "stdout"), Path(folder, "stderr")
            with Forked("flows", arguments, outputs, cwd, environment) as process:
                status = process.wait(timeout)
            texts = [output.read_text() for output in outputs]
        result = subprocess.CompletedProcess(command, status, *texts)
    assert not check or result.returncode == 0, result.stderr
    return result


def start(*arguments, log, cwd=None, module="flows", **variables):
    """Starts `python -m MODULE ARGUMENTS`, with both of its outputs in the file `log`."""
    process = Forked(module, arguments, (log, log), cwd, _environment(variables))
    process.log = log
    return process


class Forked:
    """A child of the fork server, with the methods of a Popen. Leaving its `with` kills it."""

    def __init__(self, module, arguments, outputs, cwd, environment):
        self.args = [module, *map(str, arguments)]
        for output in outputs:
            output.write_bytes(b"")
        self._process = _FORKS.Process(target=_run, args=(self.args, outputs, cwd, environment))
        with _statuses:
            # Or the child would first run the caller's script again.
            main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
            try:
                self._process.start()
            finally:
                sys.modules["__main__"] = main
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()

    def poll(self):
        with _statuses:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if not wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _environment(variables):
    return os.environ | {name: str(value) for name, value in variables.items()}


def _run(arguments, outputs, cwd, environment):
    threading.Thread(target=_end_with_caller, daemon=True).start()
    for descriptor, output in enumerate(outputs, 1):
        with output.open("ab") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd or ".")
    os.environ.clear()
    os.environ.update(environment)
    # A console reads COLUMNS when it is made.
    importlib.reload(importlib.import_module("flows.cli.console"))
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__")


def _end_with_caller():
    multiprocessing.parent_process().join()
    os._exit(1)


@atexit.register
def _kill_leftovers():
    """Before multiprocessing's own handler, which would wait for them."""
    for process in multiprocessing.active_children():
        process.kill()

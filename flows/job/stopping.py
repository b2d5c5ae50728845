"""How the job ends: cleanly on a signal, and at once on a failure."""

import errno
import logging
import os
import signal
import sys
import threading
from typing import NoReturn

from flows.errors import JobError
from flows.job.descriptors import too_few
from flows.state.errors import FencedError
from flows.state.state import State
from learners.errors import LearnerError
from producers.errors import InputError

REPLACED = 3
"""The exit status of a process that another has replaced. Starting it again would replace that."""

log = logging.getLogger(__name__)
_exiting = threading.Lock()


class Stop:
    """A request to stop: a signal, or one in the state, which reaches all processes."""

    def __init__(self, state: State) -> None:
        self.asked = self.begun = self._by_signal = False
        self._state, self._token = state, state.stop_token()

    def on_signals(self) -> None:
        """Through a pipe, since Python's handlers cannot run while Bytewax waits for peers."""
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        signal.set_wakeup_fd(writing)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        threading.Thread(target=self._await_signals, args=(reading,), daemon=True).start()

    def tell_others(self) -> None:
        """Only of a signal. Passing on another's request could stop that one's next run."""
        if self._by_signal:
            self._state.request_stop()

    def listen_to_others(self) -> None:
        if self._state.stop_token() not in (self._token, ""):
            self.asked = True

    def exit_if_asked(self) -> None:
        """For work that the next start does again anyway."""
        if self.asked:
            _exit(0)

    def _await_signals(self, pipe: int) -> None:
        os.read(pipe, 1)
        self.asked = self._by_signal = True
        if not self.begun:
            _exit(0)
        # A second signal does not wait for a broker that is down. Recovery makes that safe.
        _exit(128 + os.read(pipe, 1)[0])


class fatal_errors:
    """Bytewax would bury the message under a Rust panic. A failure is a crash like any other, so
    there is nothing to save."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        if isinstance(error, FencedError):
            _exit(REPLACED, f"{error}, so this one ends")
        if isinstance(error, JobError | InputError | LearnerError):
            _exit(1, str(error))
        if isinstance(error, OSError):
            if error.errno == errno.EMFILE:
                _exit(1, too_few())
            _exit(1, f"cannot use the state folder: {error}; fix that and start the job again")


def _exit(status: int, message: str | None = None) -> NoReturn:
    with _exiting:
        if message:
            log.error("%s", message)
        sys.stderr.flush()
        os._exit(status)

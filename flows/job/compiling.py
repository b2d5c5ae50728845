"""The job compiles before it reports ready, and says so."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from msgspec.structs import replace
from numba.core import event

from flows.errors import JobError
from flows.rehearsal import rehearse
from flows.settings.setup import Setup, resolve_setup
from learners import code_cache
from learners.compiled import KERNELS
from learners.engine.config import PolicySpec
from learners.errors import LearnerError

log = logging.getLogger(__name__)


class Compilation(event.Listener):  # type: ignore[misc]
    """Hears of each kernel that is not on disk, from when it is made."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._is_prepared = False
        self._on_progress: Callable[[], None] = lambda: None
        event.register("numba:compile", self)

    def prepare(
        self, setup: Setup, stored: Sequence[PolicySpec], on_progress: Callable[[], None]
    ) -> bool:
        """Loads or compiles all that events and labels will need. Returns whether any was compiled.

        A learner that is `stored` beside the one in force still takes its decisions' labels.
        """
        self._on_progress = on_progress
        with _no_advice():
            for each in (setup, *_with_other_learners(setup, stored)):
                rehearse(each)
        self._is_prepared, self._on_progress = True, lambda: None
        if self._began is not None:
            log.info("Compiled, after %.0f s.", time.monotonic() - self._began)
        return self._began is not None

    def on_start(self, compiling: Any) -> None:
        if (kernel := compiling.data["dispatcher"]) not in KERNELS.values():
            return
        self._on_progress()
        if self._is_prepared:
            log.info("Compiling %s.%s.", kernel.py_func.__module__, kernel.py_func.__name__)
        elif self._began is None:
            self._began = time.monotonic()
            log.info("Compiling code for this machine, which can take a minute.")

    def on_end(self, compiling: Any) -> None:
        pass


def _with_other_learners(setup: Setup, stored: Sequence[PolicySpec]) -> Iterator[Setup]:
    others = {spec.learner: spec.options for spec in stored if spec.learner != setup.learner}
    for name, options in others.items():
        settings = replace(setup.settings, learner=options | {"name": name})
        # The engine drops one that does not fit these settings.
        with suppress(JobError, LearnerError):
            yield resolve_setup(settings, setup.scorer, setup.vocabulary.labels)


@contextmanager
def _no_advice() -> Iterator[None]:
    """What this thread says of invented traffic concerns nobody. Others must still be heard."""
    thread, handlers = threading.get_ident(), logging.root.handlers.copy()

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.thread != thread or record.name in (__name__, code_cache.__name__)

    for handler in handlers:
        handler.addFilter(is_wanted)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_wanted)

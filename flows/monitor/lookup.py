"""Looks ids up for the page, in the background, with the answer that `explain` gives."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from flows.errors import JobError
from flows.operations.explanation import explanation
from flows.operations.lookup import find_history
from flows.settings.names import Naming
from flows.settings.tree import Settings
from producers.errors import InputError
from producers.messages.formats import MAX_NAME_LENGTH

MAX_SEARCHES, MAX_ANSWERS = 2, 100
FRESH_SECONDS = 15.0
"""How long an answer is given out, from the first time, before a new search."""
_UNCLAIMED_SECONDS = 60.0
"""After so long without a question, a search is given up and an answer is forgotten."""
_CLOSE_SECONDS = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    """What is known of an id so far. Its texts are plain, and quote users' data."""

    state: Literal["searching", "found", "not found", "failed"]
    lines: tuple[str, ...] = ()
    """While `searching`, those that need no models may be there already."""
    searched: int = 0
    """How many messages."""


@dataclass
class _Search:
    asked: float
    answer: Answer = Answer("searching")
    given: float | None = None
    """When the whole answer was first given out."""


class _Abandoned(Exception):
    pass


class Lookups:
    """Runs a few searches at a time, and keeps their answers briefly. Thread-safe."""

    def __init__(
        self, settings: Settings, naming: Naming, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._settings, self.naming, self._clock = settings, naming, clock
        self._searches: dict[tuple[str, str | None], _Search] = {}
        self._threads: list[threading.Thread] = []
        self._lock, self._closed = threading.Lock(), False

    def ask(self, event_id: str, key: str | None = None) -> Answer:
        """Returns at once. Ask again for as long as it is `searching`."""
        if not event_id or max(len(event_id), len(key or "")) > MAX_NAME_LENGTH:
            return Answer("failed", (f"An id or a key has 1 to {MAX_NAME_LENGTH:,} characters.",))
        with self._lock:
            now, question = self._clock(), (event_id, key or None)
            self._forget(now)
            if question not in self._searches:
                if self._closed:
                    return Answer("failed", ("The monitor is stopping.",))
                if len(self._threads) >= MAX_SEARCHES:
                    return Answer("searching", ("Waiting for other searches to end.",))
                search = self._searches[question] = _Search(now)
                thread = threading.Thread(target=self._run, args=(search, *question), daemon=True)
                thread.start()
                self._threads.append(thread)
            search = self._searches[question]
            search.asked, answer = now, search.answer
            if answer.state != "searching" and search.given is None:
                search.given = now
            return answer

    def close(self) -> None:
        """It does not wait for a broker that is down, or for models that are loading."""
        with self._lock:
            self._closed = True
        for thread in self._threads:
            thread.join(_CLOSE_SECONDS)

    def _forget(self, now: float) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        kept = [
            (question, one)
            for question, one in self._searches.items()
            if now - one.asked < _UNCLAIMED_SECONDS
            and (one.given is None or now - one.given < FRESH_SECONDS)
        ]
        self._searches = dict(sorted(kept, key=lambda each: each[1].asked)[-MAX_ANSWERS:])

    def _run(self, search: _Search, event_id: str, key: str | None) -> None:
        try:
            self._find(search, event_id, key)
        except _Abandoned:
            search.answer = Answer("failed", ("The search was given up.",))
        except (JobError, InputError) as error:
            search.answer = Answer("failed", (f"The search failed: {error}",))
        except Exception:
            # Or the page would say "searching" for ever.
            log.exception("The search for an id failed.")
            search.answer = Answer("failed", ("The search failed; the monitor's log says why.",))

    def _find(self, search: _Search, event_id: str, key: str | None) -> None:
        def advance(messages: int) -> None:
            if self._closed or self._clock() - search.asked >= _UNCLAIMED_SECONDS:
                raise _Abandoned
            search.answer = replace(search.answer, searched=search.answer.searched + messages)

        history = find_history(self._settings, event_id, key, advance=advance)
        if not history.decisions and not history.letters:
            why = (
                f"No decision or dead letter has this id{' and key' * bool(key)}: the job has not "
                "read the event yet, or retention has deleted it."
            )
            search.answer = replace(search.answer, state="not found", lines=(why,))
            return
        search.answer = replace(search.answer, lines=(*explanation(history, self.naming, None),))
        # Late, since it loads the models' libraries.
        from flows.operations.reasons import ReasonFinder

        lines = explanation(history, self.naming, ReasonFinder(self._settings, self.naming))
        search.answer = replace(search.answer, state="found", lines=(*lines,))

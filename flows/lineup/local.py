"""Retiring and retraining for engines in this process: a backtest's, or the library's.

Both go by the stream, so the same input gives the same decisions however fast the machine is.
"""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future
from threading import Thread
from typing import NamedTuple

from flows.lineup.changes import challenged, most_judged, reviewed
from flows.settings.setup import Setup
from learners.arrays import Ints
from learners.engine.engine import Engine
from learners.retraining import challenger
from learners.retraining.examples import Block
from producers.messages.times import duration

REVIEW_EVERY = 256
"""In events."""
REST = 3
"""Live, each training is followed by a pause of this many times its length."""

log = logging.getLogger(__name__)


class _Training(NamedTuple):
    files: Future[dict[str, bytes] | None]
    ready_at: int
    """In stream time."""
    started: float
    labels: list[int]
    """By engine, how many it had kept."""


class LocalReviewer:
    """Tells when its engines' models are to change. With `waits`, never by the wall clock."""

    def __init__(self, setup: Setup, engines: Sequence[Engine], *, waits: bool) -> None:
        self._engines, self._waits = engines, waits
        self._delay = duration(setup.settings.retrain.delay)
        self._stores = [one.features for one in engines if one.features]
        self._training: _Training | None = None
        self._events, self._next_review, self._rests_until = 0, 0, 0.0
        self.cpu_seconds = self._took = 0.0

    def undisturbed(self, times: Ints) -> int:
        """How many of the events with these times come before it must be asked again."""
        count = min(len(times), max(self._next_review - self._events, 1))
        if self._training and (ready := times[:count] >= self._training.ready_at).any():
            count = max(int(ready.argmax()), 1)
        return count

    def note_events(self, count: int) -> None:
        self._events += count

    def before_event(self, setup: Setup, now: int) -> Setup | None:
        """The set-up to change to before an event of this time, if any."""
        changed = self._finished(setup, now) if self._training else None
        if changed or self._events < self._next_review:
            return changed
        self._next_review = self._events - self._events % REVIEW_EVERY + REVIEW_EVERY
        if setup.retrains and not self._training and time.monotonic() >= self._rests_until:
            self._start_if_due(setup, now)
        return reviewed(setup, most_judged(one.policy.standings() for one in self._engines))

    def _start_if_due(self, setup: Setup, now: int) -> None:
        labels, trained_at = (
            [one.labels for one in self._stores],
            sum(one.trained_at for one in self._stores),
        )
        if not setup.scorers or not challenger.is_due(sum(labels), trained_at):
            return
        most = challenger.LABELS_READ // len(self._engines)
        readers = [one.examples(most) for one in self._engines]
        blocks = challenger.newest_blocks(readers)
        request = challenger.Request.beside(setup.scorers, setup.vocabulary.labels)
        self._training = _Training(Future(), now + self._delay, time.monotonic(), labels)
        # A daemon, so that a program can end without waiting for it.
        Thread(target=self._train, args=(blocks, request, self._training), daemon=True).start()

    def _train(self, blocks: list[Block], request: challenger.Request, training: _Training) -> None:
        files = None
        try:
            files = challenger.train_challenger(blocks, request)
        except Exception as error:
            log.warning("Training a challenger failed, and decisions go on without it: %s", error)
        self.cpu_seconds += time.thread_time()
        self._took = time.monotonic() - training.started
        training.files.set_result(files)

    def _finished(self, setup: Setup, now: int) -> Setup | None:
        """A stream that runs ahead of the wall clock is history, and waits. A live one does not."""
        assert self._training
        files, ready_at, started, labels = self._training
        is_live = not self._waits and time.monotonic() - started >= self._delay / 1000
        if now < ready_at or (is_live and not files.done()):
            return None
        # Only now, so that an engine that is saved meanwhile trains again when it is loaded.
        for store, count in zip(self._stores, labels, strict=True):
            store.trained_at = count
        self._training, trained = None, files.result()
        self._rests_until = started + (1 + REST) * self._took if is_live else 0.0
        return challenged(setup, trained) if trained else None

"""Waiting for a schema registry that is down, while checkpoints and other partitions go on."""

import logging
import time

_RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


class RegistryOutage:
    """Spaces one reader's attempts, and logs when its waiting begins and ends."""

    def __init__(self, who: str) -> None:
        self._who = who
        self._retry_at: float | None = None

    def pauses(self, seconds: float) -> bool:
        """Whether it is too soon for another attempt. If so, it sleeps up to `seconds`."""
        if self._retry_at is None or (left := self._retry_at - time.monotonic()) <= 0:
            return False
        time.sleep(min(left, seconds))
        return True

    def note_failure(self, error: Exception) -> None:
        if self._retry_at is None:
            log.warning("%s waits for the schema registry: %s", self._who, error)
        self._retry_at = time.monotonic() + _RETRY_SECONDS

    def note_answer(self) -> None:
        if self._retry_at is not None:
            log.info("%s goes on: the schema registry answers again.", self._who)
        self._retry_at = None

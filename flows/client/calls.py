"""Callers who wait for decisions, and which answer is whose."""

import threading
from collections import Counter, OrderedDict
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Literal

import msgspec

from flows.messages import DeadLetter, Decision
from producers.messages.building import Message

Cause = Literal["timeout", "refused", "undelivered"]
Place = tuple[int, int]
"""An event's partition and offset."""

_MOST_EARLY = 10_000


class Fallback(msgspec.Struct, frozen=True):
    """What `Client.decide` returns in place of a decision. `action` is the caller's `fallback`.

    `cause` is "timeout", "refused" if the job made a dead letter of the event, or "undelivered" if
    Kafka will never have it. `reason` says more, in words.
    """

    id: str
    key: str
    action: str | None
    cause: Cause
    reason: str


class Call:
    """One event, and the answer that its caller waits for."""

    def __init__(self, event: Message, fallback: str | None) -> None:
        self.event, self.key, self._fallback = event, event.key.encode(), fallback
        self.answer: Future[Decision | Fallback] = Future()
        self.place: Place | None = None

    def settle(self, answer: Decision | Fallback) -> bool:
        """Whether this was the first answer, and the caller is still there."""
        with suppress(InvalidStateError):
            self.answer.set_result(answer)
            return True
        return False

    def fallback(self, cause: Cause, reason: str) -> Fallback:
        return Fallback(self.event.id, self.event.key, self._fallback, cause, reason)


class Calls:
    """Matches answers to calls by their events' places, since ids can repeat. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._keys = Counter[bytes | None]()
        self._unplaced: set[Call] = set()
        self._placed: dict[Place, Call] = {}
        # The job's answer can be read before the broker's acknowledgement.
        self._early = OrderedDict[Place, Decision | DeadLetter]()

    def __len__(self) -> int:
        return len(self._unplaced) + len(self._placed)

    def has_key(self, key: bytes | None) -> bool:
        return key in self._keys

    def add(self, call: Call) -> None:
        with self._lock:
            self._unplaced.add(call)
            self._keys[call.key] += 1

    def remove(self, call: Call) -> None:
        with self._lock:
            self._leave_unplaced(call)
            if call.place:
                self._placed.pop(call.place, None)
            self._keys[call.key] -= 1
            if not self._keys[call.key]:
                del self._keys[call.key]

    def place(self, call: Call, place: Place) -> None:
        with self._lock:
            if call not in self._unplaced:
                return
            call.place, self._placed[place], early = place, call, self._early.get(place)
            self._leave_unplaced(call)
        if early:
            _give(call, early)

    def answer(self, place: Place, answer: Decision | DeadLetter) -> None:
        with self._lock:
            if not (call := self._placed.get(place)) and self._unplaced:
                self._early.setdefault(place, answer)
                if len(self._early) > _MOST_EARLY:
                    self._early.popitem(last=False)
        if call:
            _give(call, answer)

    def all(self) -> list[Call]:
        with self._lock:
            return [*self._unplaced, *self._placed.values()]

    def _leave_unplaced(self, call: Call) -> None:
        self._unplaced.discard(call)
        if not self._unplaced:
            self._early.clear()


def _give(call: Call, answer: Decision | DeadLetter) -> None:
    if isinstance(answer, DeadLetter):
        call.settle(call.fallback("refused", answer.reason))
    elif answer.id == call.event.id:
        call.settle(answer)

"""Moves a reader between its worker's inbox and a client of its own."""

import time

from confluent_kafka import Message

from flows.kafka.consumer import Partition
from flows.kafka.feeds import Feed, OwnFeed
from flows.kafka.inbox import Mailbox, SharedFeed

_BACKLOG = 4096
_FIRST_STAY_SECONDS, _LONGEST_STAY_SECONDS = 2.0, 60.0
"""Apart. It doubles, since on a slow network even light traffic can be too much for the inbox."""


class SwitchingFeed(Feed):
    """Shared while it keeps up, and apart on a backlog, where it needs larger fetches."""

    _feed: OwnFeed | SharedFeed

    def __init__(self, mailbox: Mailbox, where: Partition, start: int, end: int | None) -> None:
        (self._inbox, self._owner), self._where = mailbox, where
        self._returning: SharedFeed | None = None
        self._stay, self._stays_until, self._is_apart = _FIRST_STAY_SECONDS, 0.0, False
        self._open(start, has_backlog=end is not None and end - start > _BACKLOG)

    @property
    def next(self) -> int:
        return self._feed.next

    @property
    def high(self) -> int:
        return self._feed.high

    def has_reached(self, high: int) -> bool:
        return self._feed.has_reached(high)

    def poll(self, most: int, seconds: float) -> list[Message]:
        if isinstance(self._feed, OwnFeed):
            self._try_to_return(self._feed)
        messages = (feed := self._feed).poll(most, seconds)
        if isinstance(feed, SharedFeed) and feed.is_spent:
            self._open(feed.next, has_backlog=True)
        return messages

    def passed(self) -> int:
        return self._feed.passed()

    def close(self) -> None:
        self._feed.close()
        if self._returning:
            self._returning.close()
        if self._is_apart:
            self._is_apart = False
            self._inbox.apart.remove(self._owner)

    def _open(self, start: int, has_backlog: bool) -> None:
        if not has_backlog or not self._inbox.has_room:
            self._feed = self._inbox.subscribe(self._owner, self._where, start)
            return
        self._feed, self._is_apart = OwnFeed(self._inbox.kafka, self._where, start), True
        self._inbox.apart.append(self._owner)
        self._stays_until = time.monotonic() + self._stay
        self._stay = min(2 * self._stay, _LONGEST_STAY_SECONDS)

    def _try_to_return(self, own: OwnFeed) -> None:
        """It keeps its client until the inbox, which may be amid a long fetch, has taken over."""
        if not (shared := self._returning):
            if own.is_light and time.monotonic() > self._stays_until:
                self._returning = self._inbox.subscribe(self._owner, self._where, own.next)
            return
        shared.skip_to(own.next)
        if shared.is_current:
            self._returning = None
            self.close()
            self._feed = shared
        elif shared.is_spent:
            self._returning = None

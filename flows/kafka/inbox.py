"""One client for all the partitions that a worker keeps up with, and one place to wait for them.

Pausing a partition would make librdkafka drop what it has fetched, and resuming it would wait for
the fetch in flight. So a partition that is not being read is cut off instead, and keeps what it has
until its reader needs another feed.
"""

import math
import time
from bisect import bisect_left
from itertools import groupby
from typing import NamedTuple

from confluent_kafka import Message, TopicPartition

from flows.kafka.consumer import AssignedConsumer, Cursor, FetchError, Partition, offset_of
from flows.kafka.feeds import Feed
from flows.kafka.fetch_size import SMALLEST
from producers.kafka.settings import KafkaSettings

_COLLECTED = 4096
_FETCH_MILLISECONDS = 250
"""Each fetch names every partition. A new one waits for the fetch in flight."""
_MOST_UNREAD_BYTES, _MESSAGE_BYTES = 16 << 20, 256
"""For each feed, and what a message takes beside its value."""
_MOST_LAG_SECONDS = 0.1
_FRESH_SECONDS, _DOUBT_SECONDS = 0.001, 0.02
MOST_OWN_CLIENTS = 64
"""Further partitions with a backlog stay in the inbox, which is slower."""


class Inbox:
    """A shared client, which deals its messages out to feeds. Only one thread may use it."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self.kafka = kafka
        self.consumer = AssignedConsumer(
            kafka, {"max.partition.fetch.bytes": SMALLEST}, _FETCH_MILLISECONDS
        )
        self.woken: set[int] = set()
        """The owners of the feeds that have had news. Whoever acts on that clears it."""
        self.apart: list[int] = []
        """The owner of each feed that has left for a client of its own, and so wakes nobody."""
        self._feeds: dict[tuple[str | None, int | None], list[SharedFeed]] = {}
        self._collected_at = 0.0

    @property
    def has_room(self) -> bool:
        return len(self.apart) < MOST_OWN_CLIENTS

    def subscribe(self, owner: int, where: Partition, start: int) -> "SharedFeed":
        """Several feeds can have one partition, as with the relay topic. The client follows the
        one that is furthest behind."""
        others, feed = self._feeds.get(where, []), SharedFeed(self, owner, where, start)
        self._feeds[where] = [*others, feed]
        if not others:
            self.consumer.client.incremental_assign([TopicPartition(*where, start)])
        elif start < min(one.received for one in others):
            self._go_to(where, start)
        else:
            feed.follow(others)
        return feed

    def unsubscribe(self, feed: "SharedFeed") -> None:
        (others := self._feeds[where := feed.where]).remove(feed)
        if not others:
            del self._feeds[where]
            self.consumer.client.incremental_unassign([TopicPartition(*where)])
        elif (start := min(one.received for one in others)) > feed.received:
            self._go_to(where, start)

    def collect(self, seconds: float = 0) -> None:
        """Deal out all that has arrived, after waiting up to `seconds` for a first message."""
        consume = self.consumer.client.consume
        # It would wait for all that it is asked for, and counts in whole milliseconds.
        fetched = consume(1, (math.ceil(1000 * seconds) + 0.5) / 1000) if seconds > 0 else []
        if fetched or seconds <= 0:
            while len(more := consume(_COLLECTED, 0)) == _COLLECTED:
                self._deal(fetched + more)
                fetched = []
            self._deal(fetched + more)
        self._collected_at = time.monotonic()

    def refresh(self) -> None:
        """A feed must not seem to be at its end only because the worker has been busy."""
        if time.monotonic() > self._collected_at + _FRESH_SECONDS:
            self.collect()

    def close(self) -> None:
        self.consumer.close()

    def _deal(self, fetched: list[Message]) -> None:
        reached = set[SharedFeed]()
        for place, run in groupby(fetched, _place):
            messages = list(run)
            for feed in self._feeds.get(place) or self._concerned(*place):
                feed.receive(messages)
                reached.add(feed)
        # Only now: once the client has gone elsewhere, the rest would be out of place.
        for feed in reached:
            feed.take_stock()
            # A task that waits for a partition's end is due anyway.
            if feed.has_news:
                self.woken.add(feed.owner)

    def _concerned(self, topic: str | None, number: int | None) -> list["SharedFeed"]:
        """By an error of a whole topic, or of the client."""
        if number is not None and number >= 0:
            return []
        places = (where for where in self._feeds if not topic or topic == where[0])
        return [feed for where in places for feed in self._feeds[where]]

    def _go_to(self, where: Partition, start: int) -> None:
        self.consumer.client.incremental_unassign([TopicPartition(*where)])
        self.consumer.client.incremental_assign([TopicPartition(*where, start)])
        for feed in self._feeds[where]:
            feed.interrupt()


class Mailbox(NamedTuple):
    """A worker's inbox, and the partition of the job that a reader's messages are to wake."""

    inbox: Inbox
    owner: int

    @property
    def misses_some(self) -> bool:
        """Whether a feed of its owner is apart, so that it must look for itself."""
        return self.owner in self.inbox.apart


class SharedFeed(Feed):
    """One reader's part of an inbox."""

    def __init__(self, inbox: Inbox, owner: int, where: Partition, start: int) -> None:
        self._inbox, self.owner, self.where = inbox, owner, where
        self._asked, self._cursor = TopicPartition(*where), Cursor(start)
        self._unread: list[Message] = []
        self._bytes, self._high, self._is_closed = 0, -1, False
        self._failure: FetchError | None = None
        self._doubt = -1, 0.0
        """It had received up to this offset when the end moved on, and waits until then."""
        self._goal: tuple[int, float] | None = None
        """An end that the partition has had, and by when the fetches should reach it."""

    @property
    def next(self) -> int:
        return offset_of(self._unread[0]) if self._unread else self._cursor.next

    @property
    def received(self) -> int:
        return self._cursor.next

    @property
    def high(self) -> int:
        return self._high

    @property
    def is_current(self) -> bool:
        """Whether the client is known to be fetching for it."""
        return self._cursor.has_heard and not self._is_closed

    @property
    def is_spent(self) -> bool:
        """Whether it is cut off, and has returned all that it had."""
        return self._is_closed and not self._unread

    @property
    def has_news(self) -> bool:
        return bool(self._unread) or self._is_closed

    def has_reached(self, high: int) -> bool:
        if self._unread or not self.is_current:
            return False
        if self._doubt[0] == self._cursor.next and time.monotonic() < self._doubt[1]:
            return False
        return self._cursor.has_reached(high) or 0 <= high <= self.passed()

    def poll(self, most: int, seconds: float) -> list[Message]:
        if seconds and not self._unread:
            self._inbox.collect(seconds)
        else:
            self._inbox.refresh()
        if self._failure:
            raise self._failure
        if not self._unread and self.is_current:
            self._look_at_end()
        if len(messages := self._unread) <= most:
            self._unread, self._bytes = [], 0
        else:
            messages, self._unread = messages[:most], messages[most:]
            self._bytes -= _size(messages)
        return messages

    def passed(self) -> int:
        if self._unread or not self.is_current:
            return self.next
        return max(self.next, self._inbox.consumer.position(self._asked))

    def close(self) -> None:
        """What it has received can still be read."""
        if not self._is_closed:
            self._is_closed = True
            self._inbox.unsubscribe(self)

    def receive(self, fetched: list[Message]) -> None:
        start = self._cursor.next
        try:
            records = self._cursor.records(fetched)
        except FetchError as failure:
            self._failure = self._failure or failure
            return
        if records and offset_of(records[0]) < start:
            records = records[bisect_left(records, start, key=offset_of) :]
        self._unread += records
        self._bytes += _size(records)

    def take_stock(self) -> None:
        """After `receive`. It goes on only while it is read, and small fetches keep up."""
        self._high = self._inbox.consumer.known_end(self._asked)
        is_left_behind = not self._keeps_up() and self._inbox.has_room
        if self._failure or is_left_behind or self._bytes > _MOST_UNREAD_BYTES:
            self.close()

    def skip_to(self, offset: int) -> None:
        """Another feed has returned everything below it."""
        del self._unread[: bisect_left(self._unread, offset, key=offset_of)]
        self._bytes, self._cursor.next = _size(self._unread), max(self._cursor.next, offset)

    def follow(self, others: list["SharedFeed"]) -> None:
        """Learn of the partition's end from one at the same offset: it is reported only once."""
        for other in others:
            if other.received == self.received and other.is_current:
                self._cursor.has_heard, self._high = True, other.high
                self._cursor.reported_end = other._cursor.reported_end

    def interrupt(self) -> None:
        """The client starts over, and knows nothing of the end until it has fetched again."""
        self._cursor.has_heard = self._cursor.reported_end = False

    def _look_at_end(self) -> None:
        """If it has moved and nothing came, a large batch waits for its turn in the next fetches.
        Or else a transaction is open, which looks the same and must not be waited for."""
        before, self._high = self._high, self._inbox.consumer.known_end(self._asked)
        if self._high > before and self._doubt[0] != self.received:
            self._doubt = self.received, time.monotonic() + _DOUBT_SECONDS

    def _keeps_up(self) -> bool:
        if self._cursor.has_reached(self._high):
            self._goal = None
        elif not self._goal or self.received >= self._goal[0]:
            self._goal = self._high, time.monotonic() + _MOST_LAG_SECONDS
            return True
        return not self._goal or time.monotonic() < self._goal[1]


def _place(message: Message) -> tuple[str | None, int | None]:
    return message.topic(), message.partition()


def _size(messages: list[Message]) -> int:
    return sum(map(len, messages)) + _MESSAGE_BYTES * len(messages)

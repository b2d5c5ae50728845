"""The producers that a worker's partitions share, as many as their traffic needs.

A request holds one partition's messages, and each producer has one in flight to a broker. With a
single producer, a decision would wait a round trip for every other busy partition.
"""

import threading
import time
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Producer

from flows.kafka.config import producer_config
from producers.kafka.settings import KafkaSettings

MOST_PRODUCERS = 16
"""In a pool."""
_CONNECTING_SECONDS = 1.0
"""librdkafka asks for a producer's id only after half a second."""
_UNUSED_SECONDS = 10.0


@dataclass(eq=False)
class _Member:
    """A producer, and when it can be used and last was."""

    producer: Producer
    ready_at: float
    used_at: float


class Pool:
    """Opens another producer when all are busy, and closes those that it has long not needed."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        self._members = [_Member(Producer(config), 0.0, 0.0)]

    def __len__(self) -> int:
        return len(self._members)

    def least_busy(self) -> Producer:
        """It runs delivery reports, and can raise KafkaException."""
        now, members = time.monotonic(), self._members
        ready = [one for one in members if one.ready_at <= now]
        if not (chosen := next(filter(_is_free, ready), None)):
            chosen = min(ready, key=lambda one: len(one.producer))
            if len(ready) == len(members) < MOST_PRODUCERS:
                # Doubling reaches the limit within seconds.
                ready_at, more = now + _CONNECTING_SECONDS, MOST_PRODUCERS - len(members)
                opened = (Producer(self._config) for _ in range(min(len(members), more)))
                members += [_Member(one, ready_at, ready_at) for one in opened]
        chosen.used_at = now
        return chosen.producer

    def shrink(self) -> None:
        since = time.monotonic() - _UNUSED_SECONDS
        for one in self._members[1:]:
            if one.used_at < since and not len(one.producer):
                self._members.remove(one)
                # Closing can wait for the network.
                threading.Thread(target=one.producer.close, name="closing", daemon=True).start()

    def close(self) -> None:
        for one in self._members:
            one.producer.close()


def _is_free(member: _Member) -> bool:
    if len(member.producer):
        member.producer.poll(0)
    return not len(member.producer)


class Producers:
    """A worker's two pools, since a lone decision should not linger.

    Only one thread may use them, as polling a producer runs the reports of all its writers.
    """

    def __init__(self, kafka: KafkaSettings, batch_bytes: int) -> None:
        self.prompt = Pool(producer_config(kafka, batch_bytes, linger=0))
        self.lingering = Pool(producer_config(kafka, batch_bytes))

    def shrink(self) -> None:
        self.prompt.shrink()
        self.lingering.shrink()

    def close(self) -> None:
        self.prompt.close()
        self.lingering.close()

"""The Kafka clients that one worker's partitions share."""

from functools import cached_property

from flows.kafka.broker import Broker
from flows.kafka.inbox import Inbox
from flows.kafka.producers import Producers


class Clients:
    """A worker's inbox and producers, and the process's `broker`."""

    def __init__(self, broker: Broker, batch_bytes: int) -> None:
        self.broker, self.batch_bytes = broker, batch_bytes
        self.inbox = Inbox(broker.settings.kafka)

    @cached_property
    def producers(self) -> Producers:
        """Not for partitions that can be fenced, each of which needs its own."""
        return Producers(self.broker.settings.kafka, self.batch_bytes)

    def shrink(self) -> None:
        if "producers" in vars(self):
            self.producers.shrink()

    def close(self) -> None:
        self.broker.send_commits()
        self.inbox.close()
        if "producers" in vars(self):
            self.producers.close()

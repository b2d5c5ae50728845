"""A partition's topics, as its task reads and writes them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext

from msgspec.structs import replace

from flows.codecs.codec import Messages
from flows.errors import JobError
from flows.job.clients import Clients
from flows.job.gaps import gaps_at
from flows.job.progress import encode
from flows.job.published import Published
from flows.job.strays import find_strays, packed
from flows.kafka.broker import Broker
from flows.kafka.inbox import Mailbox
from flows.kafka.plain_writer import PlainWriter
from flows.kafka.reader import Reader, skip_advice
from flows.kafka.relayed import RelayReader, RelayStart
from flows.kafka.transactions import TransactionalWriter, fence
from flows.kafka.writer import Writer
from flows.messages import Progress
from flows.processor import Processor
from flows.state.position import Position, RelayPosition
from flows.state.state import Claim


class Source:
    """One partition of the events topic, and its labels: those of the same number, or all."""

    def __init__(
        self,
        broker: Broker,
        partition: int,
        relay_start: RelayStart | None = None,
        mailbox: Mailbox | None = None,
    ) -> None:
        self._broker, self._partition, self.mailbox = broker, partition, mailbox
        self._relay_start = relay_start or RelayStart(0, {})
        self._kafka, self.topic_ids = broker.settings.kafka, broker.topic_ids
        self._events, self._labels = (
            broker.place(role, partition) for role in ("events", "labels")
        )

    @property
    def reachable(self) -> bool:
        return self._broker.reachable

    def events_end(self) -> int:
        return self._broker.extent(*self._events)[1]

    def ends(self) -> tuple[int, int]:
        # Labels first: every label below its end then has its event below the other.
        labels = self._broker.extent(*self._labels)[1]
        return self.events_end(), labels

    def check(self, position: Position) -> None:
        """Refuse to resume where the topics no longer hold what a checkpoint stands on."""
        if gaps := gaps_at(self._broker, self._partition, position):
            raise JobError(f"{next(iter(gaps.values())).text}; {skip_advice(self._partition)}")

    def open(
        self, start: Position, ends: tuple[int, int | None] | None, mailbox: Mailbox | None = None
    ) -> tuple[Reader, Reader]:
        """Readers of the events and of the labels. Without `ends`, they never end."""
        events, labels = ends or (None, None)
        kafka, topic = self._kafka, self._labels.topic
        reader = Reader(kafka, *self._events, start.events, events, mailbox)
        if not start.relay:
            return reader, Reader(kafka, *self._labels, start.labels, labels, mailbox)
        # What lies before the partition's place in the log may be another job's.
        span = start.relay.end, start.labels
        previous = self._broker.last_records(topic, 0, 1, *span) if labels is None else []
        place = topic, start.labels, labels, self._relay_start
        return reader, RelayReader(kafka, *place, next(iter(previous), None), mailbox)

    def commit(self, at: Position, progress: Progress) -> None:
        broker = self._broker
        labels = broker.source_places(at.relay.sources) if at.relay else {self._labels: at.labels}
        broker.commit(self._partition, at.events, labels, encode(progress))

    def as_at(self, position: Position) -> "AbstractContextManager[Source]":
        """With the labels that were read then, which may have been before there was a relay."""
        return nullcontext(self) if bool(position.relay) == self._broker.relayed else self._direct()

    def moved_to_relay(self, position: Position, processor: Processor) -> Position:
        """Where a partition goes on that has read labels of its own so far."""
        last_read = {role: one for role, one in position.last_read.items() if role != "labels"}
        start, direct = self._relay_start.offset, position.labels
        strays = find_strays(self._broker, self._partition, direct, processor)
        relay = RelayPosition(end=start, direct=direct, strays=packed(strays))
        return replace(position, labels=start, last_read=last_read, relay=relay)

    def count_relayed(self, start: int, end: int) -> int:
        """The labels between these offsets of the relay topic, as far as it still has them."""
        first = self._broker.extent(*self._labels)[0]
        batches = self._broker.read(*self._labels, max(first, start), end)
        return sum(bool(record.key()) for batch in batches for record in batch)

    @contextmanager
    def _direct(self) -> Iterator["Source"]:
        with closing(Broker(self._broker.settings)) as broker:
            yield Source(broker, self._partition)


class Sink:
    """One partition of the output topics: what they held at the start, and a writer of more."""

    def __init__(self, clients: Clients, partition: int, fenced_by: Claim | None = None) -> None:
        broker, settings, self._partition = clients.broker, clients.broker.settings, partition
        self._topics, self._relay_topic = settings.topics, settings.relay_topic
        if fenced_by:
            producer = fence(settings, partition, clients.batch_bytes)
            # Whoever claims it later also fences it later.
            fenced_by.confirm()
        self.published = Published(broker, settings.topics, partition)
        ends = self.published.ends
        if broker.relayed and partition == 0:
            ends = ends | {self._relay_topic: broker.settled_end(self._relay_topic, 0)}
        self._writer: Writer = (
            TransactionalWriter(broker, partition, ends, producer)
            if fenced_by
            else PlainWriter(settings, partition, ends, clients.producers)
        )
        writer = self._writer
        self.send, self.poll = writer.send, writer.poll
        self.flush, self.close = writer.flush, writer.close

    @property
    def decisions_end(self) -> int:
        return self._writer.end(self._topics.decisions)

    @property
    def relay_end(self) -> int:
        return self._writer.end(self._relay_topic)

    @property
    def busy(self) -> bool:
        return self._writer.busy

    @property
    def congested(self) -> bool:
        return self._writer.congested

    @property
    def stalled(self) -> bool:
        return self._writer.stalled

    def send_control(self, values: list[bytes]) -> None:
        """To the first partition of the control topic, which all partitions write to."""
        messages = Messages([str(self._partition)] * len(values), values)
        self._writer.send_to(self._topics.control_name, messages, partition=0)

    def send_relayed(self, messages: Messages) -> None:
        self._writer.send_to(self._relay_topic, messages)

    def send_letters(self, letters: Messages) -> None:
        self._writer.send_to(self._topics.dead_letters, letters)

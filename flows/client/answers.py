"""Reading the job's decisions and dead letters for those who wait."""

from importlib import import_module

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from flows.client.calls import Calls
from flows.client.route import Route
from flows.codecs.outputs import FRAMED, OutputDecoder
from flows.errors import JobError
from flows.messages import DeadLetter, Decision

_BATCH = 1000


def load_formats() -> None:
    """It takes seconds, which no call has."""
    import_module("flows.codecs.schemas.output")


class AnswerReader:
    """Reads all partitions from their ends on. It joins no group, and commits nothing."""

    def __init__(self, route: Route, calls: Calls) -> None:
        self._route, self._calls = route, calls
        self._decisions, self._letters = OutputDecoder(Decision), OutputDecoder(DeadLetter)
        if route.registry:
            self._decisions = self._decisions.using(route.registry)
        self.partitions = 0
        """Of those below this, no later answer is missed."""
        self.wanted = 0
        """Any thread may raise it. The methods are for one thread at a time."""
        self.trouble: str | None = None
        ours = {
            "group.id": route.kafka.group,
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            # An aborted decision is made again, perhaps otherwise.
            "isolation.level": "read_committed",
            "auto.offset.reset": "latest",
            "queued.max.messages.kbytes": 4096,
            "fetch.queue.backoff.ms": 5,
            "fetch.error.backoff.ms": 20,
            # Only the embedded broker waits this out when a message comes meanwhile.
            "fetch.wait.max.ms": 5 if route.kafka.embedded else 500,
        }
        self._consumer = Consumer(route.config(ours))

    def begin(self, partitions: int, seconds: float) -> None:
        """Looks the ends up now: left to librdkafka, that could follow an event's decision."""
        # Only a poll renews a login's token.
        self._consumer.poll(0)
        ends = self._consumer.offsets_for_times(self._places(partitions, OFFSET_END), seconds)
        for end in ends:
            if end.error or end.offset < 0:
                raise KafkaException(end.error or KafkaError(KafkaError.OFFSET_NOT_AVAILABLE))
        self._consumer.incremental_assign(ends)
        self.partitions = partitions

    def read(self, seconds: float) -> None:
        if (wanted := self.wanted) > self.partitions:
            # They are new and so short, and to look up their ends would hold up the answers.
            self._consumer.incremental_assign(self._places(wanted, OFFSET_BEGINNING))
            self.partitions = wanted
        if (first := self._consumer.poll(seconds)) is not None:
            self._take(first)
            for message in self._consumer.consume(_BATCH, 0):
                self._take(message)

    def close(self) -> None:
        self._consumer.close()

    def _places(self, partitions: int, offset: int) -> list[TopicPartition]:
        added = range(self.partitions, partitions)
        return [TopicPartition(topic, n, offset) for topic in self._route.outputs for n in added]

    def _take(self, message: Message) -> None:
        if error := message.error():
            self.trouble = f"cannot read the answers: {error.name()}"
        elif message.topic() != self._route.decisions:
            letter = self._letters.one(message.value()) if self._calls else None
            if letter and letter.topic == self._route.events:
                self._calls.answer((letter.partition, letter.offset), letter)
        elif self._calls.has_key(message.key()) and (decision := self._decode(message.value())):
            self._pass_on(decision)

    def _pass_on(self, decision: Decision) -> None:
        # The job's own fallback comes with a dead letter, and either could be read first.
        if decision.decided_by != "fallback" or not self._route.dead_letters:
            self._calls.answer((decision.offsets.partition, decision.offsets.event), decision)

    def _decode(self, value: bytes | None) -> Decision | None:
        try:
            decision = self._decisions.one(value)
        except JobError as error:
            self.trouble = str(error)
            return None
        if decision:
            self.trouble = None
        elif value and value.startswith(FRAMED) and not self._route.registry:
            self.trouble = "its decisions have a schema; give the client a schema_registry"
        else:
            self.trouble = f"a message on {self._route.decisions} cannot be read as a decision"
        return decision

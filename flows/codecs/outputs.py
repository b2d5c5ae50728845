"""The job's messages as a reader takes them: anyone may have written to the topics."""

from collections.abc import Sequence
from typing import Annotated, Generic, TypeVar

import msgspec
from confluent_kafka import Message

from flows import messages
from producers.messages.formats import Name
from producers.messages.times import EARLIEST, LATEST

Time = Annotated[int, msgspec.Meta(ge=EARLIEST, le=LATEST)]
Output = TypeVar("Output")


class Decision(messages.Decision, gc=False):
    key: Name
    time: Time
    scores: list[Annotated[float, msgspec.Meta(ge=0, le=1)]]
    probabilities: dict[str, float]


class Outcome(messages.Outcome, gc=False):
    key: Name
    time: Time
    label_time: Time
    probabilities: dict[str, float]


class DeadLetter(messages.DeadLetter, gc=False):
    partition: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    timestamp: Time


class OutputDecoder(Generic[Output]):
    def __init__(self, kind: type[Output]) -> None:
        self._decode = msgspec.json.Decoder(kind).decode

    def one(self, text: bytes | str | None) -> Output | None:
        """None for what is not a message of this kind."""
        try:
            return self._decode(text or b"")
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None

    def many(self, records: Sequence[Message]) -> tuple[list[Output], list[Message]]:
        """The readable messages, and their records."""
        decoded = [self.one(record.value()) for record in records]
        readable = [record for record, each in zip(records, decoded, strict=True) if each]
        return [each for each in decoded if each], readable


DECISIONS = OutputDecoder(Decision)
OUTCOMES = OutputDecoder(Outcome)
DEAD_LETTERS = OutputDecoder(DeadLetter)
PROGRESS = OutputDecoder(messages.Progress)

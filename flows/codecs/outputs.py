"""Decoding the job's output topics, with validation, since anyone may have written to them."""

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
    """A decision whose fields are within their ranges."""

    key: Name
    time: Time
    scores: list[Annotated[float, msgspec.Meta(ge=0, le=1)]]
    probabilities: dict[str, float]


class Outcome(messages.Outcome, gc=False):
    """An outcome whose fields are within their ranges."""

    key: Name
    time: Time
    label_time: Time
    probabilities: dict[str, float]


class DeadLetter(messages.DeadLetter, gc=False):
    """A dead letter whose fields are within their ranges."""

    partition: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    timestamp: Time


class OutputDecoder(Generic[Output]):
    """Decodes JSON messages of one type, and skips anything else."""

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


def matches_key(wanted: str | None, key: str) -> bool:
    """Whether `--key` selects this key: it is absent, the same, or the key without its shard."""
    return wanted in (None, key, key.rpartition("#")[0])


DECISIONS = OutputDecoder(Decision)
OUTCOMES = OutputDecoder(Outcome)
DEAD_LETTERS = OutputDecoder(DeadLetter)
PROGRESS = OutputDecoder(messages.Progress)

"""Bytes to columns, and back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

import msgspec
import numpy as np

from flows.codecs.attachments import Headers
from flows.codecs.decoding import Decoder, Rejection
from flows.codecs.encoding import Encoder
from flows.messages import DEAD_LETTER_BYTES, VERSION, DeadLetter
from flows.settings.setup import Setup
from learners.arrays import Bools, Ints
from learners.engine.inputs import Events, Labels, Timed, selected

FILTERED = "filtered"
"""The kind of a rejection that is no fault, and gives no dead letter."""


@dataclass(slots=True)
class Decoded(Generic[Timed]):
    """Consecutive records of one topic, with a row for each, usable or not."""

    topic: str
    offsets: Ints
    values: Sequence[bytes]
    key_of: Callable[[int], bytes | None]
    """A row's record key."""
    columns: Timed
    rejections: dict[int, Rejection]
    """By row."""
    out_of_order: int = 0
    partition: int | None = None
    """Where it may differ from the engine's."""
    translated: Sequence[bytes] = ()
    """The values in our own format."""

    @property
    def usable(self) -> Bools:
        usable = np.ones(len(self.values), bool)
        usable[list(self.rejections)] = False
        return usable

    def usable_columns(self) -> Timed:
        if not self.rejections:
            return self.columns
        return selected(self.columns, np.flatnonzero(self.usable))


class Messages(NamedTuple):
    """Records for one topic."""

    keys: Sequence[str | None]
    values: list[bytes]
    headers: Sequence[Headers | None] | None = None

    @classmethod
    def of(cls, records: Sequence[tuple[str | None, bytes]]) -> "Messages":
        return cls([key for key, _ in records], [value for _, value in records])

    @classmethod
    def joined(cls, parts: Sequence["Messages"]) -> "Messages":
        if len(parts) <= 1:
            return parts[0] if parts else NO_MESSAGES
        keys = [key for part in parts for key in part.keys]
        headers = [one for part in parts for one in part.headers or [None] * len(part.values)]
        values = [value for part in parts for value in part.values]
        return cls(keys, values, headers if any(headers) else None)

    @property
    def size(self) -> int:
        return sum(map(len, self.values))

    def after(self, count: int) -> "Messages":
        return Messages(*(column and column[count:] for column in self))  # type: ignore[arg-type]


NO_MESSAGES = Messages([], [])


class Output(NamedTuple):
    """What a micro-batch gives, by topic."""

    decisions: Messages
    outcomes: Messages
    dead_letters: Messages


class Codec:
    """One partition's message formats: events and labels in, the three kinds of output out."""

    def __init__(self, setup: Setup, job: str, partition: int) -> None:
        decoder, encoder = Decoder(setup), Encoder(setup, job, partition)
        self.decode_events, self.decode_labels = decoder.events, decoder.labels
        self.decode_row = decoder.row
        self.encode_decisions, self.encode_outcomes = encoder.decisions, encoder.outcomes
        self.encode_decision, self.encode_outcome = encoder.decision, encoder.outcome
        self.encode_fallback, self._partition = encoder.fallback, partition

    def encode_dead_letter(
        self, records: Decoded[Events] | Decoded[Labels], row: int, why: Rejection
    ) -> tuple[str, bytes]:
        """Its record key, and the message."""
        assert records.columns.timestamps is not None
        key, value = records.key_of(row), records.values[row]
        letter = DeadLetter(
            VERSION,
            why.kind,
            why.reason,
            records.topic,
            self._partition if records.partition is None else records.partition,
            int(records.offsets[row]),
            int(records.columns.timestamps[row]),
            len(value),
            key and key[:DEAD_LETTER_BYTES],
            value[:DEAD_LETTER_BYTES],
        )
        return letter.record_key, msgspec.json.encode(letter)

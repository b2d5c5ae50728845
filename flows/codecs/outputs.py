"""Decoding the job's output topics, with validation, since anyone may have written to them."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Annotated, Generic, TypeVar

import msgspec
from confluent_kafka import Message

from flows import messages
from flows.settings.registry import RegistrySettings
from producers.messages.formats import Name
from producers.messages.times import EARLIEST, LATEST

Time = Annotated[int, msgspec.Meta(ge=EARLIEST, le=LATEST)]
Output = TypeVar("Output")

FRAMED = b"\0"
"""How a message with a registered schema begins, and no JSON does."""
_PATIENCE = "10s"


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
        self._kind, self._decode = kind, msgspec.json.Decoder(kind).decode
        self._registry: tuple[RegistrySettings, str] | None = None

    def using(
        self, registry: RegistrySettings, patience: str | None = None
    ) -> "OutputDecoder[Output]":
        """One that also decodes messages with a registered schema. If the registry is down for
        longer than `patience`, it raises a `JobError`."""
        decoder = OutputDecoder(self._kind)
        decoder._registry = registry, patience or _PATIENCE
        return decoder

    def one(self, text: bytes | str | None) -> Output | None:
        """None for what is not a message of this kind."""
        if self._registry and isinstance(text, bytes) and text.startswith(FRAMED):
            text = self._as_json(text)
        try:
            return self._decode(text or b"")
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None

    @cached_property
    def _as_json(self) -> Callable[[bytes], bytes | None]:
        # Late, since it loads the models' libraries, which a reader of plain JSON does without.
        from flows.codecs.schemas.output import json_reader

        assert self._registry
        return json_reader(self._kind, *self._registry)

    def many(self, records: Sequence[Message]) -> tuple[list[Output], list[Message]]:
        """The readable messages, and their records."""
        decoded = [self.one(record.value()) for record in records]
        readable = [record for record, each in zip(records, decoded, strict=True) if each]
        return [each for each in decoded if each], readable


def matches_key(wanted: str | None, key: str) -> bool:
    """Whether `--key` selects this key: it is absent, the same, or the key without its shard."""
    return wanted in (None, key, key.rpartition("#")[0])


def held_back_cost(outcome: messages.Outcome) -> float | None:
    """What the action that the holdout replaced would have cost, from `expected_cost`."""
    if outcome.expected_cost is None or outcome.cost is None or outcome.weight <= 1:
        return None
    chance = 1 / outcome.weight
    return (outcome.expected_cost - chance * outcome.cost) / (1 - chance)


class FeedbackSigns:
    """Tells chargebacks from the messages alone: blocks lack labels, and allowed events do not."""

    def __init__(self) -> None:
        self._held_out = self._blocks_sampled = self._allowed_sampled = False

    @property
    def chargebacks(self) -> bool:
        return self._held_out or (self._blocks_sampled and not self._allowed_sampled)

    def add_decisions(self, decisions: Iterable[messages.Decision]) -> None:
        for each in decisions:
            if each.holdout:
                self._held_out = True
            elif each.label_chance < 1:
                if each.audit or each.action == next(iter(each.probabilities), None):
                    self._allowed_sampled = True
                else:
                    self._blocks_sampled = True

    def add_outcomes(self, outcomes: Iterable[messages.Outcome]) -> None:
        self._held_out |= any(each.held_back for each in outcomes)


DECISIONS = OutputDecoder(Decision)
OUTCOMES = OutputDecoder(Outcome)
DEAD_LETTERS = OutputDecoder(DeadLetter)
PROGRESS = OutputDecoder(messages.Progress)

"""Events and labels from Python values, for the client and for the library's engine."""

import math
import struct
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, SupportsFloat
from uuid import UUID

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from producers.errors import InputError
from producers.messages.formats import (
    MAX_MESSAGE_BYTES,
    MAX_NAME_LENGTH,
    Event,
    Header,
    Label,
    binary_event,
    sharded_key,
)
from producers.messages.times import Time, milliseconds

Features = ArrayLike | Sequence[float | None] | Mapping[str, Any]


class Message(NamedTuple):
    """An event or a label as it travels, with its id and its shard's key."""

    id: str
    key: str
    value: bytes


class MessageBuilder:
    """Checks what a caller gives, and raises InputError for what cannot be a message."""

    def __init__(self, shards: int) -> None:
        if shards < 1:
            raise InputError(f"shards must be at least 1, not {shards}")
        self._shards = shards

    def event(
        self,
        id: str | int,
        features: Features | None,
        scores: ArrayLike | None,
        key: str | int,
        time: Time | None,
        context: str | int | None,
    ) -> Message:
        if (features is None) == (scores is None):
            raise InputError(f"event {id}: give either features or scores")
        fields = self._fields(id, key, time) | {"context": plain(context)}
        try:
            if features is None:
                value = msgspec.json.encode(Event(**fields, scores=plain(scores)))
            elif isinstance(features, Mapping):
                named = {name: _in_json(plain(value)) for name, value in features.items()}
                encoded = msgspec.Raw(msgspec.json.encode(named))
                value = msgspec.json.encode(Event(**fields, features=encoded))
            else:
                row = np.asarray(features, dtype="<f4")
                if not row.ndim or not 0 < row.size == row.shape[-1]:
                    raise ValueError(f"features must be one row, not of shape {row.shape}")
                value = binary_event(Header(**fields), row.tobytes())
        except (TypeError, ValueError, OverflowError, RecursionError, struct.error) as error:
            raise InputError(f"event {id}: {error}") from None
        return _message(fields, value)

    def label(
        self, id: str | int, label: str | float, key: str | int, time: Time | None
    ) -> Message:
        if not isinstance(label := plain(label), str | int | float) or label != label:
            raise InputError(f"event {id}: a label is a name or a number, not {label!r}")
        return self._feedback(id, key, time, label=label)

    def retraction(self, id: str | int, key: str | int, time: Time | None) -> Message:
        return self._feedback(id, key, time, retract=True)

    def cost(self, id: str | int, cost: float, key: str | int, time: Time | None) -> Message:
        if not isinstance(cost, SupportsFloat) or not math.isfinite(cost):
            raise InputError(f"event {id}: a cost must be finite, not {cost!r}")
        return self._feedback(id, key, time, cost=float(cost))

    def _fields(self, id: str | int, key: str | int, time: Time | None) -> dict[str, Any]:
        name = _name("id", id)
        return {
            "id": name,
            "key": _name("key", sharded_key(_name("key", key), name, self._shards)),
            "time": None if time is None else milliseconds(plain(time)),
        }

    def _feedback(
        self, id: str | int, key: str | int, time: Time | None, **content: Any
    ) -> Message:
        fields = self._fields(id, key, time)
        try:
            value = msgspec.json.encode(Label(**fields, **content))
        except (TypeError, ValueError) as error:
            raise InputError(f"event {id}: {error}") from None
        return _message(fields, value)


def _message(fields: dict[str, Any], value: bytes) -> Message:
    if len(value) > MAX_MESSAGE_BYTES:
        raise InputError(
            f"event {fields['id']}: {len(value):,} bytes, but the limit is {MAX_MESSAGE_BYTES:,}"
        )
    return Message(fields["id"], fields["key"], value)


def _name(what: str, value: object) -> str:
    if isinstance(value, UUID):
        value = str(value)
    elif isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        # A row of a frame of numbers has its id as a float.
        value = int(value)
    text = str(value)
    # A lone surrogate, as in a file name that is not UTF-8, cannot be sent.
    sendable = text.encode(errors="replace").decode() == text
    if type(plain(value)) not in (str, int) or not sendable or not 0 < len(text) <= MAX_NAME_LENGTH:
        raise InputError(
            f"{what} {value!r:.60} must be a whole number, or Unicode text "
            f"of 1 to {MAX_NAME_LENGTH:,} characters"
        )
    return text


def plain(value: Any) -> Any:
    """The values of NumPy and pandas as Python's, with None for their missing ones."""
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, np.datetime64):
        # In nanoseconds it would become a number.
        value = value.astype("datetime64[ms]")
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return value.tolist() if hasattr(value, "tolist") else value


def _in_json(value: Any) -> Any:
    """JSON would turn an infinity into null, which means missing."""
    if isinstance(value, float) and math.isinf(value):
        return math.copysign(sys.float_info.max, value)
    return value

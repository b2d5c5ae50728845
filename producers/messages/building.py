"""Events and labels from Python values, for the client and for the library's engine."""

import math
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, SupportsFloat
from uuid import UUID

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from producers.errors import InputError
from producers.messages.formats import (
    EVENT_FIELDS,
    MAX_MESSAGE_BYTES,
    MAX_NAME_LENGTH,
    BinaryHeader,
    Event,
    Label,
    Reals,
    event_json,
    row_event,
    sharded_key,
)
from producers.messages.times import Time, milliseconds

Features = ArrayLike | Sequence[float | None] | Mapping[str, Any]
_PLAIN = frozenset({str, int, float, bool, type(None)})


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
        baseline: str | int | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> Message:
        if features is None and scores is None:
            raise InputError(f"event {id}: give either features or scores, or both")
        header = self._fields(id, key, time) | {"context": plain(context)}
        try:
            if baseline is not None:
                header["baseline"] = _baseline(baseline)
            own = None if fields is None else _own_fields(fields)
            if features is None:
                value = event_json(Event(**header, scores=plain(scores)), own)
            elif isinstance(features, Mapping):
                named = {name: _in_json(plain(value)) for name, value in features.items()}
                encoded = msgspec.Raw(msgspec.json.encode(named))
                value = event_json(Event(**header, features=encoded, scores=plain(scores)), own)
            else:
                is_narrow = isinstance(features, np.ndarray) and features.dtype == np.float32
                row: Reals = np.asarray(features, np.float32 if is_narrow else np.float64)
                if not row.ndim or not 0 < row.size == row.shape[-1]:
                    raise ValueError(f"features must be one row, not of shape {row.shape}")
                if scores is not None:
                    header["scores"] = msgspec.Raw(msgspec.json.encode(plain(scores)))
                value = row_event(BinaryHeader(**header), row.ravel(), own)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InputError(f"event {id}: {error}") from None
        return _message(header, value)

    def label(
        self,
        id: str | int,
        label: str | float,
        key: str | int,
        time: Time | None,
        cost: float | None = None,
        source: str | None = None,
    ) -> Message:
        if not isinstance(label := plain(label), str | int | float) or label != label:
            raise InputError(f"event {id}: a label is a name or a number, not {label!r}")
        return self._feedback(
            id, key, time, label=label, cost=_loss(id, cost), source=_source(id, source)
        )

    def retraction(
        self, id: str | int, key: str | int, time: Time | None, source: str | None = None
    ) -> Message:
        return self._feedback(id, key, time, retract=True, source=_source(id, source))

    def cost(self, id: str | int, cost: float, key: str | int, time: Time | None) -> Message:
        if not isinstance(cost, SupportsFloat) or not math.isfinite(cost):
            raise InputError(f"event {id}: a cost must be finite, not {cost!r}")
        return self._feedback(id, key, time, cost=float(cost))

    def identity(
        self, id: str | int, key: str | int, time: Time | None
    ) -> tuple[str, str, int | None]:
        """The id, the shard's key and the time, as a message would have them."""
        name, own = _name("id", id), _name("key", key)
        if self._shards > 1:
            own = _name("key", sharded_key(own, name, self._shards))
        return name, own, None if time is None else milliseconds(plain(time))

    def _fields(self, id: str | int, key: str | int, time: Time | None) -> dict[str, Any]:
        return dict(zip(("id", "key", "time"), self.identity(id, key, time), strict=True))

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
    if type(value) is str and value.isascii() and 0 < len(value) <= MAX_NAME_LENGTH:
        return value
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


def _baseline(given: object) -> str | int | None:
    if (value := _cell(given)) is None or isinstance(value, str):
        return value
    if isinstance(value, int | float) and 0 <= value < 2**53 and value == int(value):
        return int(value)
    raise ValueError(f"a baseline is an action's name or number, not {given!r:.60}")


def _own_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    # A row of a frame has items, but is no Mapping.
    if not hasattr(given, "items"):
        raise ValueError(f'fields must be a mapping such as {{"amount": 12.5}}, not {given!r:.60}')
    fields = {}
    for name, value in given.items():
        if not isinstance(name, str):
            raise ValueError(f"a field's name must be text, not {name!r:.60}")
        if name in EVENT_FIELDS:
            raise ValueError(f"the event itself has a field {name}, so call yours something else")
        fields[str(name)] = _in_json(_cell(value))
    return fields


def _loss(id: str | int, given: object) -> float | None:
    if (value := plain(given)) is None:
        return None
    value = _cell(value)
    if type(value) not in (int, float) or not 0 <= value <= sys.float_info.max:
        raise InputError(
            f"event {id}: a label's cost is its real loss, a finite number that is not negative, "
            f"not {given!r:.60}; give None if it is unknown"
        )
    return float(value)


def _source(id: str | int, given: object) -> str | None:
    value = None if given is None else _cell(given)
    if value is None or (isinstance(value, str) and len(value) <= MAX_NAME_LENGTH):
        return value
    raise InputError(
        f"event {id}: a source is text of at most {MAX_NAME_LENGTH:,} characters, not {given!r:.60}"
    )


def _cell(given: object) -> Any:
    """Like `plain`, with a Decimal as a float, and None for NaN and for empty text."""
    if isinstance(value := plain(given), Decimal):
        value = math.nan if value.is_nan() else float(value)
    elif isinstance(value, np.floating):
        # A long double has no type of Python's.
        value = float(value)
    return None if isinstance(value, str | float) and (value != value or value == "") else value


def plain(value: Any) -> Any:
    """The values of NumPy and pandas as Python's, with None for their missing ones."""
    if type(value) in _PLAIN:
        return value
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

"""The event and label messages as they travel."""

import logging
import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from producers.errors import InputError

VERSION = 1
DEFAULT_KEY = "default"
MAX_MESSAGE_BYTES = 1_000_000
"""Just under what a broker accepts by default, and room for 249,000 binary features."""
MAX_NAME_LENGTH = 1024
"""Of an id or a key, in characters."""

BINARY_MARK = 0xBF
"""The first byte of a binary event. No UTF-8 text, and so no JSON, starts with it."""
BINARY_PREFIX = struct.Struct("<BBH")
"""The mark, the version, and the length of the JSON header that precedes the features."""
MAX_HEADER_BYTES = 0xFFFF
_EXACT = np.dtype([("column", "<u4"), ("value", "<f8")])

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Scores = list[float | list[float | None] | None] | float | None
Reals = NDArray[np.floating[Any]]

log = logging.getLogger(__name__)


class Header(msgspec.Struct, omit_defaults=True, gc=False):
    """All of an event but its numbers."""

    id: Name | int
    key: Name | int | None = None
    time: int | float | str | None = None
    context: str | int | None = None
    layout: int | None = None
    """`layout_digest` of the features' names, so that a wrong order cannot pass unnoticed."""
    version: int = VERSION
    baseline: Any = None
    """The action of the sender's present system. No value here makes an event unreadable."""


class Event(Header, omit_defaults=True, gc=False):
    """An event as JSON. Features are an array, an object by name or base64 float32."""

    features: msgspec.Raw = msgspec.Raw()
    scores: Scores = None


class BinaryHeader(Header, omit_defaults=True, gc=False):
    """What precedes a binary event's features."""

    scores: msgspec.Raw = msgspec.Raw()
    """Outside scores. No value here makes an event unreadable."""
    float64: bytes | None = None
    """The features that float32 does not hold, each as its column and its value."""


class Label(msgspec.Struct, omit_defaults=True, gc=False):
    """A label as JSON: an event's true class, the cost of its action, or a retraction."""

    id: Name | int
    key: Name | int | None = None
    time: int | float | str | None = None
    label: str | int | float | bool | None = None
    retract: bool = False
    cost: float | str | None = None
    """Alone, what the action cost. Beside a label, the real loss. Money may travel as text."""
    version: int = VERSION
    source: Any = None
    """Who says so, such as "chargeback". No value here makes a label unreadable."""


EVENT_FIELDS = frozenset(Event.__struct_fields__ + BinaryHeader.__struct_fields__)
"""The names that a sender's own fields cannot take."""


def event_json(event: Header, fields: Mapping[str, Any] | None = None) -> bytes:
    """`fields` are the sender's own, such as an amount. They go beside the format's."""
    text = msgspec.json.encode(event)
    return b"%b,%b" % (text[:-1], msgspec.json.encode(fields)[1:]) if fields else text


def binary_event(
    header: Header, features: bytes | memoryview, fields: Mapping[str, Any] | None = None
) -> bytes:
    """`features` are little-endian float32."""
    text = event_json(header, fields)
    if len(text) > MAX_HEADER_BYTES:
        raise InputError(
            f"all but its features takes {len(text):,} bytes, and the limit is {MAX_HEADER_BYTES:,}"
        )
    return b"".join((BINARY_PREFIX.pack(BINARY_MARK, VERSION, len(text)), text, features))


def row_event(header: BinaryHeader, row: Reals, fields: Mapping[str, Any] | None = None) -> bytes:
    """A binary event with these features. Readers that know only float32 can read it too."""
    if row.dtype == np.float32:
        return binary_event(header, row.tobytes(), fields)
    with np.errstate(over="ignore"):
        rounded = row.astype("<f4")
    if len(columns := np.flatnonzero((rounded != row) & (row == row))):
        exact = np.empty(len(columns), _EXACT)
        exact["column"], exact["value"] = columns, row[columns]
        full = msgspec.structs.replace(header, float64=exact.tobytes())
        with suppress(InputError):
            if len(event := binary_event(full, rounded.data, fields)) <= MAX_MESSAGE_BYTES:
                return event
    event = binary_event(header, rounded.data, fields)
    if len(columns):
        _warn_of_rounding()
    return event


@cache
def _warn_of_rounding() -> None:
    log.warning(
        "Features are rounded to float32 in events that have no room for their float64 values; "
        "about 4,000 fit. To keep all of them, send the features by name."
    )


def with_float64(rows: Reals, exact: Sequence[bytes | None]) -> Reals:
    """Binary events' features, with what each one's header has in `float64`."""
    if not any(exact):
        return rows
    counts, rest = np.divmod([len(one or b"") for one in exact], _EXACT.itemsize)
    if not rest.any():
        values = np.frombuffer(b"".join(filter(None, exact)), _EXACT)
        if values["column"].max() < rows.shape[1]:
            rows = rows.astype(np.float64)
            rows[np.arange(len(rows)).repeat(counts), values["column"]] = values["value"]
            return rows
    raise InputError("its float64 does not hold pairs of a feature's column and its value")


def comparable_name(name: str) -> str:
    """A feature's name as it is matched. LightGBM stores spaces as underscores."""
    return name.strip().casefold().replace(" ", "_")


def layout_digest(names: Iterable[str]) -> int:
    return zlib.crc32("\n".join(map(comparable_name, names)).encode())


def sharded_key(key: str, event_id: str, shards: int) -> str:
    """The key of the independent learner that takes this event."""
    return key if shards == 1 else f"{key}#{zlib.crc32(event_id.encode()) % shards}"

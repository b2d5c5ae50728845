"""The event and label messages as they travel."""

import struct
import zlib
from collections.abc import Iterable
from typing import Annotated

import msgspec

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

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_LENGTH)]


class Header(msgspec.Struct, omit_defaults=True, gc=False):
    """All of an event but its numbers."""

    id: Name | int
    key: Name | int | None = None
    time: int | float | str | None = None
    context: str | int | None = None
    layout: int | None = None
    """`layout_digest` of the features' names, so that a wrong order cannot pass unnoticed."""
    version: int = VERSION


class Event(Header, omit_defaults=True, gc=False):
    """An event as JSON. Features are an array, an object by name or base64 float32."""

    features: msgspec.Raw = msgspec.Raw()
    scores: list[float | list[float]] | float | None = None


class Label(msgspec.Struct, omit_defaults=True, gc=False):
    """A label as JSON: an event's true class, the cost of its action, or a retraction."""

    id: Name | int
    key: Name | int | None = None
    time: int | float | str | None = None
    label: str | int | float | bool | None = None
    retract: bool = False
    cost: float | None = None
    version: int = VERSION


def binary_event(header: Header, features: bytes | memoryview) -> bytes:
    """`features` are little-endian float32."""
    text = msgspec.json.encode(header)
    return b"".join((BINARY_PREFIX.pack(BINARY_MARK, VERSION, len(text)), text, features))


def comparable_name(name: str) -> str:
    """A feature's name as it is matched. LightGBM stores spaces as underscores."""
    return name.strip().casefold().replace(" ", "_")


def layout_digest(names: Iterable[str]) -> int:
    return zlib.crc32("\n".join(map(comparable_name, names)).encode())


def sharded_key(key: str, event_id: str, shards: int) -> str:
    """The key of the independent learner that takes this event."""
    return key if shards == 1 else f"{key}#{zlib.crc32(event_id.encode()) % shards}"

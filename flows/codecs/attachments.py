"""What passes from an event to its decision and outcomes. The engine keeps it as opaque bytes."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import msgspec

Headers = list[tuple[str, str | bytes | None]]
"""A Kafka record's."""
MAX_BYTES = 16_000
"""With a key and an id, its length must fit the 15 bits that a record has for them."""

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[bytes, list[tuple[str, bytes | None]]]).decode


def attachment(fields: bytes, headers: Headers) -> bytes:
    """`fields` is a JSON object, or empty."""
    return _encode((fields, headers)) if fields or headers else b""


def fields_in(attachments: list[bytes] | None) -> Iterable[Any]:
    if not attachments:
        return repeat(None)
    texts = (one and _decode(one)[0] for one in attachments)
    return [msgspec.Raw(text) if text else None for text in texts]


def headers_in(attachments: list[bytes] | None) -> list[Headers | None] | None:
    """None if there are none at all."""
    if not attachments:
        return None
    headers: list[Any] = [(one and _decode(one)[1]) or None for one in attachments]
    return headers if any(headers) else None

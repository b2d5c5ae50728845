"""JSON, whose schema only says which values are times and decimals.

The schema is in the registry, or beside the payload as Kafka Connect's `JsonConverter` writes it.
"""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from flows.codecs.schemas.logical import Convert, converter

_decode = msgspec.json.Decoder().decode
_CONNECT_ENVELOPE = {"schema", "payload"}


def read_json(text: bytes) -> Any:
    try:
        document = _decode(text)
    except msgspec.DecodeError as error:
        if b"NaN" not in text and b"Infinity" not in text:
            raise ValueError(str(error).removeprefix("JSON is malformed: ")) from None
        document = json.loads(text.decode())
        # Python's parser lets half a surrogate pair through, which could not be written again.
        msgspec.json.encode(document)
    if type(document) is dict and document.keys() == _CONNECT_ENVELOPE:
        convert = _connect_converter(msgspec.json.encode(document["schema"]))
        document["payload"] = convert(document["payload"]) if convert else document["payload"]
    return document


def body_reader(text: str, imported: dict[str, str]) -> Callable[[bytes], Any]:
    documents = {name: json.loads(each) for name, each in (imported | {"": text}).items()}
    convert = _Converters(documents).of(documents[""], "")
    return (lambda body: convert(read_json(body))) if convert else read_json


@lru_cache(32)
def _connect_converter(schema: bytes) -> Convert | None:
    try:
        return _Converters({}).of(_decode(schema), "")
    except (ValueError, LookupError, TypeError, AttributeError):
        # Then it is no schema of Connect's, but the user's own field of that name.
        return None


class _Converters:
    """Makes a function that visits only those parts of a document which need converting."""

    def __init__(self, documents: dict[str, Any]) -> None:
        self._documents = documents
        self._referenced: dict[tuple[str, str], Convert | None] = {}

    def of(self, schema: Any, home: str) -> Convert | None:
        """`home` names the document that `schema` is a part of."""
        if not isinstance(schema, dict):
            return None
        if own := converter(schema):
            return own
        if "$ref" in schema:
            name, _, pointer = schema["$ref"].partition("#")
            return self._at(name or home, pointer)
        if choices := schema.get("oneOf") or schema.get("anyOf"):
            # Among several types, only validation could tell which a value has.
            given = [each for each in choices if type(each) is bool or each.get("type") != "null"]
            return self.of(given[0], home) if len(given) == 1 else None
        if each := self.of(schema.get("items"), home):
            return lambda value: list(map(each, value)) if type(value) is list else value
        parts = schema.get("properties") or {one["field"]: one for one in schema.get("fields", ())}
        found = {name: each for name, part in parts.items() if (each := self.of(part, home))}
        return _of_fields(found) if found else None

    def _at(self, name: str, pointer: str) -> Convert | None:
        if (place := (name, pointer)) not in self._referenced:
            # A schema that contains itself is converted at its first level.
            self._referenced[place] = None
            schema = self._documents.get(name)
            for step in pointer.split("/")[1:]:
                schema = schema.get(step) if isinstance(schema, dict) else None
            self._referenced[place] = self.of(schema, name)
        return self._referenced[place]


def _of_fields(converters: dict[str, Convert]) -> Convert:
    def convert(value: Any) -> Any:
        for name, each in converters.items() if type(value) is dict else ():
            if value.get(name) is not None:
                value[name] = each(value[name])
        return value

    return convert

"""Avro, read by fastavro with the writer's schema."""

import json
from collections.abc import Callable
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.logical_readers import LOGICAL_READERS
from fastavro.schema import SchemaParseException

from flows.codecs.schemas.logical import converter

MOST_DEPTH = 32

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_NAMED = ("record", "error", "enum", "fixed")
_OURS = "boltzflow"
"""A logical type of our own, so that other users of fastavro in the process see no change."""

for _kind in (*_PRIMITIVES, "fixed", "record"):
    LOGICAL_READERS[f"{_kind}-{_OURS}"] = lambda value, schema, _: schema["convert"](value)  # type: ignore[index]


def body_reader(text: str, imported: dict[str, str]) -> Callable[[bytes], Any]:
    bounded = _Bounded()
    for other in imported.values():
        bounded.declare(json.loads(other), "")
    whole = bounded.copy(bounded.declare(json.loads(text), ""), 0)
    try:
        # fastavro would parse anything but a record again for each message.
        schema = parse_schema({"type": "record", "name": "Body", "fields": [_field("all", whole)]})
    except SchemaParseException as error:
        raise ValueError(error) from None

    def read(body: bytes) -> Any:
        stream = BytesIO(body)
        try:
            document: Any = schemaless_reader(stream, schema)
        except (EOFError, IndexError, OverflowError):
            raise ValueError("it is cut off, or was written with another schema") from None
        if stream.tell() < len(body):
            raise ValueError("it has more bytes than its schema describes")
        return document["all"]

    return read


def body_writer(text: str) -> Callable[[dict[str, Any]], bytes]:
    schema = parse_schema(json.loads(text))

    def write(record: dict[str, Any]) -> bytes:
        schemaless_writer(stream := BytesIO(), schema, record)
        return stream.getvalue()

    return write


class _Bounded:
    """Rewrites a schema into one that reads the same bytes, and that no message can abuse.

    fastavro would overflow the C stack on a deep enough message of a recursive type, and would
    fill memory with the items of an array if they take no bytes. Defaults and documentation are
    left out, since registries accept some that fastavro does not.
    """

    def __init__(self) -> None:
        self._types: dict[str, dict[str, Any]] = {}
        self._copies: dict[tuple[str, int], str] = {}
        self._takes_bytes: set[str] = set()
        self._count = 0

    def declare(self, schema: Any, namespace: str) -> Any:
        """Notes the named types in it, and gives it with full names in their place."""
        if isinstance(schema, list):
            return [self.declare(branch, namespace) for branch in schema]
        if isinstance(schema, str):
            bare = namespace and "." not in schema and schema not in _PRIMITIVES
            return f"{namespace}.{schema}" if bare else schema
        if (kind := schema["type"]) in _NAMED:
            name: str = self.declare(schema["name"], schema.get("namespace", namespace))
            inner, fields = name.rpartition(".")[0], schema.get("fields", ())
            fields = [_field(each["name"], self.declare(each["type"], inner)) for each in fields]
            self._types[name] = schema | {"fields": fields, "name": name}
            return name
        if kind in ("array", "map"):
            part = "items" if kind == "array" else "values"
            return {"type": kind, part: self.declare(schema[part], namespace)}
        return schema if kind in _PRIMITIVES else self.declare(kind, namespace)

    def copy(self, schema: Any, depth: int) -> Any:
        """Of a declared schema. A named type gets a copy for each depth at which it occurs."""
        if isinstance(schema, list):
            return [self.copy(branch, depth) for branch in schema]
        if isinstance(schema, str):
            return schema if schema in _PRIMITIVES else self._named(schema, depth)
        if schema["type"] == "map":
            return {"type": "map", "values": self.copy(schema["values"], depth)}
        if schema["type"] == "array":
            items = self.copy(schema["items"], depth)
            if not self._is_sized(items):
                items = self._refusal("an array has items that take no bytes", items)
            return {"type": "array", "items": items}
        return _converted({"type": schema["type"]}, schema)

    def _named(self, name: str, depth: int) -> Any:
        if depth == MOST_DEPTH:
            return self._refusal(f"it has records nested over {MOST_DEPTH} deep", "null")
        if (name, depth) in self._copies:
            return self._copies[name, depth]
        # Java also finds a type without a namespace from inside one.
        if not (declared := self._types.get(name) or self._types.get(name.rpartition(".")[2])):
            raise ValueError(f"it does not define {name}")
        own = self._copies[name, depth] = self._new_name()
        if (kind := declared["type"]) == "enum":
            made, sized = {"symbols": declared["symbols"]}, True
        elif kind == "fixed":
            made, sized = {"size": declared["size"]}, declared["size"] > 0
        else:
            fields = [
                _field(f["name"], self.copy(f["type"], depth + 1)) for f in declared["fields"]
            ]
            kind, made = "record", {"fields": fields}
            sized = any(self._is_sized(each["type"]) for each in fields)
        if sized:
            self._takes_bytes.add(own)
        return _converted({"type": kind, "name": own, **made}, declared)

    def _is_sized(self, copy: Any) -> bool:
        name = copy.get("name", copy["type"]) if isinstance(copy, dict) else copy
        return (
            isinstance(name, list)
            or name in {*_PRIMITIVES[1:], "array", "map"}
            or name in self._takes_bytes
        )

    def _refusal(self, reason: str, content: Any) -> dict[str, Any]:
        """A type that fails when a message has a value of it."""

        def refuse(_: Any) -> None:
            raise ValueError(reason)

        self._takes_bytes.add(name := self._new_name())
        record = {"type": "record", "name": name, "fields": [_field("content", content)]}
        return record | {"logicalType": _OURS, "convert": refuse}

    def _new_name(self) -> str:
        self._count += 1
        return f"Type{self._count}"


def _field(name: str, schema: Any) -> dict[str, Any]:
    return {"name": name, "type": schema}


def _converted(copy: dict[str, Any], original: dict[str, Any]) -> Any:
    if convert := converter(original, "logicalType", "connect.name", "name"):
        return copy | {"logicalType": _OURS, "convert": convert}
    return copy if len(copy) > 1 else copy["type"]

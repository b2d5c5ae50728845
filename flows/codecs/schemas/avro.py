"""Avro, read by fastavro with the writer's schema."""

import json
import struct
from collections.abc import Callable
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.logical_readers import LOGICAL_READERS
from fastavro.schema import SchemaParseException

from flows.codecs.schemas import avro_floats
from flows.codecs.schemas.logical import Convert, converter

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
        schema = parse_schema({"type": "record", "name": "Body", "fields": _fields({"all": whole})})
    except SchemaParseException as error:
        raise ValueError(error) from None

    def read(body: bytes) -> Any:
        stream = avro_floats.reading.stream = BytesIO(body)
        try:
            document: Any = schemaless_reader(stream, schema)
        except (EOFError, IndexError, OverflowError, struct.error):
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
            fields = {each["name"]: self.declare(each["type"], inner) for each in fields}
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
        return _logical({"type": schema["type"]}, converter(schema))

    def _named(self, name: str, depth: int) -> Any:
        if depth == MOST_DEPTH:
            return self._refusal(f"it has records nested over {MOST_DEPTH} deep", "null")
        if (name, depth) in self._copies:
            return self._copies[name, depth]
        # Java also finds a type without a namespace from inside one.
        if not (declared := self._types.get(name) or self._types.get(name.rpartition(".")[2])):
            raise ValueError(f"it does not define {name}")
        own = self._copies[name, depth] = self._new_name()
        convert = converter(declared)
        if (kind := declared["type"]) == "enum":
            made, sized = {"symbols": declared["symbols"]}, True
        elif kind == "fixed":
            made, sized = {"size": declared["size"]}, declared["size"] > 0
        else:
            fields = {name: self.copy(one, depth + 1) for name, one in declared["fields"].items()}
            sized = any(map(self._is_sized, fields.values()))
            fields, flatten = avro_floats.in_runs(fields)
            kind, made, convert = "record", {"fields": _fields(fields)}, flatten or convert
        if sized:
            self._takes_bytes.add(own)
        return _logical({"type": kind, "name": own, **made}, convert)

    def _is_sized(self, copy: Any) -> bool:
        name = copy.get("name", copy["type"]) if isinstance(copy, dict) else copy
        return (
            isinstance(name, list)
            or name in {*_PRIMITIVES[1:], "array", "map"}
            or name in self._takes_bytes
        )

    def _refusal(self, reason: str, content: Any) -> Any:
        """A type that fails when a message has a value of it."""

        def refuse(_: Any) -> None:
            raise ValueError(reason)

        self._takes_bytes.add(name := self._new_name())
        record = {"type": "record", "name": name, "fields": _fields({"content": content})}
        return _logical(record, refuse)

    def _new_name(self) -> str:
        self._count += 1
        return f"Type{self._count}"


def _fields(types: dict[str, Any]) -> list[dict[str, Any]]:
    """A function in place of a type reads the field's bytes itself."""
    return [
        {"name": name, "type": _logical({"type": "null"}, kind) if callable(kind) else kind}
        for name, kind in types.items()
    ]


def _logical(schema: dict[str, Any], convert: Convert | None) -> Any:
    if convert:
        return schema | {"logicalType": _OURS, "convert": convert}
    return schema if len(schema) > 1 else schema["type"]

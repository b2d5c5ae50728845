"""The schemas of decisions and outcomes, made from their structs so that the two cannot differ.

A struct may gain fields with defaults at its end. Its schemas then stay backward compatible, and
Protobuf's numbers, which are the fields' places, stay the same.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from flows.codecs.schemas.client import Format, Schema

_NAMESPACE = "boltzflow"


class _Names(NamedTuple):
    avro: str
    protobuf: str
    json: str


_TEXT = _Names("string", "string", "string")
_SCALARS = {
    inspect.BoolType: _Names("boolean", "bool", "boolean"),
    inspect.IntType: _Names("long", "int64", "integer"),
    inspect.FloatType: _Names("double", "double", "number"),
    inspect.StrType: _TEXT,
    # A new symbol of an enum would break its readers.
    inspect.LiteralType: _TEXT,
    inspect.AnyType: _TEXT,
}


class Field(NamedTuple):
    """A struct's field. If it may be None, `type` is what else it may be."""

    name: str
    type: inspect.Type
    nullable: bool
    default: Any

    @property
    def holds_json(self) -> bool:
        """Whether it maps names to any values, which Avro and Protobuf carry as JSON text."""
        return isinstance(getattr(self.type, "value_type", None), inspect.AnyType)


def fields_of(kind: type) -> Iterator[Field]:
    struct = inspect.type_info(kind)
    assert isinstance(struct, inspect.StructType)
    for field in struct.fields:
        choices = field.type.types if isinstance(field.type, inspect.UnionType) else (field.type,)
        (own,) = (one for one in choices if not isinstance(one, inspect.NoneType))
        yield Field(field.name, own, len(choices) > 1, field.default)


def schema_of(kind: type, format: Format) -> Schema:
    if format == "protobuf":
        lines = ['syntax = "proto3";', f"package {_NAMESPACE};", "", *_message(kind)]
        return Schema("\n".join(lines) + "\n", "PROTOBUF")
    if format == "avro":
        return Schema(json.dumps({"namespace": _NAMESPACE} | _avro(inspect.type_info(kind))))
    draft = {"$schema": "http://json-schema.org/draft-07/schema#"}
    return Schema(json.dumps(draft | _json(inspect.type_info(kind))), "JSON")


def _avro(kind: inspect.Type) -> Any:
    match kind:
        case inspect.StructType(cls=struct):
            fields = list(map(_avro_field, fields_of(struct)))
            return {"type": "record", "name": struct.__name__, "fields": fields}
        case inspect.ListType(item_type=items):
            return {"type": "array", "items": _avro(items)}
        case inspect.DictType(value_type=values):
            return {"type": "map", "values": _avro(values)}
    return _SCALARS[type(kind)].avro


def _avro_field(field: Field) -> dict[str, Any]:
    if field.nullable:
        return {"name": field.name, "type": ["null", _avro(field.type)], "default": None}
    default = {} if field.default is msgspec.NODEFAULT else {"default": field.default}
    return {"name": field.name, "type": _avro(field.type), **default}


def _message(struct: type) -> Iterator[str]:
    yield f"message {struct.__name__} {{"
    fields = list(fields_of(struct))
    for number, field in enumerate(fields, 1):
        optional = "optional " if field.nullable and type(field.type) in _SCALARS else ""
        yield f"  {optional}{_protobuf(field.type)} {field.name} = {number};"
    for field in fields:
        if isinstance(field.type, inspect.StructType):
            yield from (f"  {line}" for line in _message(field.type.cls))
    yield "}"


def _protobuf(kind: inspect.Type) -> str:
    match kind:
        case inspect.StructType(cls=struct):
            return struct.__name__
        case inspect.ListType(item_type=items):
            return f"repeated {_protobuf(items)}"
        case inspect.DictType(value_type=values):
            return f"map<string, {_protobuf(values)}>"
    return _SCALARS[type(kind)].protobuf


def _json(kind: inspect.Type) -> dict[str, Any]:
    match kind:
        case inspect.StructType(cls=struct):
            fields = list(fields_of(struct))
            return {
                "title": struct.__name__,
                "type": "object",
                "properties": {field.name: _json_field(field) for field in fields},
                "required": [one.name for one in fields if one.default is msgspec.NODEFAULT],
                # Registries take a new property as compatible only if no others were allowed.
                "additionalProperties": False,
            }
        case inspect.ListType(item_type=items):
            return {"type": "array", "items": _json(items)}
        case inspect.DictType(value_type=values):
            return {"type": "object", "additionalProperties": _json(values)}
        case inspect.AnyType():
            return {}
    return {"type": _SCALARS[type(kind)].json}


def _json_field(field: Field) -> dict[str, Any]:
    if field.nullable:
        return {"oneOf": [{"type": "null"}, _json(field.type)]}
    return _json(field.type)

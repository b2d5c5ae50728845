"""Protobuf, parsed by Google's library and then copied into dicts."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from flows.codecs.schemas.logical import Convert, decimal, leniently, moment, spelled_decimal
from flows.codecs.schemas.proto_files import descriptors

MOST_FIELDS = 1_000_000
"""An empty message takes two bytes, and gives a value for each of its fields."""

_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_WELL_KNOWN: dict[str, Convert] = {
    "google.protobuf.Timestamp": lambda f: moment(f["seconds"] * 1_000_000 + f["nanos"] // 1000),
    "google.protobuf.Struct": lambda f: f["fields"],
    "google.protobuf.ListValue": lambda f: f["values"],
    "google.protobuf.Value": lambda f: next(
        (value for name, value in f.items() if value is not None and name != "null_value"), None
    ),
    "google.type.Date": lambda f: date(**f),
    "google.type.Decimal": lambda f: spelled_decimal(f["value"]),
    "confluent.type.Decimal": lambda f: decimal(f["value"], f["scale"]),
} | {f"google.protobuf.{name}Value": lambda f: f["value"] for name in _WRAPPED}
"""From a message's fields, the one value that it stands for."""

_Copy = Callable[[Any, list[int]], Any]
"""The list holds how many fields may still be copied."""


def body_reader(text: str, imported: dict[str, str]) -> Callable[[bytes], Any]:
    copiers = _Copiers()
    types = dict(_indexed(_message_types(text, imported), ()))

    @cache
    def parts(indexes: tuple[int, ...]) -> tuple[Convert, _Copy]:
        if indexes not in types:
            raise ValueError("it names a message type that its schema does not have")
        return GetMessageClass(types[indexes]).FromString, copiers.of(types[indexes])

    def read(body: bytes) -> Any:
        indexes, start = ((0,), 1) if body[:1] == b"\0" else _message_indexes(body)
        parse, copy = parts(indexes)
        try:
            return copy(parse(body[start:]), [MOST_FIELDS])
        except DecodeError:
            raise ValueError("it is cut off, or was written with another schema") from None

    return read


def body_writer(text: str) -> Callable[[dict[str, Any]], bytes]:
    """Of the schema's first message type, which has maps only among its own fields."""
    first = _message_types(text, {})[0]
    make, maps = GetMessageClass(first), [each.name for each in first.fields if _is_map(each)]

    def write(fields: dict[str, Any]) -> bytes:
        for name in maps:
            if items := fields.get(name):
                fields[name] = [{"key": key, "value": value} for key, value in items.items()]
        return b"\0" + make(**fields).SerializeToString()

    return write


def _message_types(text: str, imported: dict[str, str]) -> list[Descriptor]:
    """In a pool of their own, since versions of a schema use the same names."""
    pool, files = DescriptorPool(), descriptors(text, imported)
    for file in files:
        _keep_order(file.message_type)
        pool.Add(file)
    return list(pool.FindFileByName(files[-1].name).message_types_by_name.values())


def _keep_order(types: Iterable[DescriptorProto]) -> None:
    """Makes each map the list of entries that it is on the wire. A real map would shuffle them,
    and the order of a decision's probabilities says which action allows."""
    for each in types:
        _keep_order(each.nested_type)
        if each.options.map_entry:
            each.options.map_entry = False
        elif each.options.HasField("map_entry"):
            each.options.ClearField("map_entry")


def _is_map(field: FieldDescriptor) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().HasField("map_entry"))


def _indexed(
    types: list[Descriptor], outer: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], Descriptor]]:
    for index, each in enumerate(types):
        yield (*outer, index), each
        yield from _indexed(list(each.nested_types), (*outer, index))


def _message_indexes(body: bytes) -> tuple[tuple[int, ...], int]:
    """The path to the message's type among those of its file, and where the message starts.

    They are zigzag varints, after their count.
    """
    numbers, number, shift = list[int](), 0, 0
    for end, byte in enumerate(body[:64], 1):
        number, shift = number | (byte & 127) << shift, shift + 7
        if byte < 128:
            numbers.append((number >> 1) ^ -(number & 1))
            if len(numbers) > numbers[0]:
                return tuple(numbers[1:]), end
            number = shift = 0
    raise ValueError("it does not say which message type it has")


class _Copiers:
    """For each message type, a function that copies it. Google's own spells numbers as text."""

    def __init__(self) -> None:
        self._made: dict[str, _Copy] = {}

    def of(self, descriptor: Descriptor) -> _Copy:
        if descriptor.full_name not in self._made:
            self._made[descriptor.full_name] = self._of_message(descriptor)
        return self._made[descriptor.full_name]

    def _of_message(self, descriptor: Descriptor) -> _Copy:
        # Only the fields that are set are visited. That is quicker than asking for each, and
        # finds one whose name, such as `Clear`, is hidden by a method.
        fields = {each: (each.name, self._of_field(each)) for each in descriptor.fields}
        unset = {each.name: _zero(each) for each in descriptor.fields}
        repeated = [
            (each.name, type(_zero(each))) for each in descriptor.fields if each.is_repeated
        ]
        known = _WELL_KNOWN.get(descriptor.full_name)
        convert = known and leniently(known)

        def copy(message: Any, allowed: list[int]) -> Any:
            allowed[0] -= len(unset)
            if allowed[0] < 0:
                raise ValueError(f"it has over {MOST_FIELDS:,} fields")
            document = unset.copy()
            for name, empty in repeated:
                document[name] = empty()
            for field, value in message.ListFields():
                # An extension is not among the type's fields.
                if field in fields:
                    name, inner = fields[field]
                    document[name] = inner(value, allowed) if inner else value
            return convert(document) if convert else document

        return copy

    def _of_field(self, field: FieldDescriptor) -> _Copy | None:
        if field.message_type and _is_map(field):
            each = self._of_value(field.message_type.fields_by_name["value"]) or _itself
            return lambda entries, allowed: {
                _key(entry.key): each(entry.value, allowed) for entry in entries
            }
        if not field.is_repeated:
            return self._of_value(field)
        if one := self._of_value(field):
            return lambda items, allowed: [one(item, allowed) for item in items]
        return lambda items, _: list(items)

    def _of_value(self, field: FieldDescriptor) -> _Copy | None:
        if inner := field.message_type:
            # Looked up late, since a type may contain itself.
            return lambda message, allowed: self.of(inner)(message, allowed)
        if field.enum_type:
            names = {each.number: each.name for each in reversed(field.enum_type.values)}
            return lambda number, _: names.get(number, number)
        return None


def _itself(value: Any, _: list[int]) -> Any:
    return value


def _key(key: object) -> str:
    """As in Protobuf's JSON, so that a path can name it."""
    return str(key).lower() if isinstance(key, bool) else str(key)


def _zero(field: FieldDescriptor) -> Any:
    if field.is_repeated:
        return {} if _is_map(field) else []
    if field.has_presence:
        return None
    return field.enum_type.values[0].name if field.enum_type else field.default_value

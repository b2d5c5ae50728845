"""A message is a zero byte, four bytes of schema id, and a body that this schema describes."""

import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from flows.codecs.features import Unusable
from flows.codecs.schemas.client import Format, RegistryClient, Schema
from flows.codecs.schemas.json_schema import read_json
from flows.codecs.schemas.unknown_ids import UnknownIds
from flows.errors import JobError
from flows.settings.registry import RegistrySettings

Reader = Callable[[bytes], Any]
PREFIX_BYTES = 5

_NAMES = {"avro": "Avro", "protobuf": "Protobuf", "json": "JSON"}
_MODULES = {"avro": "avro", "protobuf": "protobuf", "json": "json_schema"}
_MOST_REFERENCES = 500


def document_reader(format: Format, registry: RegistrySettings) -> Reader:
    """Turns a message into dicts and lists. It raises `Unusable` or `RegistryUnavailable`."""
    if format != "json" and not registry.url:
        raise JobError(f'format = "{format}" needs schema_registry.url')
    format_module(format)
    name, readers = _NAMES[format], dict[bytes, Reader]()
    catalog = catalog_of(registry) if registry.url else None

    def first_reader(prefix: bytes) -> Reader:
        schema_id = schema_id_in(prefix, name)
        if not catalog:
            return read_json
        readers[prefix] = catalog.reader(schema_id, format)
        return readers[prefix]

    def read(message: bytes) -> Any:
        if format == "json" and message[:1] != b"\0":
            reader: Reader = read_json
        else:
            prefix, message = message[:PREFIX_BYTES], message[PREFIX_BYTES:]
            reader = readers.get(prefix) or first_reader(prefix)
        try:
            return reader(message)
        except RecursionError:
            raise Unusable("malformed", "it is nested too deeply") from None
        except ValueError as error:
            raise Unusable("malformed", f"it is not valid {name}: {error}") from None

    return read


def schema_id_in(message: bytes, expected: str) -> int:
    if len(message) < PREFIX_BYTES or message[0] or message[1] > 127:
        reason = f"it is not {expected} from a schema registry, which begins with 0 and a schema id"
        raise Unusable("malformed", reason)
    return int.from_bytes(message[:PREFIX_BYTES])


class Catalog:
    """The schemas that a process has fetched from one registry. An id never changes its schema."""

    def __init__(self, registry: RegistrySettings) -> None:
        self.client = RegistryClient(registry)
        self._lock = threading.Lock()
        self._schemas: dict[int, tuple[Schema, dict[str, str]]] = {}
        self._readers: dict[int, Reader | str] = {}
        """Or why there is none."""
        self._unknown = UnknownIds()

    def format_of(self, schema_id: int) -> str:
        if schema_id not in self._schemas:
            with self._lock:
                self._schemas[schema_id] = self._schemas.get(schema_id) or self._fetch(schema_id)
        return self._schemas[schema_id][0].type.lower()

    def reader(self, schema_id: int, format: Format) -> Reader:
        """Of the bodies. It raises ValueError for one that does not fit the schema."""
        if (found := self.format_of(schema_id)) != format:
            reason = f'its schema {schema_id} is for format = "{found}", not "{format}"'
            raise Unusable("unknown_schema", reason)
        with self._lock:
            if schema_id not in self._readers:
                schema, imported = self._schemas[schema_id]
                make = format_module(format).body_reader
                try:
                    self._readers[schema_id] = make(schema.text, imported)
                except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as why:
                    self._readers[schema_id] = f"its schema {schema_id} cannot be used: {why}"
        if isinstance(reader := self._readers[schema_id], str):
            raise Unusable("unknown_schema", reader)
        return reader

    def _fetch(self, schema_id: int) -> tuple[Schema, dict[str, str]]:
        """With the text of each schema that it imports, directly or not, by name."""
        self._unknown.check(schema_id)
        if not (schema := self.client.schema(schema_id)):
            raise self._unknown.add(schema_id, f"the registry has no schema {schema_id}")
        imported, waiting = dict[str, str](), list(schema.references or ())
        while waiting:
            if (reference := waiting.pop()).name in imported:
                continue
            if len(imported) == _MOST_REFERENCES:
                reason = f"its schema {schema_id} has over {_MOST_REFERENCES} references"
                raise self._unknown.add(schema_id, reason)
            if not (other := self.client.referenced(reference)):
                lacking = f"version {reference.version} of {reference.subject}"
                reason = f"its schema {schema_id} refers to {lacking}, which the registry lacks"
                raise self._unknown.add(schema_id, reason)
            imported[reference.name] = other.text
            waiting += other.references or ()
        return schema, imported


catalog_of = cache(Catalog)


def format_module(format: Format) -> ModuleType:
    """With `body_reader` and, for a binary format, `body_writer`. Only its users load it."""
    try:
        return import_module(f"{__package__}.{_MODULES[format]}")
    except ModuleNotFoundError as error:
        advice = f"pip install 'boltzflow[{format}]'"
        raise JobError(f"{_NAMES[format]} needs the module {error.name}: {advice}") from None

"""Decisions and outcomes under registered schemas. Inside the job they are always plain JSON."""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import msgspec
from msgspec import NODEFAULT

from flows.codecs.features import Unusable
from flows.codecs.outputs import Decision, Outcome
from flows.codecs.schemas.client import Schema, SchemaRefused, patiently
from flows.codecs.schemas.derived import fields_of, schema_of
from flows.codecs.schemas.reading import (
    PREFIX_BYTES,
    catalog_of,
    document_reader,
    format_module,
    schema_id_in,
)
from flows.errors import JobError
from flows.settings.registry import RegistrySettings
from flows.settings.tree import Settings

Recode = Callable[[bytes], bytes]

_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode
_UNREADABLE = (
    "A message on the output topics cannot be read: %s. If the job wrote it, put that right first; "
    "otherwise it and its like count as another writer's."
)
_warned: set[RegistrySettings] = set()

log = logging.getLogger(__name__)


def output_writers(settings: Settings) -> dict[str, Recode]:
    """By topic, what turns a JSON message into the format that `schema_registry.output` names.

    The first call registers the schemas, and waits for a registry that is down.
    """
    registry, writers = settings.schema_registry, {}
    for topic, kind in _subjects(settings):
        register = partial(_writer, registry, topic, kind)
        writers[topic] = patiently(register, settings.job.broker_patience)
    return writers


def check_subjects(settings: Settings) -> None:
    """Raises what `output_writers` would for an incompatible subject, and registers nothing."""
    registry = settings.schema_registry
    for topic, kind in _subjects(settings):
        _offer(catalog_of(registry).client.check, registry, topic, kind)


def _subjects(settings: Settings) -> list[tuple[str, type]]:
    both = [(settings.topics.decisions, Decision), (settings.topics.outcomes, Outcome)]
    return [*both] if settings.schema_registry.output else []


def _offer(
    ask: Callable[[str, Schema], Any], registry: RegistrySettings, topic: str, kind: type
) -> Any:
    assert registry.output
    format_module(registry.output)
    try:
        return ask(f"{topic}-value", schema_of(kind, registry.output))
    except SchemaRefused as error:
        raise JobError(
            f'the schema registry refuses the "{registry.output}" schema of the subject '
            f"{topic}-value ({error}); set topics.{kind.__name__.lower()}s to another topic, or "
            "set the subject's compatibility to NONE if its readers can take the change"
        ) from None


@cache
def _writer(registry: RegistrySettings, topic: str, kind: type) -> Recode:
    format = registry.output
    assert format
    schema_id: int = _offer(catalog_of(registry).client.register, registry, topic, kind)
    prefix = schema_id.to_bytes(PREFIX_BYTES)
    if format == "json":
        return prefix.__add__
    write: Callable[[Any], bytes] = format_module(format).body_writer(schema_of(kind, format).text)
    holding_json = _holding_json(kind)
    unparsed = [(name, dict[str, msgspec.Raw] | None, None) for name in holding_json]
    decode_unparsed = msgspec.json.Decoder(msgspec.defstruct("Unparsed", unparsed)).decode

    # JSON leaves these out, and Protobuf would read a zero in their place.
    defaults = {one.name: one.default for one in fields_of(kind) if one.default is not NODEFAULT}

    def recode(text: bytes) -> bytes:
        message = defaults | _decode(text)
        for name in holding_json:
            if message.get(name):
                values = getattr(decode_unparsed(text), name)
                message[name] = {key: str(each, "utf-8") for key, each in values.items()}
        return prefix + write(message)

    return recode


def json_reader(
    kind: type, registry: RegistrySettings, patience: str
) -> Callable[[bytes], bytes | None]:
    """The way back from any of the formats, whatever `output` is now. It gives None for a message
    that cannot be read."""
    reader_of = cache(partial(document_reader, registry=registry))
    holding_json = _holding_json(kind)

    def recode(message: bytes) -> bytes | None:
        schema_id = schema_id_in(message, "a message")
        if not registry.url:
            raise Unusable("unknown_schema", "schema_registry.url is not set")
        if (format := catalog_of(registry).format_of(schema_id)) not in ("avro", "protobuf"):
            return message[PREFIX_BYTES:]
        try:
            # Protobuf does not tell an empty map from none.
            fields = {name: one for name, one in reader_of(format)(message).items() if one != {}}
            for name in holding_json:
                if values := fields.get(name):
                    fields[name] = {key: _decode(each) for key, each in values.items()}
            return _encode(fields)
        except (msgspec.MsgspecError, TypeError, AttributeError, RecursionError):
            return None

    def as_json(message: bytes) -> bytes | None:
        try:
            return patiently(lambda: recode(message), patience)
        except Unusable as error:
            if error.kind == "unknown_schema" and registry not in _warned:
                _warned.add(registry)
                log.warning(_UNREADABLE, error)
            return None

    return as_json


def _holding_json(kind: type) -> list[str]:
    return [field.name for field in fields_of(kind) if field.holds_json]

"""Sampled records as documents, in whichever format they turn out to be."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from confluent_kafka import Message

from flows.codecs.features import Unusable
from flows.codecs.mapping.paths import as_text
from flows.codecs.schemas import document_reader
from flows.codecs.schemas.reading import PREFIX_BYTES, catalog_of
from flows.operations.proposal.fields import Document, Fields
from flows.settings.registry import RegistrySettings
from producers.messages.formats import MAX_MESSAGE_BYTES


class UnknownFormat(Exception):
    """Says what most of the messages are, to follow "the messages"."""


class Documents(NamedTuple):
    """A topic's sample."""

    format: str
    fields: Fields


def read_documents(records: Sequence[Message], registry: RegistrySettings) -> Documents:
    """It raises UnknownFormat or RegistryUnavailable."""
    records = [one for one in records if 0 < len(one.value() or b"") <= MAX_MESSAGE_BYTES]
    values = [record.value() or b"" for record in records]
    format = _format(values, registry)
    read, documents = document_reader(format, registry), []
    read_key = document_reader(_format([one.key() or b"" for one in records], registry), registry)
    for record, value in zip(records, values, strict=True):
        with suppress(Unusable):
            if isinstance(content := read(value), dict):
                key = _key_text(record.key() or b"", read_key)
                documents.append(Document(content, key, record.timestamp()[1]))
    if 2 * len(documents) > len(records):
        return Documents(format, Fields(documents))
    if not any(map(_is_framed, values)):
        raise UnknownFormat("are neither JSON objects nor in the wire format of a schema registry")
    advice = "this one lacks their schemas: check" if registry.url else "set"
    raise UnknownFormat(
        f"are in the wire format of a schema registry; {advice} schema_registry.url"
    )


def _is_framed(value: bytes) -> bool:
    return len(value) > PREFIX_BYTES and value[0] == 0 and value[1] < 128


def _format(values: list[bytes], registry: RegistrySettings) -> Any:
    prefixes = Counter(value[:PREFIX_BYTES] for value in values if _is_framed(value))
    if registry.url and 2 * prefixes.total() > len(values):
        with suppress(Unusable):
            return catalog_of(registry).format_of(int.from_bytes(prefixes.most_common(1)[0][0]))
    return "json"


def _key_text(key: bytes, read: Callable[[bytes], Any]) -> str:
    """A serializer may have written it as a record of one field, or as Java's long."""
    with suppress(Unusable):
        content = read(key)
        content = content.get("payload", content) if isinstance(content, dict) else content
        if isinstance(content, dict) and len(content) == 1:
            (content,) = content.values()
        if type(content) in (str, int):
            return str(content)
    return str(int.from_bytes(key)) if len(key) == 8 and not key[0] else as_text(key)

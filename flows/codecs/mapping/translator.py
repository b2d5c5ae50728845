"""What the translation of events and of labels has in common."""

import logging
from collections.abc import Callable, Container, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

import msgspec
from confluent_kafka import Message

from flows.codecs.attachments import Headers
from flows.codecs.codec import FILTERED
from flows.codecs.features import Unusable
from flows.codecs.mapping.paths import as_text, getter, predicate, steps_of
from flows.codecs.mapping.times import TimeReader
from flows.codecs.schemas import document_reader
from flows.codecs.schemas.client import patiently
from flows.settings.mapping import MessageMapping
from flows.settings.tree import Settings
from producers.errors import InputError
from producers.messages import formats

NESTED = dict, list
encode = msgspec.json.Encoder(decimal_format="number").encode

log = logging.getLogger(__name__)


class Record(Protocol):
    """What a Kafka record has beside its value."""

    def key(self) -> bytes | None: ...

    def headers(self) -> Any: ...

    def set_headers(self, headers: Any, /) -> None: ...


class Translation(NamedTuple):
    """One message in our format."""

    message: bytes
    """Of one that is refused, only the id and the key, if those can be read."""
    attachment: bytes = b""
    refusal: Unusable | None = None


PASSED_OVER = Translation(b"", refusal=Unusable(FILTERED, "it does not count"))


class Translator:
    """Finds the fields that events and labels have in common."""

    noun: str

    def __init__(
        self, settings: Settings, mapping: MessageMapping, features: Container[str] = ()
    ) -> None:
        """A feature that is called `time`, say, is not taken for that field."""
        self._mapping, self._section, self._taken = mapping, f"{self.noun}s", features
        self._read = document_reader(mapping.format, settings.schema_registry)
        self._counts = predicate(mapping.where) if mapping.where else None
        self._reads_record = b'"@' in msgspec.json.encode(mapping)
        self._id, self._key, self._time = map(self._field, ("id", "key", "time"))
        self._milliseconds = TimeReader(mapping, self._section)
        self._patience = settings.job.broker_patience

    def __call__(self, value: bytes, record: Record | None = None) -> Translation:
        """Raises only RegistryUnavailable."""
        identity: dict[str, Any] = {}
        try:
            # An empty value is a tombstone, as change-data capture writes after a deletion.
            document = self._document(value, record) if value else None
            if document is None or (self._counts and not self._counts(document)):
                return PASSED_OVER
            identity = self._identity(document)
            return self._translate(value, document, identity | self._dated(document), record)
        except Unusable as error:
            refusal = error.with_traceback(None)
        except InputError as error:
            refusal = Unusable("malformed", str(error))
        except RecursionError:
            refusal = Unusable("malformed", "it is nested too deeply")
        except (TypeError, ValueError, OverflowError) as error:
            refusal = Unusable("malformed", f"a field cannot be read: {error}")
        return Translation(encode(identity) if identity else b"", refusal=refusal)

    def each(self, values: Sequence[bytes], records: Sequence[Record]) -> list[Translation]:
        return [*map(self, values, records)]

    def patiently(self, value: bytes, record: Record | None = None) -> Translation:
        """Waits for the registry, where nothing else is to be done meanwhile."""
        return patiently(partial(self, value, record), self._patience)

    def _translate(
        self, value: bytes, document: Any, ours: dict[str, Any], record: Record | None
    ) -> Translation:
        raise NotImplementedError

    def _field(self, name: str) -> Callable[[Any], Any]:
        if (path := getattr(self._mapping, name)) is not None:
            return getter(path)
        is_feature = name in self._taken and getattr(self._mapping, "features", None)
        if is_feature:
            return getter("")
        get = self._beside_id(name)
        # An object of that name is something else of theirs.
        return (
            get if name == "features" else lambda at: None if type(one := get(at)) is dict else one
        )

    def _beside_id(self, name: str) -> Callable[[Any], Any]:
        steps = [] if self._mapping.id[0] == "@" else steps_of(self._mapping.id)[:-1]
        return getter(".".join('"{}"'.format(one.replace('"', '""')) for one in (*steps, name)))

    def _document(self, value: bytes, record: Record | None) -> dict[str, Any]:
        if len(value) > (limit := formats.MAX_MESSAGE_BYTES):
            raise Unusable("oversized", f"{len(value):,} bytes, but the limit is {limit:,}")
        if not isinstance(document := self._read(self._readable(value)), dict):
            raise Unusable("malformed", "it is not an object")
        if self._reads_record and record:
            headers = {name: as_text(text) for name, text in headers_of(record)}
            document |= {"@key": as_text(record.key()) or None, "@headers": headers}
        return document

    def _readable(self, value: bytes) -> bytes:
        return value

    def _identity(self, document: Any) -> dict[str, Any]:
        name, key = self._id(document), self._key(document)
        if name is None or type(name) in NESTED:
            raise Unusable("malformed", self._lacks("id"))
        if type(key) in NESTED:
            raise Unusable("malformed", self._lacks("key"))
        if key is None and self._mapping.key:
            _warn_once(f"{self._lacks('key')}, so its key is {formats.DEFAULT_KEY}", self.noun)
        return {"id": as_text(name), "key": as_text(key) or None}

    def _dated(self, document: Any) -> dict[str, int]:
        if (given := self._time(document)) not in (None, ""):
            return {"time": self._milliseconds(given)}
        if self._mapping.time:
            _warn_once(f"{self._lacks('time')}, so its record's timestamp counts", self.noun)
        return {}

    def _lacks(self, name: str) -> str:
        path = getattr(self._mapping, name) or name
        return f"it has no {name} at {path} (setting {self._section}.{name})"


def in_our_format(record: Message, translator: Translator | None) -> bytes:
    """Empty if it does not count. It waits for the registry."""
    value = record.value() or b""
    return translator.patiently(value, record).message if translator else value


def headers_of(record: Record) -> Headers:
    try:
        return record.headers() or []
    except (SystemError, UnicodeDecodeError):
        # confluent-kafka fails so on a name that is not UTF-8, and keeps the half-built list.
        record.set_headers([])
        _warn_once("a header's name is not UTF-8, so all its headers are ignored", "message")
        return []


@lru_cache(maxsize=1000)
def _warn_once(cause: str, noun: str) -> None:
    log.warning("For at least one %s, %s.", noun, cause)

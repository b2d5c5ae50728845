"""Other people's messages as our own, which the one `Decoder` then reads."""

import fnmatch
import logging
import math
import re
from collections.abc import Callable, Container, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np
from confluent_kafka import Message

from flows.codecs import attachments
from flows.codecs.codec import FILTERED
from flows.codecs.decoding import Rejection, rejection_of
from flows.codecs.features import FeatureReader, ParsedEvent, Unusable
from flows.codecs.mapped_times import TimeReader
from flows.codecs.paths import as_text, comparable, getter, predicate, steps_of, unpacked
from flows.codecs.schemas import document_reader
from flows.codecs.schemas.client import patiently
from flows.settings.mapping import EventMapping, LabelMapping, MessageMapping
from flows.settings.setup import Setup
from flows.settings.tree import Settings
from learners.arrays import Ints
from learners.engine.inputs import NO_TIMESTAMP, Events, Timed, selected
from producers.errors import InputError
from producers.messages import formats
from producers.messages.times import EARLIEST, LATEST

Decode = Callable[[Sequence[bytes], Callable[[int], int]], tuple[Timed, dict[int, Rejection]]]

_INFINITIES = {math.inf: msgspec.Raw(b"Infinity"), -math.inf: msgspec.Raw(b"-Infinity")}
_NESTED, _MOST_DEPTH = (dict, list), 64
_encode = msgspec.json.Encoder(decimal_format="number").encode

log = logging.getLogger(__name__)


class Record(Protocol):
    """What a Kafka record has beside its value."""

    def key(self) -> bytes | None: ...

    def headers(self) -> Any: ...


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
        return Translation(_encode(identity) if identity else b"", refusal=refusal)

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
        return getter("") if is_feature else self._beside_id(name)

    def _beside_id(self, name: str) -> Callable[[Any], Any]:
        steps = [] if self._mapping.id[0] == "@" else steps_of(self._mapping.id)[:-1]
        return getter(".".join('"{}"'.format(one.replace('"', '""')) for one in (*steps, name)))

    def _document(self, value: bytes, record: Record | None) -> dict[str, Any]:
        if len(value) > (limit := formats.MAX_MESSAGE_BYTES):
            raise Unusable("oversized", f"{len(value):,} bytes, but the limit is {limit:,}")
        if not isinstance(document := self._read(self._readable(value)), dict):
            raise Unusable("malformed", "it is not an object")
        if self._reads_record and record:
            headers = {name: as_text(text) for name, text in record.headers() or ()}
            document |= {"@key": as_text(record.key()) or None, "@headers": headers}
        return document

    def _readable(self, value: bytes) -> bytes:
        return value

    def _identity(self, document: Any) -> dict[str, Any]:
        name, key = self._id(document), self._key(document)
        if name is None or type(name) in _NESTED:
            raise Unusable("malformed", self._lacks("id"))
        if type(key) in _NESTED:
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


class EventTranslator(Translator):
    """Translates events, and picks what is to pass through."""

    noun = "event"

    def __init__(self, settings: Settings, setup: Setup | None = None, parses: bool = False):
        """Without a `setup`, it finds only ids, keys and times for certain. If it `parses` the
        features, which is quicker, its messages suit only that setup's decoder."""
        names = (setup.features.names if setup and setup.features else None) or ()
        taken = {*map(formats.comparable_name, names)}
        super().__init__(settings, mapping := settings.events or EventMapping(), taken)
        self._reader = FeatureReader(setup.scorers, mapping) if setup and names and parses else None
        self._features, self._baseline, self._context = map(
            self._field, ("features", "baseline", "context")
        )
        self._layout = self._beside_id("layout") if mapping.features is None else getter("")
        several = mapping.scores if isinstance(mapping.scores, tuple) else None
        scores = [*map(getter, several or ())]
        self._scores = self._field("scores") if several is None else _all_of(scores)
        self._elsewhere = {name: getter(path) for name, path in mapping.fields.items()}
        self._nested = {name: getter(name) for name in names if "." in name}
        amounts = setup.problem.costs.fields if setup else ()
        self._amounts = {
            name: self._elsewhere.get(name) or self._beside_id(name)
            for name in amounts
            if name not in formats.EVENT_FIELDS
        }
        self._other_amounts = {*map(formats.comparable_name, amounts)} - taken
        self._passed = {path: getter(path) for path in mapping.pass_through}
        patterns = "|".join(map(fnmatch.translate, mapping.headers)) or "(?!)"
        self._passes = re.compile(patterns, re.IGNORECASE).match

    def _readable(self, value: bytes) -> bytes:
        """Of a binary event, the header."""
        if value[0] != formats.BINARY_MARK:
            return value
        start = formats.BINARY_PREFIX.size
        return value[start : start + int.from_bytes(value[2:start], "little")]

    def _translate(
        self, value: bytes, document: Any, ours: dict[str, Any], record: Record | None
    ) -> Translation:
        headers = record.headers() if record else None
        attachment = self._attachment(document, headers) if headers or self._passed else b""
        if value[0] == formats.BINARY_MARK:
            return Translation(value, attachment)
        features, ours["scores"] = self._features_of(document), self._scores(document)
        if features is None and ours["scores"] is None:
            raise Unusable("malformed", f"{self._lacks('features')}, and no scores")
        ours["baseline"], ours["layout"] = self._baseline(document), self._layout(document)
        if (context := self._context(document)) is not None:
            ours["context"] = as_text(context)
        for name, get in self._amounts.items():
            ours[name] = get(document)
        if not self._reader or type(features) is not dict:
            return Translation(_encode(ours | {"features": _with_infinities(features)}), attachment)
        ours["features"] = self._amounts_among(features, ours)
        message = ParsedEvent(_encode(ours))
        message.row = self._reader.from_fields(features, ours["layout"])
        return Translation(message, attachment)

    def _features_of(self, document: Any) -> Any:
        features = unpacked(self._features(document))
        if not (self._nested or self._elsewhere):
            return features
        if not isinstance(given := {} if features is None else features, dict):
            return features
        inner = {name: one for name, at in self._nested.items() if (one := at(given)) is not None}
        return inner | given | {name: at(document) for name, at in self._elsewhere.items()} or None

    def _amounts_among(self, features: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
        """Those that the models do not read, and that were not found elsewhere."""
        if not self._other_amounts or None not in map(ours.get, self._amounts):
            return {}
        wanted, name_of = self._other_amounts, formats.comparable_name
        return {name: one for name, one in features.items() if name_of(name) in wanted}

    def _attachment(self, document: Any, headers: attachments.Headers | None) -> bytes:
        fields = {path: get(document) for path, get in self._passed.items()}
        passing = [one for one in headers or () if self._passes(one[0])]
        if not _is_shallow(fields, _MOST_DEPTH):
            raise Unusable("malformed", f"events.pass_through is nested over {_MOST_DEPTH} deep")
        attachment = attachments.attachment(_encode(fields) if fields else b"", passing)
        if len(attachment) > attachments.MAX_BYTES:
            raise Unusable(
                "oversized",
                f"events.pass_through and events.headers take {len(attachment):,} bytes of it, "
                f"but the limit is {attachments.MAX_BYTES:,}",
            )
        return attachment


class LabelTranslator(Translator):
    """Translates one topic's labels."""

    noun = "label"

    def __init__(self, settings: Settings, mapping: LabelMapping) -> None:
        super().__init__(settings, mapping)
        self._label, self._cost, self._source = map(self._field, ("label", "cost", "source"))
        self._value, self._source_name = mapping.value, mapping.source_name
        self._values = {comparable(said): meant for said, meant in mapping.values.items()}
        flag = self._beside_id("retract")
        self._retracts = predicate(mapping.retract) if mapping.retract else None
        if mapping.retract is None:
            self._retracts = lambda document: flag(document) is True

    def _translate(
        self, value: bytes, document: Any, ours: dict[str, Any], record: Record | None
    ) -> Translation:
        if isinstance(source := self._source_name or self._source(document), str):
            ours["source"] = source
        if self._retracts and self._retracts(document):
            return Translation(_encode(ours | {"retract": True}))
        said = self._label(document) if self._value is None else self._value
        ours["label"] = self._values.get(comparable(said), said) if self._values else said
        ours["cost"] = self._cost(document)
        if ours["label"] is None and ours["cost"] is None:
            raise Unusable("malformed", f"{self._lacks('label')}, and labels.value gives none")
        return Translation(_encode(ours))


def event_translator(setup: Setup, parses: bool = True) -> EventTranslator | None:
    """None where events are in our own format."""
    return EventTranslator(setup.settings, setup, parses) if setup.settings.events else None


def label_translator(settings: Settings, topic: str) -> LabelTranslator | None:
    mapping = settings.label_topics.get(topic)
    return LabelTranslator(settings, mapping) if mapping else None


def in_our_format(record: Message, translator: Translator | None) -> bytes:
    """Empty if it does not count. It waits for the registry."""
    value = record.value() or b""
    return translator.patiently(value, record).message if translator else value


def decode_translated(
    decode: Decode[Timed],
    noun: str,
    translations: Sequence[Translation],
    timestamp: Callable[[int], int],
) -> tuple[Timed, dict[int, Rejection]]:
    """As `decode` gives them, with a row for each. Those without a message share a blank one."""
    is_blank = np.array([not one.message for one in translations], bool)
    rows: Ints = np.flatnonzero(~is_blank)
    blank: Ints = np.flatnonzero(is_blank)
    decoded: list[int] = [*rows.tolist(), *blank[:1].tolist()]
    messages = [translations[row].message for row in decoded]
    columns, found = decode(messages, lambda at: timestamp(decoded[at]))
    rejections = {decoded[at]: why for at, why in found.items()}
    if len(blank):
        rejections |= dict.fromkeys(blank.tolist(), found[len(rows)])
        columns = selected(columns, np.where(is_blank, len(rows), (~is_blank).cumsum() - 1))
        assert columns.timestamps is not None
        own = np.array([*map(timestamp, blank.tolist())])
        columns.timestamps[blank] = np.where((own >= EARLIEST) & (own <= LATEST), own, NO_TIMESTAMP)
    for row, (message, _, refusal) in enumerate(translations):
        if refusal and message and rejections[row].identified:
            rejections[row] = rejection_of(noun, columns.ids[row], refusal.kind, str(refusal))
        elif refusal:
            rejections[row] = Rejection(refusal.kind, f"{noun}: {refusal!s:.490}", False)
    if isinstance(columns, Events) and any(one.attachment for one in translations):
        columns = columns._replace(attachments=[one.attachment for one in translations])
    return columns, rejections


def _all_of(getters: list[Callable[[Any], Any]]) -> Callable[[Any], Any]:
    return lambda document: [get(document) for get in getters] or None


def _is_shallow(node: Any, levels: int) -> bool:
    parts = node.values() if isinstance(node, dict) else node
    nested = [one for one in parts if type(one) in _NESTED]
    return not nested or (levels > 0 and all(_is_shallow(one, levels - 1) for one in nested))


def _with_infinities(features: Any) -> Any:
    """msgspec would write null, which is a missing value."""
    if isinstance(features, dict):
        return dict(zip(features, _with_infinities([*features.values()]), strict=True))
    if isinstance(features, list) and (math.inf in features or -math.inf in features):
        return [_INFINITIES.get(one, one) if type(one) is float else one for one in features]
    return features


@lru_cache(maxsize=1000)
def _warn_once(cause: str, noun: str) -> None:
    log.warning("For at least one %s, %s.", noun, cause)

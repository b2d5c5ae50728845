"""Other people's events as our own."""

import fnmatch
import math
import re
from collections.abc import Callable
from typing import Any

import msgspec

from flows.codecs import attachments
from flows.codecs.decoding import binary_parts
from flows.codecs.features import FeatureReader, ParsedEvent, Unusable
from flows.codecs.mapping.paths import as_text, getter, unpacked
from flows.codecs.mapping.translator import (
    NESTED,
    Record,
    Translation,
    Translator,
    encode,
    headers_of,
)
from flows.settings.mapping import EventMapping
from flows.settings.setup import Setup
from flows.settings.tree import Settings
from producers.messages import formats

_INFINITIES = {math.inf: msgspec.Raw(b"Infinity"), -math.inf: msgspec.Raw(b"-Infinity")}
_MOST_DEPTH = 64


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
        return binary_parts(value)[0] if value[0] == formats.BINARY_MARK else value

    def _translate(
        self, value: bytes, document: Any, ours: dict[str, Any], record: Record | None
    ) -> Translation:
        headers = headers_of(record) if record else None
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
            return Translation(encode(ours | {"features": _with_infinities(features)}), attachment)
        ours["features"] = self._amounts_among(features, ours)
        message = ParsedEvent(encode(ours))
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
        attachment = attachments.attachment(encode(fields) if fields else b"", passing)
        if len(attachment) > attachments.MAX_BYTES:
            raise Unusable(
                "oversized",
                f"events.pass_through and events.headers take {len(attachment):,} bytes of it, "
                f"but the limit is {attachments.MAX_BYTES:,}",
            )
        return attachment


def event_translator(setup: Setup, parses: bool = True) -> EventTranslator | None:
    """None where events are in our own format."""
    return EventTranslator(setup.settings, setup, parses) if setup.settings.events else None


def _all_of(getters: list[Callable[[Any], Any]]) -> Callable[[Any], Any]:
    return lambda document: [get(document) for get in getters] or None


def _is_shallow(node: Any, levels: int) -> bool:
    parts = node.values() if isinstance(node, dict) else node
    nested = [one for one in parts if type(one) in NESTED]
    return not nested or (levels > 0 and all(_is_shallow(one, levels - 1) for one in nested))


def _with_infinities(features: Any) -> Any:
    """msgspec would write null, which is a missing value."""
    if isinstance(features, dict):
        return dict(zip(features, _with_infinities([*features.values()]), strict=True))
    if isinstance(features, list) and (math.inf in features or -math.inf in features):
        return [_INFINITIES.get(one, one) if type(one) is float else one for one in features]
    return features

"""Messages to columns. One that cannot be used is rejected with its reason, and stops nothing."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter, eq
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from flows.codecs.features import FeatureReader, ParsedEvent, Unusable
from flows.codecs.fields import AmountReader
from flows.settings.setup import Setup
from learners.arrays import Floats, Ints, Reals
from learners.batch import COST_ONLY, NO_LABEL
from learners.engine.inputs import NO_TIMESTAMP, Events, Labels
from learners.engine.scoring import are_probabilities
from producers.errors import InputError
from producers.messages import formats
from producers.messages.formats import (
    BINARY_MARK,
    BINARY_PREFIX,
    DEFAULT_KEY,
    BinaryHeader,
    Event,
    Header,
    Label,
)
from producers.messages.times import EARLIEST, LATEST, milliseconds

_MAX_REASON = 500
_SURELY_FITTING = {np.dtype(np.float32): 200_000, np.dtype(np.float64): 3000}
"""So many features have room in a message."""
_PLAIN = {float, int, bool, str, type(None)}
_WIDE_BYTES = 1024
_BINARY_START = bytes([BINARY_MARK])
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, InputError)
_STRING_OR_NONFINITE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|NaN|-?Infinity', re.DOTALL)
_INFINITE = 1e308
"""JSON has no infinity, so a feature of this size stands for one."""
_AS_FEATURES = {b"NaN": b"null", b"Infinity": b"1e308", b"-Infinity": b"-1e308"}
_AS_MISFITS = dict.fromkeys(_AS_FEATURES, b"{}")
"""No field that we read takes an object, except the features."""
_Message = TypeVar("_Message", BinaryHeader, Event, Label)


class Rejection(NamedTuple):
    """Why a message cannot be used."""

    kind: str
    reason: str
    identified: bool
    """The row's id and key are the message's own, so that it can get a fallback action."""


class _Identity(msgspec.Struct):
    id: formats.Name | int
    key: formats.Name | int | None = None


class _Dated(msgspec.Struct):
    time: int | float | str


def _decoder(kind: type[_Message], lenient: str) -> Callable[[bytes], _Message]:
    """Earlier versions passed over the field `lenient`, so no value of it may spoil a message."""
    decode = msgspec.json.Decoder(kind).decode

    def decode_leniently(text: bytes) -> _Message:
        try:
            return decode(text)
        except (msgspec.DecodeError, UnicodeDecodeError):
            with suppress(*_UNREADABLE):
                if lenient in (fields := _decode_fields(text)):
                    return decode(msgspec.json.encode(fields | {lenient: {}}))
            raise

    return decode_leniently


_decode_header, _decode_event = _decoder(BinaryHeader, "baseline"), _decoder(Event, "baseline")
_decode_label = _decoder(Label, "source")
_decode_plain_header = msgspec.json.Decoder(BinaryHeader).decode
_decode_plain_label = msgspec.json.Decoder(Label).decode
_decode_identity = msgspec.json.Decoder(_Identity).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_scores = msgspec.json.Decoder(formats.Scores).decode
_prefix = partial(BINARY_PREFIX.pack, BINARY_MARK, formats.VERSION)
_label_form = attrgetter("label", "retract", "version", "cost")


class Decoder:
    """Reads events and labels.

    Each method gives a row per message, and by row the rejections of those to leave out.
    `timestamp` gives that of a row's record, which is the time of a message that carries none.
    """

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._features = FeatureReader(setup.scorers, setup.settings.events)
        self._amounts = AmountReader(setup) if setup.problem.costs.fields else None
        self._rounds = setup.engine.rules < 3
        self._no_events, self._no_labels = self._events([], int)[0], self._labels([], int)[0]

    def events(
        self, messages: Sequence[bytes], timestamp: Callable[[int], int]
    ) -> tuple[Events, dict[int, Rejection]]:
        return self._events(messages, timestamp) if messages else (self._no_events, {})

    def labels(
        self, messages: Sequence[bytes], timestamp: Callable[[int], int]
    ) -> tuple[Labels, dict[int, Rejection]]:
        return self._labels(messages, timestamp) if messages else (self._no_labels, {})

    def row(self, features: object) -> Reals | None:
        """[1, feature] from a caller's plain array or dict, as if it had come in a message.

        None if only a message can tell what it means, or what is wrong with it.
        """
        try:
            if type(features) is np.ndarray and features.ndim == 1:
                if 0 < len(features) <= _SURELY_FITTING.get(features.dtype, 0):
                    return self._features.order(len(features), None).convert(features[None])
            elif type(features) is dict and _is_plain(features):
                row = self._features.from_fields(features, None)
                return None if np.count_nonzero(abs(row) >= _INFINITE) else row[None]
        except Unusable:
            pass
        return None

    def _events(
        self, messages: Sequence[bytes], timestamp: Callable[[int], int]
    ) -> tuple[Events, dict[int, Rejection]]:
        count = len(messages)
        scores = _unknown((count, self._setup.score_width))
        rejections: dict[int, Rejection] = {}
        # A cast may overflow, or meet a signalling NaN.
        with np.errstate(over="ignore", invalid="ignore"):
            plain = self._plain_binary(messages)
            headers, features = plain or self._one_by_one(messages, scores, rejections)
            features = features.astype(np.float32, copy=False) if self._rounds else features
        timestamps = record_timestamps(map(timestamp, range(count)))
        ids, keys, times = _identities("event", headers, timestamps, rejections)
        contexts = self._setup.context_indices([header.context for header in headers])
        amounts = None
        if self._amounts:
            rows = [row for row in range(count) if row not in rejections]
            amounts = self._amounts.read(
                lambda row: _header_text(messages[row]), rows, features, scores
            )
        baselines = self._setup.baseline_indices([header.baseline for header in headers])
        outside = self._outside(headers, scores)
        columns = ids, keys, times, contexts, features, scores, timestamps, amounts, baselines
        return Events(*columns, outside=outside), rejections

    def _labels(
        self, messages: Sequence[bytes], timestamp: Callable[[int], int]
    ) -> tuple[Labels, dict[int, Rejection]]:
        headers, values = self._plain_labels(messages) or ([], [])
        costs, losses = np.zeros(len(messages)), _unknown(len(messages))
        rejections: dict[int, Rejection] = {}
        for row, message in enumerate(() if headers else messages):
            try:
                _check_size(message)
                label = _decode_label(message)
                _check_version(label.version)
                cost = self._label_cost(label)
                values.append(self._label_value(label, cost))
                headers.append(label)
                if cost and values[-1] == COST_ONLY:
                    costs[row] = cost
                elif cost is not None and values[-1] >= 0:
                    losses[row] = cost
            except (Unusable, *_UNREADABLE) as error:
                header, rejections[row] = _rejected("label", message, error)
                headers.append(header)
                values.append(NO_LABEL)
        timestamps = record_timestamps(map(timestamp, range(len(messages))))
        ids, keys, times = _identities("label", headers, timestamps, rejections)
        ranks = self._setup.source_ranks([getattr(header, "source", None) for header in headers])
        columns = np.array(values, np.int64), costs, timestamps, losses, ranks
        return Labels(ids, keys, times, *columns), rejections

    def _one_by_one(
        self, messages: Sequence[bytes], scores: Floats, rejections: dict[int, Rejection]
    ) -> tuple[Sequence[Header], Reals]:
        features, headers = np.zeros((len(messages), self._features.width)), []
        for row, message in enumerate(messages):
            try:
                headers.append(self._event(message, features[row], scores[row]))
            except (Unusable, *_UNREADABLE) as error:
                header, rejections[row] = _rejected("event", message, error)
                headers.append(header)
        features[abs(features) >= _INFINITE] *= np.inf
        return headers, features

    def _outside(self, headers: Sequence[Header], instead: Floats) -> Floats | None:
        """`instead` has the scores of the events that came without features."""
        outside = self._setup.outside
        given = _unknown((len(headers), outside.width))
        for row, header in enumerate(headers):
            scores = getattr(header, "scores", None)
            if (scores or scores == 0) and math.isnan(instead[row, 0]):
                try:
                    if (numbers := _flat(scores)) and outside.fits(len(numbers)):
                        given[row] = numbers
                except _UNREADABLE:
                    outside.note_unreadable()
        return outside.probabilities(given)

    def _plain_binary(self, messages: Sequence[bytes]) -> tuple[Sequence[Header], Reals] | None:
        """The headers and all features at once, if every message is a faultless binary event."""
        start = BINARY_PREFIX.size
        size = (
            len(messages[0]) - start - int.from_bytes(messages[0][2:start], "little")
            if messages
            else 0
        )
        if size <= 0 or size % 4 or max(map(len, messages)) > formats.MAX_MESSAGE_BYTES:
            return None
        texts = [message[start:-size] for message in messages]
        if max(lengths := list(map(len, texts))) > formats.MAX_HEADER_BYTES:
            return None
        if not all(map(bytes.startswith, messages, map(_prefix, lengths))):
            return None
        try:
            headers = list(map(_decode_plain_header, texts))
            forms = {(header.version, header.layout) for header in headers}
            for version, _ in forms:
                _check_version(version)
            order, *others = {self._features.order(size // 4, layout) for _, layout in forms}
            # A view costs more than a copy of a short row.
            whole: Iterable[Any] = map(memoryview, messages) if size > _WIDE_BYTES else messages
            numbers = bytearray().join([message[-size:] for message in whole])
            rows = np.frombuffer(numbers, "<f4").reshape(len(messages), size // 4)
            features = formats.with_float64(rows, [header.float64 for header in headers])
        except (Unusable, ValueError, *_UNREADABLE):
            return None
        return None if others else (headers, order.convert(features))

    def _plain_labels(
        self, messages: Sequence[bytes]
    ) -> tuple[list[Label | Header], list[int]] | None:
        """The labels and their values at once, if every message plainly gives a known label."""
        try:
            labels: list[Label | Header] = list(map(_decode_plain_label, messages))
        except _UNREADABLE:
            return None
        forms, values = list(map(_label_form, labels)), {}
        for form in set(forms):
            value = self._setup.vocabulary.label_index(form[0])
            if value is None or form[1:] != (False, formats.VERSION, None):
                return None
            values[form] = value
        if max(map(len, messages), default=0) > formats.MAX_MESSAGE_BYTES:
            return None
        return labels, list(map(values.__getitem__, forms))

    def _event(self, message: bytes, features: Any, scores: Floats) -> Header:
        _check_size(message)
        if message[0] == BINARY_MARK:
            text, numbers = binary_parts(message)
            _check_version(message[1])
            header = _decode_header(text)
            _check_version(header.version)
            features[:] = self._features.from_bytes(numbers, header.layout, header.float64)
            return header
        event = _json_event(message)
        _check_version(event.version)
        if isinstance(message, ParsedEvent):
            features[:] = message.row
        elif _has_features(event) and (self._setup.scorer or event.scores is None):
            features[:] = self._features.from_json(event.features, event.layout)
        elif event.scores is not None:
            scores[:] = self._precomputed(event.scores)
        else:
            raise Unusable("malformed", "it has neither features nor scores")
        return event

    def _precomputed(self, given: formats.Scores) -> Floats:
        if len(flat := _flat(given)) != self._setup.score_width:
            hint = "" if self._setup.scorer else " (setting models.precomputed)"
            wanted = self._setup.score_width
            raise Unusable("wrong_width", f"{len(flat):,} scores, but the job needs {wanted}{hint}")
        scores = self._setup.probabilities(np.array([flat], np.float64))
        if not are_probabilities(scores, self._setup.problem.labels).all():
            raise Unusable("malformed", not_probabilities(self._setup))
        return np.asarray(scores[0])

    def _label_cost(self, label: Label) -> float | None:
        if not isinstance(label.cost, str):
            return label.cost
        with suppress(msgspec.ValidationError):
            cost = msgspec.convert(label.cost, float, strict=False)
            if math.isfinite(cost) and self._setup.engine.rules >= 1:
                return cost
        raise Unusable("malformed", f"its cost {label.cost!r:.60} is no number")

    def _label_value(self, label: Label, cost: float | None) -> int:
        vocabulary = self._setup.vocabulary
        if label.retract:
            return NO_LABEL
        if label.label is not None:
            if (value := vocabulary.label_index(label.label)) is not None:
                return value
            known = ", ".join(vocabulary.labels)
            raise Unusable("unknown_label", f"{label.label!r:.60} is none of the labels {known}")
        if cost is None:
            raise Unusable("malformed", "it has no label, retract or cost")
        if self._setup.problem.feedback != "bandit":
            raise Unusable("unknown_label", "a cost without a label needs --feedback bandit")
        if not math.fabs(cost) <= 1e100:
            raise Unusable("malformed", "its cost is beyond 1e100")
        return COST_ONLY


def _is_plain(features: dict[Any, Any]) -> bool:
    values = features.values()
    if len(features) > _SURELY_FITTING[np.dtype(float)] or set(map(type, features)) != {str}:
        return False
    # As a category, a NaN is only missing once JSON has made it null.
    return set(map(type, values)) <= _PLAIN and all(map(eq, values, values))


def not_probabilities(setup: Setup) -> str:
    if ends := setup.settings.models.score_range:
        return f"its scores are outside --score-range {ends[0]:g}..{ends[1]:g}"
    advice = "; for another scale, name it as in --score-range 0..999" * (setup.problem.labels == 2)
    return f"its scores are not probabilities{advice}"


def rejection_of(noun: str, name: str, kind: str, cause: str) -> Rejection:
    """For an event or a label whose id could be read."""
    return Rejection(kind, f"{noun} {name:.100}: {cause}"[:_MAX_REASON], True)


def identity_of(event: bytes) -> tuple[str, str, int | None]:
    """The id, key and own time, as far as they can be read. It needs no models."""
    name, key, time = "", DEFAULT_KEY, None
    with suppress(Unusable, *_UNREADABLE):
        identity = _decode_identity(text := _header_text(event))
        name, key = str(identity.id), key if identity.key is None else str(identity.key)
        time = milliseconds(msgspec.json.decode(text, type=_Dated).time)
    return name, key, time


def is_label(message: bytes) -> bool:
    """For a stream that has both kinds. An event may carry a label, which is then not read."""
    with suppress(*_UNREADABLE):
        fields = _decode_fields(message).keys()
        return not fields & {"features", "scores"} and bool(fields & {"label", "retract", "cost"})
    return False


def names_scores(event: bytes) -> bool:
    """If not, it has none. A binary event's features need not be searched."""
    is_binary = event[:1] == _BINARY_START
    end = BINARY_PREFIX.size + int.from_bytes(event[2:4], "little") if is_binary else len(event)
    return event.find(b'"scores"', 0, end) >= 0


def classifiers_behind(events: Iterable[bytes], setup: Setup) -> int:
    """How many classifiers' scores most of these events carry: with models, beside their features.

    If none has any, that is 1 without models, and else 0.
    """
    counts = Counter[int]()
    for message in filter(names_scores, events):
        with suppress(Unusable, *_UNREADABLE):
            is_binary = message[0] == BINARY_MARK
            event = _decode_header(binary_parts(message)[0]) if is_binary else _json_event(message)
            has_features = not isinstance(event, Event) or _has_features(event)
            if (has_features if setup.scorer else not is_binary) and (flat := _flat(event.scores)):
                counts[len(flat)] += 1
    return setup.classifiers_of(max(counts, key=counts.__getitem__, default=0))


def _flat(scores: formats.Scores | msgspec.Raw) -> list[float | None]:
    if isinstance(scores, msgspec.Raw):
        scores = _decode_scores(scores) if scores else None
    parts = scores if isinstance(scores, list) else [] if scores is None else [scores]
    return [one for part in parts for one in (part if isinstance(part, list) else [part])]


def _has_features(event: Event) -> bool:
    return bytes(memoryview(event.features)[:4]) not in (b"", b"null")


def _replaced(message: bytes, words: dict[bytes, bytes]) -> bytes:
    """Without Python's NaN and Infinity, which JSON lacks. Strings stay as they are."""
    if b"NaN" not in message and b"Infinity" not in message:
        return message
    return _STRING_OR_NONFINITE.sub(lambda found: words.get(found[0], found[0]), message)


def _json_event(message: bytes) -> Event:
    try:
        return _decode_event(message)
    except msgspec.DecodeError:
        event = _decode_event(_replaced(message, _AS_FEATURES))
    # Elsewhere than in features and outside scores, a NaN would pass for a field that is left out.
    try:
        (_decode_header if _has_features(event) else _decode_event)(_replaced(message, _AS_MISFITS))
    except msgspec.ValidationError:
        raise Unusable("malformed", "only a feature may be NaN or Infinity") from None
    return event


def _check_size(message: bytes) -> None:
    if not message:
        raise Unusable("malformed", "the message is empty")
    if len(message) > formats.MAX_MESSAGE_BYTES:
        limit = formats.MAX_MESSAGE_BYTES
        raise Unusable("oversized", f"{len(message):,} bytes, but the limit is {limit:,}")


def _check_version(version: int) -> None:
    if version != formats.VERSION:
        raise Unusable("unknown_version", f"format version {version}; this job reads version 1")


def binary_parts(message: bytes) -> tuple[bytes, bytes]:
    """A binary event's header, and its numbers."""
    start = BINARY_PREFIX.size
    end = start + int.from_bytes(message[2:start], "little")
    if len(message) < end:
        raise Unusable("malformed", "the binary header is cut off")
    return message[start:end], message[end:]


def _header_text(message: bytes) -> bytes:
    text = binary_parts(message)[0] if message[:1] == _BINARY_START else message
    return _replaced(text, _AS_MISFITS)


def _rejected(noun: str, message: bytes, error: Exception) -> tuple[Header, Rejection]:
    kind = error.kind if isinstance(error, Unusable) else "malformed"
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
    try:
        identity = _decode_identity(_header_text(message))
    except (Unusable, *_UNREADABLE):
        return Header(""), Rejection(kind, f"{noun}: {cause}"[:_MAX_REASON], False)
    return Header(identity.id, identity.key), rejection_of(noun, str(identity.id), kind, cause)


def record_timestamps(given: Iterable[int]) -> Ints:
    """A producer can set any, so one that is no date counts as none."""
    return np.array([one if EARLIEST <= one <= LATEST else NO_TIMESTAMP for one in given], np.int64)


def _unknown(shape: int | tuple[int, int]) -> Floats:
    """As `np.full` with NaN, in a third of the time."""
    (values := np.empty(shape)).fill(np.nan)
    return values


def _identities(
    noun: str,
    headers: Sequence[Header | Label],
    timestamps: Ints,
    rejections: dict[int, Rejection],
) -> tuple[list[str], list[str], Ints]:
    ids = [str(header.id) for header in headers]
    keys = [DEFAULT_KEY if header.key is None else str(header.key) for header in headers]
    times: list[Any] = [header.time for header in headers]
    for row, time in enumerate(times):
        if type(time) is not int or not EARLIEST <= time <= LATEST:
            try:
                times[row] = timestamps[row] if time is None else milliseconds(time)
            except InputError as error:
                times[row] = timestamps[row]
                rejections[row] = rejection_of(noun, ids[row], "malformed", str(error))
    return ids, keys, np.array(times, np.int64)

"""An event's features, in any of their forms, as the row that the models expect."""

from collections.abc import Sequence
from itertools import compress, filterfalse
from typing import Any

import msgspec
import numpy as np

from flows.settings.mapping import EventMapping
from learners.arrays import Reals
from learners.categories import has_stand_ins, stand_in
from learners.classifiers.scorers import Scorers
from learners.features import Conversion, FeatureSet
from producers.messages.formats import comparable_name, layout_digest, with_float64
from producers.tables.cells import folded

Value = float | bool | str | None
Codes = dict[int, "_CategoryCodes"]
"""By column."""

_NULL, _ZERO = msgspec.Raw(b"null"), msgspec.Raw(b"0")
_CATEGORY_ADVICE = (
    "; if it was a pandas category in training, name all such columns in the setting "
    "models.categories"
)
_REMEMBERED_NAMES, _REMEMBERED_LENGTH = 2**15, 200
_decode_array = msgspec.json.Decoder(list[Value]).decode
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_base64 = msgspec.json.Decoder(bytes).decode


class Unusable(Exception):
    """A message that becomes a dead letter of this kind."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


class ParsedEvent(bytes):
    """An event in our JSON, whose features need not be written into it and read again."""

    row: Reals


class _ComparableNames(dict[str, str]):
    """Remembers `comparable_name`, within bounds, since events repeat their fields' names."""

    def __missing__(self, name: str) -> str:
        comparable = comparable_name(name)
        if len(self) < _REMEMBERED_NAMES and len(name) <= _REMEMBERED_LENGTH:
            self[name] = comparable
        return comparable


_comparable = _ComparableNames().__getitem__


class FeatureReader:
    """Reads features from an object by name, or from an array, base64 or bytes.

    After a swap, producers need not change at the same moment: an event may have the features of
    any of the user's models that still decide, or did so at the last swap.
    """

    def __init__(self, scorers: Scorers | None, mapping: EventMapping | None = None) -> None:
        features = scorers.features if scorers else FeatureSet(0)
        self.width, self._names = features.width, features.names
        self._comparable = [comparable_name(name) for name in self._names or ()]
        self._codes = _codes(features)
        is_category = [column in self._codes for column in range(self.width)]
        # As a float, a large whole number would turn into another category.
        kinds = tuple(int | Value if category else Value for category in is_category)
        row_type: Any = tuple.__class_getitem__(kinds)
        self._decode_row = msgspec.json.Decoder(row_type).decode
        self._absent = mapping.absent_features if mapping else None
        zero = 0 if self._absent == "zero" else None
        self._defaults = [None if category else zero for category in is_category]
        self._raw_defaults = [_NULL if one is None else _ZERO for one in self._defaults]
        own = scorers.forms if scorers else []
        self._orders = [_Order(one, features) for one in own]
        required = np.full(self.width, self._absent in (None, "refuse"))
        for one in own if self._names else ():
            required &= np.isin(self._names or (), one.names or self._names or ())
        self._required = list(compress(self._comparable, required))

    def order(self, width: int | None, layout: int | None) -> "_Order":
        """That of the newest models with this many features and, if given, this digest."""
        if layout is None and self._orders and width == self._orders[0].width:
            return self._orders[0]
        if not self._orders:
            raise Unusable("wrong_width", "it has features, but the job has no models (--models)")
        if not (
            fitting := [
                one for one in self._orders if None in (layout, one.digest) or layout == one.digest
            ]
        ):
            raise Unusable(
                "wrong_layout",
                "its features differ from the models' in their names or order; "
                "give replay the same --models",
            )
        for one in fitting:
            if width in (None, one.width):
                return one
        raise Unusable(
            "wrong_width", f"{width:,} features, but the models need {fitting[0].width:,}"
        )

    def from_bytes(self, numbers: bytes, layout: int | None, exact: bytes | None = None) -> Reals:
        if len(numbers) % 4:
            raise Unusable("malformed", f"{len(numbers):,} bytes are no whole number of float32")
        order = self.order(len(numbers) // 4, layout)
        return order.convert(with_float64(np.frombuffer(numbers, "<f4")[None], [exact]))

    def from_json(self, raw: msgspec.Raw, layout: int | None) -> Reals:
        opening = bytes(memoryview(raw)[:1])
        if opening == b'"':
            return self.from_bytes(_decode_base64(raw), layout)
        if opening == b"{":
            texts = self._by_name(_decode_object(raw), self._raw_defaults, layout)
            values = list(self._decode_row(b"[%b]" % b",".join(texts)))
            return self._numbers(_coded(values, self._codes, True))
        order = self.order(len(values := _decode_array(raw)), layout)
        return order.convert(self._numbers(_coded(values, order.codes, False))[None])

    def from_fields(self, given: dict[str, Any], layout: int | None) -> Reals:
        """From an object that is already parsed."""
        values = self._by_name(given, self._defaults, layout)
        return self._numbers(_coded(values, self._codes, True))

    def _by_name(self, given: dict[str, Any], defaults: list[Any], layout: int | None) -> list[Any]:
        if layout is not None or self._names is None:
            self.order(None if self._names else len(given), layout)
        if self._names is None:
            raise Unusable("wrong_layout", "the models do not name their features: send an array")
        try:
            return list(map(given.__getitem__, self._names))
        except KeyError:
            given = dict(zip(map(_comparable, given), given.values(), strict=True))
            self._check_present(given)
            return list(map(given.get, self._comparable, defaults))

    def _check_present(self, given: dict[str, Any]) -> None:
        if self._absent and given.keys().isdisjoint(self._comparable):
            raise Unusable(
                "wrong_width",
                f"it has none of the models' features, such as {self._comparable[0]!r}; "
                "check the setting events.features",
            )
        for name in filterfalse(given.__contains__, self._required):
            advice = ', or set events.absent_features to "missing" or "zero"' * bool(self._absent)
            reason = f"feature {name!r} is missing; send null for an unknown value{advice}"
            raise Unusable("wrong_width", reason)

    def _numbers(self, values: list[Value]) -> Reals:
        try:
            return np.fromiter(values, np.float64, len(values))
        except (ValueError, TypeError, OverflowError) as error:
            advice = _CATEGORY_ADVICE if self._codes else ""
            raise Unusable(
                "malformed", f"a feature is not a number: {error!s:.200}{advice}"
            ) from None


class _Order:
    """One order in which features may come without their names."""

    def __init__(self, own: FeatureSet, row: FeatureSet) -> None:
        self.width, self.codes, self.convert = own.width, _codes(own), Conversion(own, row)
        self.digest = layout_digest(own.names) if own.names else None


class _CategoryCodes(dict[str, int | None]):
    """One column's code for each spelling of a category, and None for an unknown one."""

    def __init__(self, values: Sequence[str]) -> None:
        spellings = folded, str
        super().__init__({one(text): code for one in spellings for code, text in enumerate(values)})
        self._is_hashed = has_stand_ins(values)

    def __missing__(self, text: str) -> int | None:
        code = self.get(folded(text))
        return self.get(stand_in(text)) if code is None and self._is_hashed else code


def _codes(features: FeatureSet) -> Codes:
    return {column: _CategoryCodes(values) for column, values in features.categories.items()}


def _coded(values: list[Value], by_column: Codes, by_name: bool) -> list[Value]:
    """In an array a number is already the code; by name it is the category itself."""
    for column, codes in by_column.items():
        if isinstance(value := values[column], str) or (by_name and value is not None):
            text = _category_text(value)
            values[column] = codes[text]
    return values


def _category_text(value: Value) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)

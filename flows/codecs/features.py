"""An event's features, in any of their forms, as the row that the models expect."""

from collections.abc import Sequence
from itertools import compress

import msgspec
import numpy as np

from learners.arrays import Floats32
from learners.classifiers.scorers import Scorers
from learners.features import Conversion, FeatureSet
from producers.messages.formats import comparable_name, layout_digest
from producers.tables.cells import folded

Value = float | bool | str | None
Codes = dict[int, dict[str, int]]
"""By column, the code for each spelling of a category."""

_NULL = msgspec.Raw(b"null")
_decode_array = msgspec.json.Decoder(list[Value]).decode
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_value = msgspec.json.Decoder(Value).decode
_decode_category = msgspec.json.Decoder(int | Value).decode
"""As a float, a large whole number would turn into another category."""
_decode_base64 = msgspec.json.Decoder(bytes).decode


class Unusable(Exception):
    """A message that becomes a dead letter of this kind."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


class FeatureReader:
    """Reads features from an object by name, or from an array, base64 or bytes.

    After a swap, producers need not change at the same moment: an event may have the features of
    any of the user's models that still decide, or did so at the last swap.
    """

    def __init__(self, scorers: Scorers | None) -> None:
        features = scorers.features if scorers else FeatureSet(0)
        self.width, self._names = features.width, features.names
        self._comparable = [comparable_name(name) for name in self._names or ()]
        self._codes = _codes(features)
        self._decoders = [
            _decode_category if column in self._codes else _decode_value
            for column in range(self.width)
        ]
        own = scorers.forms if scorers else []
        self._orders = [_Order(one, features) for one in own]
        self._required = np.ones(self.width, bool)
        for one in own if self._names else ():
            self._required &= np.isin(self._names or (), one.names or self._names or ())

    def order(self, width: int | None, layout: int | None) -> "_Order":
        """That of the newest models with this many features and, if given, this digest."""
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

    def from_bytes(self, numbers: bytes, layout: int | None) -> Floats32:
        if len(numbers) % 4:
            raise Unusable("malformed", f"{len(numbers):,} bytes are no whole number of float32")
        return self.order(len(numbers) // 4, layout).convert(np.frombuffer(numbers, "<f4")[None])

    def from_json(self, raw: msgspec.Raw, layout: int | None) -> Floats32:
        opening = bytes(memoryview(raw)[:1])
        if opening == b'"':
            return self.from_bytes(_decode_base64(raw), layout)
        if opening == b"{":
            return self._numbers(
                _coded(self._by_name(_decode_object(raw), layout), self._codes, True)
            )
        order = self.order(len(values := _decode_array(raw)), layout)
        return order.convert(self._numbers(_coded(values, order.codes, False))[None])

    def _by_name(self, given: dict[str, msgspec.Raw], layout: int | None) -> list[Value]:
        if layout is not None or self._names is None:
            self.order(None if self._names else len(given), layout)
        if self._names is None:
            raise Unusable("wrong_layout", "the models do not name their features: send an array")
        names: Sequence[str] = self._names
        if not all(name in given for name in names):
            given = {comparable_name(name): value for name, value in given.items()}
            names = self._comparable
            for name in compress(names, self._required):
                if name not in given:
                    reason = f"feature {name!r} is missing; send null for an unknown value"
                    raise Unusable("wrong_width", reason)
            given = dict.fromkeys(names, _NULL) | given
        return [decode(given[name]) for name, decode in zip(names, self._decoders, strict=True)]

    @staticmethod
    def _numbers(values: list[Value]) -> Floats32:
        try:
            # Beyond float32, a number becomes infinite, which still takes the right branches.
            with np.errstate(over="ignore"):
                return np.array(values, np.float32)
        except ValueError as error:
            raise Unusable("malformed", f"a feature is not a number: {error}") from None


class _Order:
    """One order in which features may come without their names."""

    def __init__(self, own: FeatureSet, row: FeatureSet) -> None:
        self.width, self.codes, self.convert = own.width, _codes(own), Conversion(own, row)
        self.digest = layout_digest(own.names) if own.names else None


def _codes(features: FeatureSet) -> Codes:
    return {
        column: {
            spelling(value): code for spelling in (folded, str) for code, value in enumerate(values)
        }
        for column, values in features.categories.items()
    }


def _coded(values: list[Value], by_column: Codes, by_name: bool) -> list[Value]:
    """In an array a number is already the code; by name it is the category itself."""
    for column, codes in by_column.items():
        if isinstance(value := values[column], str) or (by_name and value is not None):
            text = _category_text(value)
            values[column] = codes[text] if text in codes else codes.get(folded(text))
    return values


def _category_text(value: Value) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)

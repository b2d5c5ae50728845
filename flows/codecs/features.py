"""An event's features, in any of their forms, as the row that the models expect."""

from collections.abc import Sequence

import msgspec
import numpy as np

from learners.arrays import Floats32
from learners.classifiers.scorer import Scorer
from producers.messages.formats import comparable_name, layout_digest
from producers.tables.cells import folded

Value = float | bool | str | None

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
    """Reads features from an array, an object by name, base64 or bytes."""

    def __init__(self, scorer: Scorer | None) -> None:
        self.width = scorer.width if scorer else 0
        self._names = scorer.feature_names if scorer else None
        self._comparable = [comparable_name(name) for name in self._names or ()]
        self._layout = layout_digest(self._names) if self._names else None
        self._codes = {
            column: {
                spelling(value): code
                for spelling in (folded, str)
                for code, value in enumerate(values)
            }
            for column, values in (scorer.categories if scorer else {}).items()
        }
        self._decoders = [
            _decode_category if column in self._codes else _decode_value
            for column in range(self.width)
        ]

    def check_layout(self, layout: int | None) -> None:
        if layout is not None and self._layout is not None and layout != self._layout:
            raise Unusable(
                "wrong_layout",
                "its features differ from the models' in their names or order; "
                "give replay the same --models",
            )

    def from_bytes(self, numbers: bytes) -> Floats32:
        if len(numbers) % 4:
            raise Unusable("malformed", f"{len(numbers):,} bytes are no whole number of float32")
        self._check_width(len(numbers) // 4)
        return np.frombuffer(numbers, "<f4")

    def from_json(self, raw: msgspec.Raw) -> Floats32:
        opening = bytes(memoryview(raw)[:1])
        if opening == b'"':
            return self.from_bytes(_decode_base64(raw))
        values = self._by_name(_decode_object(raw)) if opening == b"{" else _decode_array(raw)
        self._check_width(len(values))
        for column, codes in self._codes.items():
            value = values[column]
            # In an array a number is already the code; by name it is the category itself.
            if isinstance(value, str) or (opening == b"{" and value is not None):
                text = _category_text(value)
                values[column] = codes[text] if text in codes else codes.get(folded(text))
        return self._numbers(values)

    def _check_width(self, width: int) -> None:
        if not self.width:
            raise Unusable("wrong_width", "it has features, but the job has no models (--models)")
        if width != self.width:
            raise Unusable("wrong_width", f"{width:,} features, but the models need {self.width:,}")

    def _by_name(self, given: dict[str, msgspec.Raw]) -> list[Value]:
        if self._names is None:
            self._check_width(len(given))
            raise Unusable("wrong_layout", "the models do not name their features: send an array")
        names: Sequence[str] = self._names
        if not all(name in given for name in names):
            given = {comparable_name(name): value for name, value in given.items()}
            names = self._comparable
        try:
            return [decode(given[name]) for name, decode in zip(names, self._decoders, strict=True)]
        except KeyError as error:
            reason = f"feature {error} is missing; send null for an unknown value"
            raise Unusable("wrong_width", reason) from None

    @staticmethod
    def _numbers(values: list[Value]) -> Floats32:
        try:
            # Beyond float32, a number becomes infinite, which still takes the right branches.
            with np.errstate(over="ignore"):
                return np.array(values, np.float32)
        except ValueError as error:
            raise Unusable("malformed", f"a feature is not a number: {error}") from None


def _category_text(value: Value) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)

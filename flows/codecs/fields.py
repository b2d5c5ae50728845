"""The amounts in an event's message: a field of its own, or else a feature of that name."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec
import numpy as np

from flows.amounts import as_written, feature_columns, shortest_decimals
from flows.settings.setup import Setup
from learners.arrays import Floats, Reals
from producers.messages.formats import comparable_name

_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_amount = msgspec.json.Decoder(float | None, strict=False).decode
"""Money often travels as text, such as "12.50"."""
_UNREADABLE = msgspec.DecodeError, UnicodeDecodeError, RecursionError


class AmountReader:
    """Reads the costs' fields. One that is absent or no number is NaN."""

    def __init__(self, setup: Setup) -> None:
        self._fields = setup.problem.costs.fields
        self._columns = feature_columns(setup.problem.costs, setup.features)
        self._as_written = as_written if setup.engine.rules >= 3 else shortest_decimals

    def read(
        self,
        text_of: Callable[[int], bytes],
        rows: Sequence[int],
        features: Reals,
        scores: Floats,
    ) -> Floats:
        """[event, field], for these rows. `text_of` gives a row's JSON."""
        amounts = np.full((len(features), len(self._fields)), np.nan)
        # An event that carries its scores has none of the models' features.
        has_features = np.isnan(scores[:, 0])
        for place, column in enumerate(self._columns):
            if column is not None:
                amounts[has_features, place] = self._as_written(features[has_features, column])
        for row in rows:
            event = {}
            with suppress(*_UNREADABLE):
                event = _decode_object(text_of(row))
            for place, field in enumerate(self._fields):
                # Each on its own, so that a refusal names the field that is at fault.
                with suppress(*_UNREADABLE):
                    raw = _find(event, field)
                    if raw is None and (self._columns[place] is None or not has_features[row]):
                        raw = _find(_decode_object(event.get("features", b"{}")), field)
                    if raw is not None:
                        amounts[row, place] = np.nan
                        amounts[row, place] = _decode_amount(raw)
        return amounts


def _find(fields: dict[str, msgspec.Raw], name: str) -> msgspec.Raw | None:
    """In any letter case. Null is as good as absent."""
    if (raw := fields.get(name)) is None:
        wanted = comparable_name(name)
        raw = next((fields[other] for other in fields if comparable_name(other) == wanted), None)
    return None if raw is None or bytes(raw) == b"null" else raw

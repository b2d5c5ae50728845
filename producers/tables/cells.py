"""Cells as text: ids, keys, labels and categories."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from producers.messages.formats import MAX_NAME_LENGTH

BLANKS = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "\\n", "<na>")
"""How programs write a missing value, in lower case."""

_WHOLE_NUMBER = re.compile(r"\+?(-?\d+)[.,]0{1,2}")


class BadCell(Exception):
    """A value that cannot be converted. The reader adds the file, column and row."""

    def __init__(self, index: int, problem: str) -> None:
        self.index = index
        self.problem = problem


def refuse(bad: pa.Array, values: pa.Array, problem: str) -> None:
    """Raise for the first value that `bad` marks."""
    if (index := pc.index(bad, True).as_py()) >= 0:
        value = values[index].as_py()
        raise BadCell(index, "it is empty" if value in (None, "") else f"{value!r:.60} {problem}")


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def null_where(condition: pa.Array, values: pa.Array) -> pa.Array:
    return pc.if_else(condition, pa.scalar(None, values.type), values)


def as_text(values: pa.Array) -> pa.Array:
    """Null where empty. Whole numbers have no fraction, whatever type holds them."""
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if pa.types.is_floating(kind):
        return map_distinct(values.cast(pa.float64()), _float_text)
    if isinstance(values.type, pa.UuidType):
        return map_distinct(values.storage, lambda raw: str(UUID(bytes=raw)))
    text = values.cast(pa.string())
    return null_where(pc.equal(text, ""), text)


def as_names(values: pa.Array, default: str | None = None) -> pa.Array:
    """Ids or keys."""
    text = as_text(values).fill_null(pa.scalar(default, pa.string()))
    return _short(text, required=True)


def as_terms(values: pa.Array) -> pa.Array:
    """Actions or sources, which are spelled as labels are."""
    return _short(map_distinct(as_text(values), _term), required=False)


def canonical(text: str) -> str:
    """One spelling for 1, 1.0 and true."""
    text = unicodedata.normalize("NFC", text.strip())
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def folded(text: str) -> str:
    """What all spellings of one label or category have in common."""
    return unicodedata.normalize("NFKC", canonical(text)).casefold()


def count_values(counts: Counter[str], text: pa.Array) -> None:
    values, numbers = text.drop_null().value_counts().flatten()
    counts.update(dict(zip(values.to_pylist(), numbers.to_pylist(), strict=True)))


def commonest_spellings(counts: Counter[str]) -> dict[str, str]:
    """For each `folded` value, the way in which it is most often written."""
    return {folded(text): text for text in sorted(counts, key=lambda text: (counts[text], text))}


def map_distinct(
    values: pa.Array, convert: Callable[[Any], Any], kind: pa.DataType | None = None
) -> pa.Array:
    """Call `convert` once for each distinct value. Its `ValueError` is blamed on the cell."""
    encoded = values.dictionary_encode()
    converted = []
    for code, value in enumerate(encoded.dictionary.to_pylist()):
        try:
            converted.append(convert(value))
        except ValueError as error:
            raise BadCell(pc.index(encoded.indices, code).as_py(), str(error)) from None
    return pa.array(converted, kind or pa.string()).take(encoded.indices)


def _short(text: pa.Array, required: bool) -> pa.Array:
    too_long = pc.greater(pc.utf8_length(text), MAX_NAME_LENGTH).fill_null(required)
    refuse(too_long, text, f"is longer than {MAX_NAME_LENGTH:,} characters")
    return text


def _term(text: str) -> str | None:
    term = canonical(text)
    return None if term == "-1" or term.lower() in BLANKS else term


def _float_text(number: float) -> str | None:
    if number != number:
        return None
    return str(int(number)) if number.is_integer() else repr(number)

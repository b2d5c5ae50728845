"""JSON Lines as columns of text."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from producers.errors import InputError
from producers.tables.columns import loose_name
from producers.tables.vectors import MAX_VECTOR_SIZE, names_vector

_BATCH_CHARACTERS = 4 << 20
_MAX_BATCH_CELLS = 2 << 20
# Numbers stay as they were typed, like those of a CSV file. NaN is accepted: Python writes it.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode


def json_batches(lines: Iterable[str]) -> Iterator[pa.RecordBatch]:
    rows: list[dict[str, str | None]] = []
    names: dict[str, Any] = {}
    size = 0
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = _row(line)
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else str(error)
            raise InputError(f"line {number:,} is not one JSON object: {cause}") from None
        rows.append(row)
        names |= row
        # A sparse vector grows.
        size += max(len(line), len(row.get("features") or ""))
        if size > _BATCH_CHARACTERS or len(rows) * len(names) > _MAX_BATCH_CELLS:
            yield _batch(rows, names)
            rows, names, size = [], {}, 0
    if names:
        yield _batch(rows, names)


def _row(line: str) -> dict[str, str | None]:
    record = _decode(line)
    if not isinstance(record, dict):
        raise ValueError("it does not start with {")
    for name in [name for name, value in record.items() if isinstance(value, dict)]:
        if names_vector(record[name]) and isinstance(record[name]["values"], list):
            record[name] = _dense(record[name])
        elif loose_name(name) == "features":
            record = record.pop(name) | record
    return {name: value if type(value) is str else _text(value) for name, value in record.items()}


def _dense(vector: dict[str, Any]) -> Any:
    """A Spark vector's numbers."""
    if vector.get("size") is None:
        return vector["values"]
    size, indices = int(str(vector["size"])), vector.get("indices")
    places = [int(str(index)) for index in indices] if isinstance(indices, list) else []
    if size > MAX_VECTOR_SIZE or not all(0 <= place < size for place in places):
        raise ValueError("a vector's size is too large, or does not fit its indices")
    given = dict(zip(places, vector["values"], strict=True))
    return [given.get(place, 0) for place in range(size)]


def _text(value: Any) -> str | None:
    if value is None:
        return None
    return json.dumps(value, separators=(",", ":")).replace('"', "")


def _batch(rows: list[dict[str, str | None]], names: Iterable[str]) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist(rows, pa.schema([(name, pa.string()) for name in names]))

"""JSON Lines as columns of text."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from producers.errors import InputError
from producers.tables.columns import loose_name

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
        size += len(line)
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
        if loose_name(name) == "features":
            record = record.pop(name) | record
    return {name: value if type(value) is str else _text(value) for name, value in record.items()}


def _text(value: Any) -> str | None:
    if value is None:
        return None
    return json.dumps(value, separators=(",", ":")).replace('"', "")


def _batch(rows: list[dict[str, str | None]], names: Iterable[str]) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist(rows, pa.schema([(name, pa.string()) for name in names]))

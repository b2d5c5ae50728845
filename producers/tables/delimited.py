"""CSV as columns of text."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from producers.errors import InputError
from producers.tables.cells import null_where
from producers.tables.columns import ROLES, loose_name
from producers.tables.settings import TableSettings

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_BATCH_CELLS = 1 << 20
_BATCH_CHARACTERS = 32 << 20


def delimited_batches(lines: Iterator[str], settings: TableSettings) -> Iterator[pa.RecordBatch]:
    # One cell may hold all of an event's features.
    csv.field_size_limit(_BATCH_CHARACTERS)
    top = list(islice(lines, _HEADER_WITHIN_LINES))
    title_lines, separator, header = _find_header(top, settings)
    body = chain(top[title_lines + 1 :], lines)
    # Unless strict, a stray quote in the last column silently swallows the rows after it.
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    cells: list[str] = []
    size = 0
    line = title_lines + 2
    try:
        for row in reader:
            if content := "".join(row).strip():
                cells += row if len(row) == len(header) else _fitted(row, header, line)
                size += len(content)
            if len(cells) >= _BATCH_CELLS or size >= _BATCH_CHARACTERS:
                yield _batch(cells, header)
                cells, size = [], 0
            line = title_lines + 2 + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"line {line:,} has a quote that is not closed, or text after one: {error}"
        ) from None
    if cells:
        yield _batch(cells, header)


def _find_header(top: list[str], settings: TableSettings) -> tuple[int, str, list[str]]:
    """The first line that, cut at some separator, names the most of the expected columns.

    A sniffer that counts fields takes a title padded with separators for the header, and one odd
    line makes it choose another separator.
    """
    expected = {loose_name(getattr(settings, role) or "features") for role in ROLES}
    candidates = [
        (place, separator, [name.strip() for name in names])
        for place, line in enumerate(top)
        for separator in _SEPARATORS
        for names in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]
    place, separator, header = max(
        candidates,
        key=lambda found: (len(expected & set(map(loose_name, found[2]))), len(found[2])),
    )
    for name, count in Counter(filter(None, header)).most_common(1):
        if count > 1:
            raise InputError(f"line {place + 1} should name the columns, but repeats {name!r:.60}")
    return place, separator, header


def _fitted(row: list[str], header: list[str], line: int) -> list[str]:
    """Allows for separators at the end of only the header or only the row."""
    if any(cell.strip() for cell in row[len(header) :] + header[len(row) :]):
        raise InputError(f"line {line:,} has {len(row):,} fields, but the header {len(header):,}")
    return (row + [""] * len(header))[: len(header)]


def _batch(cells: list[str], header: list[str]) -> pa.RecordBatch:
    text = pc.utf8_trim_whitespace(pa.array(cells, pa.string()))
    text = null_where(pc.equal(text, ""), text)
    starts = np.arange(0, len(cells), len(header))
    return pa.record_batch(
        {name: text.take(starts + place) for place, name in enumerate(header) if name}
    )

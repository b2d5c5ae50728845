"""CSV as columns of text."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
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
_THE_REST = "..."
log = logging.getLogger(__name__)


def delimited_batches(
    lines: Iterator[str], settings: TableSettings, name: str
) -> Iterator[pa.RecordBatch]:
    """`name` is the file's, for warnings."""
    # One cell may hold all of an event's features.
    csv.field_size_limit(_BATCH_CHARACTERS)
    top = list(islice(lines, _HEADER_WITHIN_LINES))
    if settings.columns:
        skipped, (separator, header) = 0, _given_header(top, settings.columns)
    else:
        skipped, separator, header = _find_header(top, settings)
    names = _distinct(header, settings, name)
    body = chain(top[skipped:], lines)
    # Unless strict, a stray quote in the last column silently swallows the rows after it.
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    cells: list[str] = []
    size, headers, line = 0, 0, skipped + 1
    try:
        for row in reader:
            if row and row[0].strip() == header[0] and [*map(str.strip, row)] == header:
                headers += 1
            elif content := "".join(row).strip():
                cells += row if len(row) == len(header) else _fitted(row, header, line)
                size += len(content)
            if len(cells) >= _BATCH_CELLS or size >= _BATCH_CHARACTERS:
                yield _batch(cells, names)
                cells, size = [], 0
            line = skipped + 1 + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"line {line:,} has a quote that is not closed, or text after one: {error}"
        ) from None
    if headers:
        log.warning("%s: rows that repeat the header are left out (%s)", name, f"{headers:,}")
    if cells:
        yield _batch(cells, names)


def _find_header(top: list[str], settings: TableSettings) -> tuple[int, str, list[str]]:
    """The number, separator and names of the first line that names the most expected columns.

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
    if values := _values_for_names(header, settings):
        raise InputError(
            f"it seems to have no header, as line {place + 1} holds values such as "
            f"{values[0]!r:.40}. Name its {len(header):,} columns in table.columns, as in "
            f'["{_THE_REST}", "label"], where "{_THE_REST}" stands for the rest. '
            "If that line is the header, set table.label"
        )
    return place + 1, separator, header


def _values_for_names(header: list[str], settings: TableSettings) -> list[str]:
    """The numbers and times in a header that is more likely a row, and of no use as a header."""
    names = [name for name in header if name]
    values = [name for name in names if re.match(r"[-+']?\.?\d", name)]
    by_pandas = len(names) > 1 and names == [str(place) for place in range(len(names))]
    expected = {loose_name(name) for name in (settings.label, settings.id) if name}
    if by_pandas or 2 * len(values) < len(names) or expected & set(map(loose_name, names)):
        return []
    return values if settings.label or len(set(values)) < len(values) else []


def _given_header(top: list[str], given: Sequence[str]) -> tuple[str, list[str]]:
    """The separator and the names. Those that are not given are `col1` and so on, by place."""
    first = next((line for line in top if line.strip()), "")
    widths = {mark: len(next(csv.reader([first], delimiter=mark), ())) for mark in _SEPARATORS}
    separator, names = max(widths, key=widths.__getitem__), list(given)
    rest = widths[separator] - len(names) + 1
    if _THE_REST in names and rest >= 0:
        at = names.index(_THE_REST)
        names[at : at + 1] = (f"col{at + place + 1}" for place in range(rest))
    if _THE_REST in names or len(names) != widths[separator]:
        raise InputError(
            f"it has {widths[separator]:,} columns, but table.columns names {len(given):,}; "
            f'one "{_THE_REST}" there stands for any number'
        )
    return separator, names


def _distinct(header: list[str], settings: TableSettings, file: str) -> list[str]:
    """A second `size` is `size.1`, as pandas has it, and so as models from there do."""
    roles = {loose_name(getattr(settings, role) or "") for role in ROLES}
    ignored, counts = set(map(loose_name, settings.ignore)), Counter[str]()
    names, taken = [], set(header)
    for name in header:
        new = name
        if name and counts[name] and loose_name(name) in ignored:
            new = ""
        elif name and counts[name]:
            new = f"{name}.{counts[name]}"
            if loose_name(name) in roles or new in taken:
                raise InputError(f"several columns are called {name:.60}; rename all but one")
            log.warning("%s: another column called %.60s is read as %.64s", file, name, new)
        counts[name] += 1
        names.append(new)
    return names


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

"""Passes over a source that can say where a bad cell is."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa

from producers.errors import InputError
from producers.tables.cells import BadCell
from producers.tables.sources import Source

_MAX_ROWS = 8192
_MAX_NUMBERS = 6 << 20
_PART, _START = b"boltzflow.part", b"boltzflow.start"

Result = TypeVar("Result")


@dataclass(frozen=True)
class Page:
    """Consecutive rows of the file."""

    batch: pa.RecordBatch
    start: int

    def __len__(self) -> int:
        return len(self.batch)

    def row(self, index: int) -> str:
        """For a message."""
        marks = self.batch.schema.metadata or {}
        row = int(marks.get(_START, self.start)) + index + 1
        return f"row {row:,}" + (f" of {marks[_PART].decode()}" if _PART in marks else "")

    def read(self, column: str, convert: Callable[[pa.Array], Result]) -> Result:
        values = self.batch.column(column)
        try:
            return convert(values)
        except BadCell as error:
            raise InputError(f"{self.row(error.index)}, column {column}: {error.problem}") from None
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
            raise InputError(
                f"column {column} holds {values.type}, which does not suit its part: "
                "convert it, or leave it out with table.ignore"
            ) from None


def placed(batch: pa.RecordBatch, part: str, start: int) -> pa.RecordBatch:
    """Marked as the rows from `start` on of this file, where a table has several."""
    return batch.replace_schema_metadata({_PART: part.encode(errors="replace"), _START: str(start)})


def rows_per_page(width: int) -> int:
    return max(1, min(_MAX_ROWS, _MAX_NUMBERS // max(width, 1)))


def pages(source: Source, columns: Iterable[str], rows: int | None = None) -> Iterator[Page]:
    distinct = list(dict.fromkeys(columns))
    for name in distinct:
        if len(source.schema.get_all_field_indices(name)) > 1:
            raise InputError(f"several columns are called {name:.60}; rename all but one")
    start = 0
    for batch in source.batches(distinct, rows or rows_per_page(len(distinct))):
        if len(batch):
            yield Page(batch, start)
            start += len(batch)

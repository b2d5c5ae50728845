"""A file or a data frame as named columns that can be read many times, a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from producers.errors import InputError
from producers.tables.cells import is_text
from producers.tables.columns import loose_name
from producers.tables.spool import Spool
from producers.tables.vectors import is_vector

_UNREADABLE = (pa.ArrowException, OSError, UnicodeDecodeError)


class Source(Protocol):
    """A table that can be scanned repeatedly as Arrow record batches."""

    schema: pa.Schema
    rows: int

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        """In file order, of at most `rows` rows each."""


class ParquetSource:
    """A Parquet file, read a batch at a time. It is open only then, as a table may have many."""

    def __init__(self, opener: Callable[[], pa.NativeFile]) -> None:
        self._opener = opener
        with self._opened() as file:
            schema, footer = file.schema_arrow, file.metadata
            self._group_rows = [footer.row_group(n).num_rows for n in range(footer.num_row_groups)]
        if sum(self._group_rows) != footer.num_rows:
            raise _damaged(f"its row groups do not add up to its {footer.num_rows:,} rows")
        self._nests = {
            inner.name: field.name
            for field in schema
            if _holds_features(field)
            for inner in field.type
        }
        unnested = [list(field.type) if _holds_features(field) else [field] for field in schema]
        self.schema = pa.schema(chain.from_iterable(unnested), schema.metadata)
        self.rows: int = footer.num_rows

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        stored = list(dict.fromkeys(self._nests.get(name, name) for name in columns))
        with self._opened() as file:
            for group, expected in enumerate(self._group_rows):
                found = 0
                for batch in file.iter_batches(rows, [group], stored, use_threads=False):
                    found += len(batch)
                    # Reading does not check that text is UTF-8.
                    batch.validate(full=True)
                    yield _unnested(batch, set(self._nests.values()).intersection(stored))
                # Arrow stops without a word where a damaged column ends.
                if found != expected:
                    raise _damaged(f"a row group of {expected:,} rows gives {found:,}")

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with self._opener() as stream:
                # By default a whole row group is read at once, and that can be the whole file.
                yield pq.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
        except _UNREADABLE as error:
            raise _damaged(error) from None


class FrameSource:
    """A pandas, Polars or Arrow table in memory."""

    def __init__(self, frame: object) -> None:
        try:
            table = frame if isinstance(frame, pa.Table) else pa.table(frame)
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            cause = "; ".join(map(str, error.args)).partition("\n")[0]
            raise InputError(
                f"a {type(frame).__name__} cannot be read as a table: {cause:.300}"
            ) from None
        for place, field in enumerate(table.schema):
            # Arrow computes little on views, which is how Polars holds text.
            if is_text(field.type):
                table = table.set_column(place, field.name, _plain_text(table[place]))
        nests = [field.name for field in table.schema if _holds_features(field)]
        self._table = _unnested(table, nests)
        self.schema, self.rows = self._table.schema, len(table)

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        yield from self._table.select(columns).to_batches(rows)


def _plain_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.dictionary(pa.int64(), pa.large_string()))
    return column.cast(pa.large_string())


def _holds_features(field: pa.Field) -> bool:
    """The fields of a struct called features are columns, as they are in JSON Lines."""
    is_struct = pa.types.is_struct(field.type) and not is_vector(field.type)
    return is_struct and loose_name(field.name) == "features"


def _unnested(batch: pa.RecordBatch | pa.Table, nests: Iterable[str]) -> Any:
    for name in nests:
        nest, rest = batch[name], batch.drop_columns(name)
        names = [*rest.schema.names, *nest.type.names]
        batch = batch.from_arrays([*rest.columns, *nest.flatten()], names)
    return batch


def _damaged(error: Exception | str) -> InputError:
    cause = str(error).partition("\n")[0]
    return InputError(f"it is a damaged or cut-off Parquet file: {cause}")


class TextSource:
    """The cells of a text file, parsed once. A batch may lack columns that others have."""

    def __init__(self, batches: Iterable[pa.RecordBatch], spool: Spool) -> None:
        self.rows, first = 0, len(spool)
        names: dict[str, None] = {}
        for batch in batches:
            names |= dict.fromkeys(batch.schema.names)
            self.rows += len(batch)
            spool.append(batch)
        self._spool, self._indices = spool, range(first, len(spool))
        self.schema = pa.schema([(name, pa.string()) for name in names])

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        for index in self._indices:
            batch = self._spool.read(index, columns)
            for name in set(columns).difference(batch.schema.names):
                batch = batch.append_column(name, pa.nulls(len(batch), pa.string()))
            for start in range(0, len(batch), rows):
                yield batch.slice(start, rows)

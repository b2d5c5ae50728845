"""Columns of numbers that nothing here uses, but that a running job's costs may read."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from producers.messages.formats import EVENT_FIELDS, MAX_NAME_LENGTH
from producers.tables.amounts import AmountReader, is_number
from producers.tables.cells import BadCell, is_text, null_where
from producers.tables.columns import loose_name
from producers.tables.scan import pages
from producers.tables.sources import Source

log = logging.getLogger(__name__)


@dataclass
class SpareColumn:
    """Nobody asked for it, so no cell of it is an error."""

    name: str
    amounts: AmountReader
    warned: bool = False

    def read(self, values: pa.Array) -> pa.Array:
        """NaN where a cell is no number."""
        return self.attempt(values).fill_null(float("nan"))

    def attempt(self, values: pa.Array) -> pa.Array:
        try:
            return self.amounts.attempt(values)
        except BadCell as error:
            if not self.warned:
                log.warning("column %s: %s. Such cells are left out", self.name, error.problem)
                self.warned = True
            text = values.cast(pa.string())
            return self.amounts.attempt(null_where(pc.match_substring(text, ","), text))


def spare_numbers(
    source: Source, names: Iterable[str], reader_of: Callable[[str], AmountReader]
) -> Iterator[SpareColumn]:
    """Those of `names` that hold numbers, and that an event can have as fields."""
    for name in names:
        repeated = len(source.schema.get_all_field_indices(name)) > 1
        if repeated or loose_name(name) in EVENT_FIELDS or len(name) > MAX_NAME_LENGTH:
            continue
        kind, column = source.schema.field(name).type, SpareColumn(name, reader_of(name))
        if _holds_numbers(source, column) if is_text(kind) else is_number(kind):
            yield column


def _holds_numbers(source: Source, column: SpareColumn) -> bool:
    """By the first page that has any content, where a repeated "unknown" counts once."""
    for page in pages(source, [column.name]):
        read = column.attempt(page.batch.column(column.name).cast(pa.string()).unique())
        numbers, words = pc.invert(pc.is_nan(read)).true_count, read.null_count
        if numbers or words > 1:
            return bool(numbers >= words)
    return False

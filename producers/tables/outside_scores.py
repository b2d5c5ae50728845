"""A column of scores beside the features that the models read."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from producers.errors import InputError
from producers.tables.cells import BadCell, is_text
from producers.tables.numbers import NumberParser, holds_lists, list_items, list_lengths
from producers.tables.scan import Page, pages
from producers.tables.sources import Source


class OutsideScores:
    """The models need no such column, so one that cannot be read is left out, with a width of 0."""

    def __init__(self, source: Source, column: str | None, decimal: str | None) -> None:
        self.columns = [column] if column else []
        self.width = 0
        self.problem: str | None = None
        self._source, self._parser = source, NumberParser(decimal, self._text_cells)
        if not column:
            return
        try:
            if not sum(page.read(column, self._survey) for page in pages(source, self.columns)):
                raise InputError("it is empty")
        except InputError as error:
            self.columns, self.width = [], 0
            self.problem = (
                f"column {column} is ignored ({error}); "
                'if it means something else, set table.scores = ""'
            )

    def read(self, page: Page) -> NDArray[np.float64]:
        """[row, score], with NaN where there is none."""
        return page.read(self.columns[0], self._matrix)

    def _survey(self, values: pa.Array) -> int:
        """How many scores there are. The first cell that has any sets the width."""
        if not self.width:
            listed = holds_lists(values)
            lengths = np.asarray(list_lengths(values) if listed else values.is_valid(), int)
            self.width = int(next(iter(lengths[lengths > 0]), 0))
        return int((~np.isnan(self._matrix(values))).sum())

    def _matrix(self, values: pa.Array) -> NDArray[np.float64]:
        matrix = np.full((len(values), self.width), np.nan)
        listed = holds_lists(values)
        filled = pc.greater(list_lengths(values), 0) if listed else values.is_valid()
        rows, cells = np.flatnonzero(filled), values.filter(filled)
        if not len(rows):
            return matrix
        if not listed and self.width > 1:
            raise BadCell(int(rows[0]), f"it is no list of {self.width:,} numbers")
        try:
            numbers = list_items(cells, self.width) if listed else self._parser.read(cells)
        except BadCell as error:
            raise BadCell(int(rows[error.index]), error.problem) from None
        matrix[rows] = numbers.to_numpy(zero_copy_only=False).reshape(len(rows), self.width)
        return matrix

    def _text_cells(self) -> Iterator[list[pa.Array]]:
        for page in pages(self._source, self.columns):
            if is_text((cells := page.batch.column(self.columns[0])).type):
                yield [cells]

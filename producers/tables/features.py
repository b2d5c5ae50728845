"""A table's features or scores as a matrix of numbers."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from producers.errors import InputError
from producers.tables.cells import (
    BadCell,
    as_text,
    commonest_spellings,
    count_values,
    folded,
    is_text,
    map_distinct,
)
from producers.tables.chunks import FeatureSpec
from producers.tables.columns import Columns
from producers.tables.numbers import (
    NumberParser,
    count_dotted,
    fits_float32,
    holds_lists,
    is_dotted,
    list_items,
    list_lengths,
)
from producers.tables.scan import Page, pages
from producers.tables.sources import Source

MAX_CATEGORIES = 100_000
_TRANSPOSED_ROWS = 128
log = logging.getLogger(__name__)


class MatrixReader:
    """Converts the feature or score columns of each page to a matrix."""

    def __init__(
        self,
        source: Source,
        columns: Columns,
        decimal: str | None,
        wanted: FeatureSpec | None,
        score_range: tuple[float, float] | None = None,
    ) -> None:
        self._score_range = score_range
        self.holds_scores = not columns.features
        self.columns = columns.features or (columns.roles["scores"],)
        self._source = source
        self._parser = NumberParser(decimal, self._text_cells)
        self._text_columns = [
            name
            for place, name in enumerate(self.columns)
            if is_text(source.schema.field(name).type)
            and name not in columns.categories
            and not (wanted and place in wanted.categories)
        ]
        first = next(pages(source, self.columns[:1], 16))
        self._packed = len(self.columns) == 1 and first.read(self.columns[0], holds_lists)
        self.width = len(self.columns)
        self.names: tuple[str, ...] | None = None
        self.categories: dict[int, tuple[str, ...]] = {}
        if self._packed:
            self.width = first.read(self.columns[0], _first_length)
        elif wanted:
            self.names, self.categories = wanted.names or self.columns, wanted.categories
        elif not self.holds_scores:
            self.names, self.categories = self.columns, self._find_categories(columns.categories)
        if wanted and self.width != wanted.width:
            hint = "" if self._packed else "; choose them with table.features or table.ignore"
            raise InputError(
                f"it has {self.width:,} features, but the models need {wanted.width:,}{hint}"
            )
        self._converters: list[Callable[[pa.Array], pa.Array]]
        self._converters = [self._for_models if wanted else self._parser.read] * len(self.columns)
        for place, values in self.categories.items() if not self._packed else ():
            self._converters[place] = _Codes(
                values, wanted.stand_ins.get(place) if wanted else None
            ).read
        # By the schema and not the values, so that every page has the same.
        narrow = not self.holds_scores and all(
            (place in self.categories and not self._packed)
            or fits_float32(source.schema.field(name).type)
            for place, name in enumerate(self.columns)
        )
        self.dtype = np.dtype(np.float32 if narrow else np.float64)
        schema = pa.schema(map(source.schema.field, self.columns))
        self._alike = schema if not self.categories and _are_alike(schema.types) else None

    def read(self, page: Page) -> NDArray[Any]:
        """A row per event."""
        if self._packed:
            items = page.read(self.columns[0], partial(list_items, width=self.width))
            matrix = np.asarray(_plain(items), self.dtype).reshape(len(page), self.width)
        else:
            matrix = self._from_columns(page)
        if self.holds_scores:
            page.read(self.columns[0], lambda _: _check_scores(matrix, self._score_range))
        return matrix

    def _from_columns(self, page: Page) -> NDArray[Any]:
        by_column = self._stacked(page)
        matrix = np.empty((len(page), self.width), self.dtype)
        # In strips that stay in the processor's cache.
        for start in range(0, len(page), _TRANSPOSED_ROWS):
            strip = slice(start, start + _TRANSPOSED_ROWS)
            matrix[strip] = by_column[:, strip].copy().T
        return matrix

    def _stacked(self, page: Page) -> NDArray[Any]:
        """[column, row]. Numbers of one type take one call, however many columns they fill."""
        if self._alike:
            # By name, each column would be searched for.
            own = page.batch.select(list(map(page.batch.schema.get_field_index, self.columns)))
            if own.schema == self._alike:
                # It refuses gaps. Asking for NaN would widen integers, even where there are none.
                with suppress(pa.ArrowTypeError):
                    return np.asarray(own.to_tensor(row_major=False)).T
        arrays = map(page.read, self.columns, self._converters)
        return np.stack([_plain(array) for array in arrays])

    def _for_models(self, values: pa.Array) -> pa.Array:
        try:
            return self._parser.read(values)
        except BadCell as error:
            if error.problem.endswith("is not a number"):
                error.problem += (
                    "; if it was a pandas category in training, "
                    "name all such columns in the setting models.categories"
                )
            raise

    def _text_cells(self) -> Iterator[list[pa.Array]]:
        for page in pages(self._source, self._text_columns):
            yield [page.batch.column(name) for name in self._text_columns]

    def _find_categories(self, declared: frozenset[str]) -> dict[int, tuple[str, ...]]:
        schema = self._source.schema
        chosen = {n for n in self.columns if pa.types.is_dictionary(schema.field(n).type)}
        chosen |= declared.intersection(self.columns)
        counts = {name: _TypeCounts(self._parser) for name in self._text_columns}
        for page in pages(self._source, counts) if counts else ():
            for name, count in counts.items():
                page.read(name, partial(count.add, page=page))
        chosen |= {n for n, count in counts.items() if n not in chosen and count.is_words(n)}
        values: dict[str, Counter[str]] = {name: Counter() for name in chosen}
        for page in pages(self._source, values) if values else ():
            for name, seen in values.items():
                count_values(seen, page.read(name, as_text))
                if len(seen) > MAX_CATEGORIES:
                    raise InputError(
                        f"column {name} has over {MAX_CATEGORIES:,} different values, "
                        "too many for a category: leave it out with table.ignore"
                    )
        return {
            place: _distinct_categories(name, values[name])
            for place, name in enumerate(self.columns)
            if name in values
        }


def _distinct_categories(column: str, counts: Counter[str]) -> tuple[str, ...]:
    spellings = commonest_spellings(counts)
    if other := min(counts.keys() - spellings.values(), default=None):
        log.warning(
            "column %s: spellings such as %.40r and %.40r count as one category",
            column,
            other,
            spellings[folded(other)],
        )
    return tuple(sorted(spellings.values()))


@dataclass
class _TypeCounts:
    """Counts the numbers and the words in a text column, to tell whether it is categorical."""

    parser: NumberParser
    numbers: int = 0
    words: int = 0
    dotted: int = 0
    first_word: str = field(default="", init=False)

    def add(self, values: pa.Array, page: Page) -> None:
        read = self.parser.attempt(values)
        if read.null_count or self.parser.has_decimal_comma(values):
            self.dotted += count_dotted(values.cast(pa.string()))
        if read.null_count:
            # $5 and 5% are numbers in a form that we do not read, not categories.
            formatted = pc.match_substring_regex(values.cast(pa.string()), _FORMATTED_NUMBER)
            odd = pc.and_(read.is_null(), formatted).true_count
            self.numbers, self.words = self.numbers + odd, self.words + read.null_count - odd
            if not self.first_word:
                index = pc.index(read.is_null(), True).as_py()
                self.first_word = f"{page.row(index)} has {values[index].as_py()!r:.60}"
        self.numbers += pc.invert(pc.is_nan(read)).true_count

    def is_words(self, name: str) -> bool:
        if is_dotted(self.dotted, self.numbers + self.words):
            return True
        if self.first_word and self.numbers > self.words:
            raise InputError(
                f"column {name} holds numbers, but {self.first_word}: correct it, "
                "or list the column in table.categories or table.ignore"
            )
        return self.words > 0


_FORMATTED_NUMBER = r"^[-+(\s\p{Sc}\p{Zs}]*\d[\d.,'\p{Zs}]*[-)%\s\p{Sc}]*$"


class _Codes:
    def __init__(self, values: tuple[str, ...], stand_in: Callable[[str], str] | None) -> None:
        self._stand_in = stand_in
        self._exact = {value: code for code, value in enumerate(values)}
        self._folded = {folded(value): code for value, code in self._exact.items()}

    def read(self, values: pa.Array) -> pa.Array:
        return map_distinct(as_text(values), self._code, pa.float32())

    def _code(self, value: str) -> int | None:
        code = self._exact.get(value, self._folded.get(folded(value)))
        return self._exact.get(self._stand_in(value)) if code is None and self._stand_in else code


def _are_alike(kinds: list[pa.DataType]) -> bool:
    """Whether all are the same type of number, and one that a tensor can hold."""
    first, *others = set(kinds)
    return not others and (pa.types.is_integer(first) or first in (pa.float32(), pa.float64()))


def _plain(numbers: pa.Array) -> NDArray[Any]:
    """With NaN for null."""
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def _first_length(values: pa.Array) -> int:
    if not (length := int(list_lengths(values)[0].as_py())):
        raise BadCell(0, "it is empty")
    return length


def _check_scores(scores: NDArray[Any], ends: tuple[float, float] | None) -> None:
    low, high = sorted(ends or (0, 1))
    rows, places = np.nonzero(~((scores >= low) & (scores <= high)))
    if len(rows):
        score = scores[rows[0], places[0]]
        problem = "is not a probability from 0 to 1"
        if ends:
            problem = f"is outside --score-range {ends[0]:g}..{ends[1]:g}"
        elif np.isfinite(score):
            problem += "; for another scale, name it as in --score-range 0..999"
        raise BadCell(int(rows[0]), f"the score {score:g} {problem}")

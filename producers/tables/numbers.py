"""Numbers from cells of any type, among them text with either decimal mark."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from producers.tables.cells import BLANKS, BadCell, is_list, is_text, null_where, refuse
from producers.tables.vectors import is_vector, vector_items, vector_sizes

_SPACERS = " \u00a0\u202f'’"
# Indian groups of two, as in 12,34,567, go only with a decimal point.
_NUMBER = {
    mark: rf"^[-+]?(\d+|[1-9]\d{{0,2}}([{other}{_SPACERS}]\d{{{least},3}})*"
    rf"[{other}{_SPACERS}]\d{{3}})?([{mark}]\d*)?(e[-+]?\d+)?$"
    for mark, other, least in (".,2", ",.3")
}
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_ADDRESS = rf"^{_OCTET}(\.{_OCTET}){{3}}$"
_DOTTED = r"^\d+(\.\d+){2,}$"
_WORDS = dict.fromkeys((*BLANKS, "none", "-", "?"), "nan")
_WORDS |= {"true": "1", "false": "0", "inf": "inf", "infinity": "inf", "+inf": "inf"}
_WORDS |= {"-inf": "-inf", "-infinity": "-inf"}
_SPELLED, _MEANT = pa.array(_WORDS.keys()), pa.array(_WORDS.values())
_ANY_MARK = re.compile(rb"[.,]")


class NumberParser:
    """Parses a column of numbers, inferring the decimal mark where the settings give none."""

    def __init__(self, decimal: str | None, cells: Callable[[], Iterable[list[pa.Array]]]) -> None:
        """`cells` scans the table's text columns, and is called only to infer the decimal mark."""
        self._decimal = decimal
        self._cells = cells

    def read(self, values: pa.Array, bare: pa.Array | None = None) -> pa.Array:
        """An array of some numeric type, with null or NaN where a value is missing.

        `bare` is the text to parse, if that is less than the cells, which errors quote whole.
        """
        if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
            return values
        if not is_text(values.type):
            return values.cast(pa.float64(), safe=False)
        text = values if bare is None else bare
        numbers = self.attempt(text)
        problem = "is not a number" + (
            " with a decimal comma" if self.has_decimal_comma(text) else ""
        )
        refuse(numbers.is_null(), values, problem)
        return numbers

    def attempt(self, values: pa.Array) -> pa.Array:
        """From text: NaN where a value is missing, and null where it is not a number."""
        text = values.cast(pa.string())
        comma = self.has_decimal_comma(text)
        if not comma:
            with suppress(pa.ArrowInvalid):
                return text.cast(pa.float64()).fill_null(float("nan"))
        text = _tidied(text)
        fits = _fits(text, "," if comma else ".")
        if comma is None:
            unsure = pc.and_(fits, pc.match_substring(text, ","))
            refuse(unsure, values, 'is ambiguous: set table.decimal to "." or ","')
        digits = pc.replace_substring_regex(text, f"[{'.' if comma else ','}{_SPACERS}]", "")
        digits = null_where(pc.invert(fits), pc.replace_substring(digits, ",", "."))
        return pc.coalesce(digits, _MEANT.take(pc.index_in(text, _SPELLED))).cast(pa.float64())

    def has_decimal_comma(self, values: pa.Array) -> bool | None:
        """None if nothing in the table tells."""
        if not _has_mark(values):
            return False
        return None if self._mark is None else self._mark == ","

    @cached_property
    def _mark(self) -> str | None:
        if self._decimal:
            return self._decimal
        for columns in self._cells():
            marked = (
                _tidied(cells.cast(pa.string()).unique()) for cells in columns if _has_mark(cells)
            )
            numeric = [text for text in marked if not is_dotted(count_dotted(text), len(text))]
            text = pa.chunked_array(numeric, pa.string()).unique()
            # Numbers that fit both marks, such as 1,234, cancel out.
            if lead := _fits(text, ".").true_count - _fits(text, ",").true_count:
                return "." if lead > 0 else ","
        return None


def count_dotted(text: pa.Array) -> int:
    """Addresses and versions, such as 198.51.100.100 and 14.4.1, but not 1.234.567."""
    text = text.filter(pc.match_substring_regex(text, _DOTTED))
    if not len(text):
        return 0
    odd = pc.invert(_fits(text, ","))
    return int(pc.or_(odd, pc.match_substring_regex(text, _ADDRESS)).true_count)


def is_dotted(dotted: int, cells: int) -> bool:
    """Whether a column is of those. Many versions look like numbers, and a few are typos."""
    return dotted > 0 and 10 * dotted >= cells


def _has_mark(values: pa.Array) -> bool:
    content = values.cast(pa.string()).buffers()[2]
    return content is not None and bool(_ANY_MARK.search(content))


def _tidied(text: pa.Array) -> pa.Array:
    plain = pc.replace_substring(pc.utf8_trim_whitespace(text.fill_null("")), "−", "-")
    return pc.utf8_lower(plain)


def _fits(text: pa.Array, mark: str) -> pa.Array:
    has_digits = pc.match_substring_regex(text, r"^[^e]*\d")
    return pc.and_(pc.match_substring_regex(text, _NUMBER[mark]), has_digits)


def fits_float32(kind: pa.DataType) -> bool:
    """Whether float32 holds every value of this type, or of its lists, exactly."""
    if is_list(kind) or pa.types.is_dictionary(kind):
        return fits_float32(kind.value_type)
    if pa.types.is_integer(kind):
        return bool(kind.bit_width <= 16)
    return kind in (pa.float32(), pa.float16(), pa.bool_(), pa.null())


def holds_lists(values: pa.Array) -> bool:
    if is_text(values.type):
        return bool(pc.starts_with(values.cast(pa.string()), "[").true_count)
    return is_list(values.type) or is_vector(values.type)


def list_lengths(values: pa.Array) -> pa.Array:
    """How many numbers each cell's list holds, lists within it included."""
    return vector_sizes(values) if is_vector(values.type) else _flattened(values)[0]


def _flattened(values: pa.Array) -> tuple[pa.Array, pa.Array]:
    if is_text(values.type):
        inner = pc.utf8_trim(values.cast(pa.string()), "[] \t\r\n")
        separator = r"[\s\[\]]*,[\s\[\]]*|[\s\[\]]+"
        values = pc.split_pattern_regex(null_where(pc.equal(inner, ""), inner), separator)
    lengths, items = pc.list_value_length(values).fill_null(0), values.flatten()
    if is_list(items.type):
        inner_lengths, items = _flattened(items)
        totals = np.bincount(pc.list_parent_indices(values), inner_lengths, len(values))
        lengths = pa.array(totals.astype(np.int64))
    return lengths, items


def list_items(values: pa.Array, width: int) -> pa.Array:
    """The numbers of all cells, each of which must hold a list of `width`."""
    lengths, items = (vector_sizes(values), None) if is_vector(values.type) else _flattened(values)
    if (index := pc.index(pc.not_equal(lengths, width), True).as_py()) >= 0:
        raise BadCell(index, f"it holds {lengths[index].as_py():,} numbers, not {width:,}")
    if items is None:
        return vector_items(values, width)
    try:
        return NumberParser(".", tuple).read(items)
    except BadCell as error:
        raise BadCell(error.index // width, error.problem) from None

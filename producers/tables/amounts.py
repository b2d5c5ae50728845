"""Sums of money from a table's cells: the fields of cost formulas, and real losses."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from producers.tables.cells import is_text, null_where, refuse
from producers.tables.numbers import NumberParser
from producers.tables.scan import pages
from producers.tables.sources import Source

_SPACE = r"[\s\p{Zs}]"
# A code needs a space beside it, or every id such as ABC123 would be a sum.
_BEFORE = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|[A-Z]{{3}}{_SPACE})"
_AFTER = rf"(?:\p{{Sc}}|{_SPACE}(?:[A-Z]{{3}}|kr\.?|zł|Kč|Ft))"
_REWRITES = (
    # Accounting formats show zero as a dash, and a negative sum in brackets or as 5-.
    (rf"^{_BEFORE}{_SPACE}*-$|^-{_SPACE}*{_AFTER}$", "0"),
    (rf"^([-+−(]?){_BEFORE}{_SPACE}*([-−(]?[\d.,])", r"\1\2"),
    (rf"(\d[-)]?){_SPACE}*{_AFTER}(\)?)$", r"\1\2"),
    (r"^\((\d.*)\)$", r"-\1"),
    (r"^(\d.*\d|\d)-$", r"-\1"),
)


class AmountReader:
    """Reads one column as float64, with NaN where a cell is empty."""

    def __init__(
        self, source: Source, column: str, others: Sequence[str], decimal: str | None
    ) -> None:
        """The `others` settle the decimal mark if the column itself does not."""
        self._source, self._column, self._others = source, column, others
        self._parser = NumberParser(decimal, self._text_cells)
        self.currencies: set[str] = set()
        """The signs and codes that `read` has met."""

    def read(self, values: pa.Array) -> pa.Array:
        if not (is_text(values.type) or is_number(values.type) or values.type == pa.null()):
            raise pa.ArrowTypeError
        bare = _without_currency(values)
        if is_text(values.type) and not bare.equals(text := values.cast(pa.string())):
            signs = pc.extract_regex(text, f"(?P<sign>{_BEFORE}|{_AFTER})").drop_null().field(0)
            self.currencies.update(sign.strip() for sign in signs.unique().to_pylist())
        numbers = self._parser.read(values, bare)
        return numbers.cast(pa.float64(), safe=False).fill_null(float("nan"))

    def attempt(self, values: pa.Array) -> pa.Array:
        """Null where a cell is no number."""
        if is_text(values.type):
            return self._parser.attempt(_without_currency(values))
        return self.read(values)

    def losses(self, values: pa.Array) -> pa.Array:
        """Null where no loss is known. Exports write 0 for that.

        A negative one stays, since the engine ignores and counts it as it does a message's.
        """
        numbers = self.read(values)
        refuse(pc.is_inf(numbers), values, "is not a loss, which is finite")
        return null_where(pc.invert(pc.greater(pc.abs(numbers), 0)), numbers)

    def _text_cells(self) -> Iterator[list[pa.Array]]:
        text = {field.name for field in self._source.schema if is_text(field.type)}
        for names in ([self._column], self._others):
            if names := [name for name in names if name in text]:
                for page in pages(self._source, names):
                    yield [_without_currency(cells) for cells in page.batch.select(names).columns]


def is_number(kind: pa.DataType) -> bool:
    """Arrow would also cast a time to a number."""
    if pa.types.is_dictionary(kind):
        return is_number(kind.value_type)
    types = pa.types
    tests = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    return any(test(kind) for test in tests)


def _without_currency(values: pa.Array) -> pa.Array:
    if not is_text(values.type):
        return values
    text = values.cast(pa.string())
    with suppress(pa.ArrowInvalid):
        text.cast(pa.float64())
        return text
    text = pc.utf8_trim_whitespace(text)
    for pattern, replacement in _REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text

"""What the values in a column of labels mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import pyarrow as pa

from producers.tables.cells import BLANKS, as_text, canonical, folded, map_distinct
from producers.tables.settings import TableSettings


@dataclass(frozen=True)
class Labelling:
    """What a table's labels depend on besides `[table]`."""

    classes: Sequence[str] = ()
    """As the settings or the models name them."""
    precedence: Sequence[str] = ()
    """The labels' sources, the most trusted first."""
    unnamed_source: str = ""
    """The one that a label without a source counts as."""
    table: object = None
    """A path or a data frame of labels, in place of `table.label_file`."""


class LabelParser:
    """Applies `table.label_values`. -1 is no label, unless that or the classes name it."""

    def __init__(self, settings: TableSettings, classes: Sequence[str] = ()) -> None:
        given = settings.label_values
        self._meanings = {folded(text): canonical(str(label)) for text, label in given.items()}
        self._patterns = [text for text in self._meanings if "*" in text]
        self._minus_one = "-1" if "-1" in classes else None
        self.dropped_minus_one = False

    def read(self, values: pa.Array) -> pa.Array:
        return map_distinct(as_text(values), self._label)

    def _label(self, text: str) -> str | None:
        label, spelling = canonical(text), folded(text)
        if spelling in self._meanings:
            return self._meanings[spelling] or None
        if spelling in BLANKS:
            return None
        if label == "-1":
            self.dropped_minus_one |= not self._minus_one
            return self._minus_one
        fits = (pattern for pattern in self._patterns if fnmatchcase(spelling, pattern))
        return self._meanings.get(next(fits, ""), label) or None

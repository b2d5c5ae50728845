"""Which features a row has, and rows of one set of features as rows of another."""

from collections.abc import Sequence

import msgspec
import numpy as np

from learners.arrays import Reals
from learners.categories import Recoding


class FeatureSet(msgspec.Struct, frozen=True):
    """The columns of a row."""

    width: int
    names: tuple[str, ...] | None = None
    categories: dict[int, tuple[str, ...]] = {}
    """For each column that holds codes, its values in code order."""

    def fits(self, other: "FeatureSet") -> bool:
        """Whether their columns can be matched: by name, or else by position."""
        if self.names and other.names:
            return max(_columns_of(other.names, self.names)) >= 0
        return self.width == other.width


def union(sets: Sequence[FeatureSet]) -> FeatureSet:
    """It begins with the first one's columns and codes. If that has no names, it borrows some."""
    if not (first := sets[0]).names:
        named = (one for one in sets if one.names and one.fits(first))
        lender = next(named, first)
        return FeatureSet(first.width, lender.names, lender.categories | first.categories)
    values: dict[str, tuple[str, ...]] = {}
    for one in sets:
        names = [*values]
        for column, at in enumerate(_columns_of(one.names or (), names)):
            name = (one.names or ())[column] if at < 0 else names[at]
            own = one.categories.get(column, ())
            if known := values.setdefault(name, own):
                values[name] = tuple(dict.fromkeys(known + own))
    categories = {column: own for column, own in enumerate(values.values()) if own}
    return FeatureSet(len(values), tuple(values), categories)


class Conversion:
    """A feature that the source lacks is missing, and so is a category that the target lacks."""

    def __init__(self, source: FeatureSet, target: FeatureSet) -> None:
        columns = np.arange(target.width) if source.fits(target) else np.full(target.width, -1)
        if by_name := source.names and target.names:
            columns = np.array(_columns_of(by_name, source.names or ()))
        self._codes: dict[int, Recoding] = {}
        for column, origin in enumerate(columns.tolist()):
            wanted, given = target.categories.get(column, ()), source.categories.get(origin, ())
            if wanted and given and wanted != given:
                code = {value: number for number, value in enumerate(wanted)}
                self._codes[column] = Recoding(given, code)
            elif by_name and bool(wanted) != bool(given):
                columns[column] = -1
        self.columns, self._lacking = columns, np.flatnonzero(columns < 0)
        """By column of the target, that of the source or -1."""
        self._is_same = not self._codes and np.array_equal(columns, np.arange(source.width))

    def __call__(self, rows: Reals) -> Reals:
        if self._is_same:
            return rows
        converted = rows.take(self.columns, axis=1)
        converted[:, self._lacking] = np.nan
        for column, recode in self._codes.items():
            converted[:, column] = recode(converted[:, column])
        return converted


def _columns_of(names: Sequence[str], among: Sequence[str]) -> list[int]:
    """Or -1. LightGBM writes a space as an underscore, and other libraries keep it."""
    exact = {name: column for column, name in enumerate(among)}
    loose = {name.replace(" ", "_"): column for name, column in exact.items()}
    return [exact.get(name, loose.get(name.replace(" ", "_"), -1)) for name in names]

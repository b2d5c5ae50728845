"""What was said with each decision, on disk until its label comes."""

from typing import Any

import msgspec
import numpy as np

from flows.engine.identity import Names, key_and_id
from flows.state.log import Log
from flows.state.records import Count, Fields, record_type
from learners.arrays import Array, Ints

Table = dict[str, Array]
"""Columns by name."""


class Era(msgspec.Struct):
    """A run of records with one layout, decided by one lineage."""

    start: Count
    lineage: str
    fields: Fields

    def orphaned(self) -> "Era":
        """Under a name that no lineage has."""
        return Era(self.start, "-" + self.lineage.lstrip("-"), self.fields)


class Archive:
    """The decisions' records in one log, and their keys and ids in another."""

    def __init__(self, records: Log, names: Log, eras: list[Era], lineage: str, fields: Fields):
        self._records, self._names = records, names
        self.eras = list(eras)
        if not eras or (eras[-1].lineage, eras[-1].fields) != (lineage, fields):
            self.eras.append(Era(records.end, lineage, fields))
        self._index_eras()

    @property
    def next_record(self) -> tuple[int, int]:
        """Its position and its size."""
        return self._records.end, self._types[-1].itemsize

    def append(self, table: Table, names: Names, rows: Ints) -> None:
        """Keep these rows of a table whose first rows have these names."""
        count = len(names.lengths)
        records = np.empty(count, self._types[-1])
        table["name_length"][:count] = names.lengths
        table["name_position"][:count] = names.lengths.cumsum() - names.lengths + self._names.end
        for name, column in table.items():
            records[name] = column[:count]
        self._names.append(names.text)
        self._records.append(records if len(rows) == count else records[rows])

    def era_numbers(self, positions: Ints) -> Ints:
        return self._starts.searchsorted(positions, "right") - 1

    def are_records(self, positions: Ints) -> bool:
        """Whether a live record starts at each of these ascending positions."""
        if positions[0] < self._records.start or positions[-1] >= self._records.end:
            return False
        eras, sizes = self.era_numbers(positions), np.array([one.itemsize for one in self._types])
        return not ((positions - self._starts[eras]) % sizes[eras]).any()

    def recall_into(self, table: Table, first_row: int, positions: Ints) -> None:
        """Read the records at these ascending positions into the table's last rows.

        A column that a record lacks, or has in another shape, stays zero. An empty table takes
        the records' columns.
        """
        adopting = not table
        ends = [*positions.searchsorted(self._starts[1:]).tolist(), len(positions)]
        for kind, start, end in zip(self._types, [0, *ends], ends, strict=False):
            if start == end:
                continue
            records = self._records.gather(positions[start:end], kind)
            for name in kind.names or ():
                if adopting and name not in table:
                    table[name] = np.zeros((len(positions), *kind[name].shape), kind[name].base)
                if name in table and table[name].shape[1:] == kind[name].shape:
                    table[name][first_row + start : first_row + end] = records[name]

    def identity(self, table: Table, row: int) -> tuple[str, str]:
        position, length = int(table["name_position"][row]), int(table["name_length"][row])
        try:
            return key_and_id(self._names.read(position, length))
        except ValueError:
            raise self._names.damage(position, "a key and id cannot be read") from None

    def release_before(self, position: int | None) -> None:
        """Give up the records before this one, or all."""
        if position is None:
            self._records.start, self._names.start = self._records.end, self._names.end
        else:
            record = {"name_position": np.zeros(1, np.int64)}
            self.recall_into(record, 0, np.array([position]))
            name = int(record["name_position"][0])
            if not self._names.start <= name < self._names.end:
                raise self._records.damage(position, "a record's name_position is out of range")
            self._records.start, self._names.start = position, name
        while len(self.eras) > 1 and self.eras[1].start <= self._records.start:
            del self.eras[0]
        self._index_eras()

    def _index_eras(self) -> None:
        self._starts = np.array([era.start for era in self.eras])
        self._types: list[np.dtype[Any]] = [record_type(era.fields) for era in self.eras]

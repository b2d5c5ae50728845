"""Each decision with its scores and context, kept in the store until its label comes."""

from collections.abc import Callable, Collection, Iterator
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from learners.arrays import Array, Ints
from learners.engine.hashing import Names, parts_of
from learners.errors import DamageError
from learners.state.log import Log
from learners.state.records import Count, Fields, record_type

Table = dict[str, Array]
"""Columns by name."""
Published = list[tuple[int, Array]]
"""Runs of rows that were decided before a swap: the first, and the scores that they gave."""
OWN_COSTS = "costs", "has_costs"
"""The columns of a decision whose costs depend on its event. They price it under any settings."""
_IF_ABSENT: dict[str, Callable[[Array], Array]] = {
    "risk": lambda records: records["belief"][:, 1:].sum(axis=1),
    "proposed_baseline": lambda records: records["baseline"],
    "held_back": lambda records: np.zeros_like(records["action"]),
}
"""What stands in for the columns that the records of earlier versions lack."""
_BLOCK = 4096


class SchemaRange(msgspec.Struct, omit_defaults=True):
    """A run of records with one layout, decided by one policy version."""

    start: Count
    policy: str = msgspec.field(name="lineage")
    fields: Fields
    published: str = "scores"
    """The column with the scores that the decisions gave. After a swap it has another name."""

    def orphaned(self) -> "SchemaRange":
        """Under an id that no policy version has."""
        return replace(self, policy="-" + self.policy.lstrip("-"))

    def renamed(self, policy: str, rename: Callable[[str], str | None]) -> "SchemaRange":
        """A column that is left without a name is called by its place, so that runs can merge."""
        names = {old: rename(old) or f"-{at}" for at, (old, _, _) in enumerate(self.fields)}
        fields = [(names[old], kind, shape) for old, kind, shape in self.fields]
        return SchemaRange(self.start, policy, fields, names[self.published])


class DecisionLog:
    """The decisions' records in one log, and their keys and ids in another."""

    def __init__(self, records: Log, names: Log, schemas: list[SchemaRange]) -> None:
        self._records, self._names, self.schemas = records, names, list(schemas)
        self._index_schemas()

    def continue_with(self, policy: str, fields: Fields, resumed: Collection[str]) -> None:
        """Append in this layout. The records of a policy version that is not `resumed` are
        orphaned, or a new one with its id would take back what it never learned."""
        self.schemas = [one if one.policy in resumed else one.orphaned() for one in self.schemas]
        self.schemas.append(SchemaRange(self._records.end, policy, fields))
        runs = groupby(self.schemas, lambda one: (one.policy, one.fields, one.published))
        self.schemas = [next(run) for _, run in runs]
        self._index_schemas()

    def hand_over(self, old: str, new: str, rename: Callable[[str], str | None]) -> None:
        """One policy version's records become its successor's. Then call `continue_with`."""
        self.schemas = [
            one.renamed(new, rename)
            if one.policy == old
            else one.orphaned()
            if one.policy == new
            else one
            for one in self.schemas
        ]

    @property
    def next_record(self) -> tuple[int, int]:
        """Its position and its size."""
        return self._records.end, self._types[-1].itemsize

    @property
    def record_type(self) -> np.dtype[Any]:
        """That of the next."""
        return self._types[-1]

    def append_name(self, name: bytes) -> int:
        return self._names.append(name)

    def append_record(self, record: bytes) -> None:
        self._records.append(record)

    def current_record(self, position: int) -> bytes | None:
        """Unless it has another layout or policy version than the next."""
        if position < self.schemas[-1].start:
            return None
        return self._records.read(position, self._types[-1].itemsize)

    def identity(self, row: Table) -> tuple[str, str, bytes]:
        """`identities` for a table of one row."""
        position = row["name_position"].item()
        return self._parts_of([self._names.read(position, row["name_length"].item())], position)[0]

    def append(self, table: Table, names: Names, rows: Ints) -> None:
        """Keep these rows of a table whose first rows have these names."""
        count, lengths, text = len(names.lengths), names.lengths, names.text
        if len(rows) < count:
            kept = np.isin(np.arange(count), rows)
            text = np.frombuffer(text, np.uint8)[kept.repeat(lengths)].tobytes()
            lengths = lengths * kept
        records = np.empty(count, self._types[-1])
        table["name_length"][:count] = lengths
        table["name_position"][:count] = lengths.cumsum() - lengths + self._names.end
        for name in records.dtype.names or ():
            records[name] = table[name][:count]
        self._names.append(text)
        self._records.append(records if len(rows) == count else records[rows])

    def by_policy(self, positions: Ints) -> Iterator[tuple[str, Ints]]:
        """Which of these records each policy version made, starting with the one in force."""
        current = self.schemas[-1].policy
        if len(self.schemas) == 1:
            yield current, np.arange(len(positions))
            return
        owners = np.array([one.policy for one in self.schemas])[self._schema_numbers(positions)]
        for policy in dict.fromkeys([current, *owners.tolist()]):
            yield policy, np.flatnonzero(owners == policy)

    def are_records(self, positions: Ints) -> bool:
        """Whether a live record starts at each of these ascending positions."""
        if positions[0] < self._records.start or positions[-1] >= self._records.end:
            return False
        schemas, sizes = (
            self._schema_numbers(positions),
            np.array([one.itemsize for one in self._types]),
        )
        return not ((positions - self._starts[schemas]) % sizes[schemas]).any()

    def recall_into(self, table: Table, first_row: int, positions: Ints) -> Published:
        """Read the records at these ascending positions into the table's last rows.

        A column that a record lacks, or has in another shape, stays zero. An empty table takes
        the records' columns, and any table takes their OWN_COSTS.
        """
        adopting, published = not table, []
        ends = [*positions.searchsorted(self._starts[1:]).tolist(), len(positions)]
        for schema, kind, start, end in zip(
            self.schemas, self._types, [0, *ends], ends, strict=False
        ):
            if start == end:
                continue
            records = self._records.gather(positions[start:end], kind)
            columns = {name: records[name] for name in kind.names or ()}
            if schema.published != "scores":
                published.append((first_row + start, columns[schema.published]))
            columns |= {
                name: get(records) for name, get in _IF_ABSENT.items() if name not in columns
            }
            for name, column in columns.items():
                if name not in table and (adopting or name in OWN_COSTS):
                    shape = first_row + len(positions), *column.shape[1:]
                    table[name] = np.zeros(shape, column.dtype)
                if name in table and table[name].shape[1:] == column.shape[1:]:
                    table[name][first_row + start : first_row + end] = column
        return published

    def actions_at(self, positions: Ints) -> Ints:
        return self._columns_at(positions, "action")["action"]

    def identities_at(self, positions: Ints) -> list[tuple[str, str, bytes]]:
        table = self._columns_at(positions, "name_position", "name_length")
        return self.identities(table, np.arange(len(positions)))

    def identities(self, table: Table, rows: Ints) -> list[tuple[str, str, bytes]]:
        """Each row's key, id and attachment."""
        positions, lengths = table["name_position"][rows], table["name_length"][rows]
        stored = self._names.read_many(positions, lengths)
        return self._parts_of(stored, int(positions[0])) if stored else []

    def first_value(self, position: int, column: str) -> int | None:
        """In the first record from this position on that has this column, if any has."""
        ends = [*(one.start for one in self.schemas[1:]), self._records.end]
        for schema, kind, end in zip(self.schemas, self._types, ends, strict=True):
            if (start := max(schema.start, position)) < end and column in (kind.names or ()):
                return int(self._records.gather(np.array([start]), kind)[column][0])
        return None

    def release_before(self, position: int | None) -> None:
        """Give up the records before this one, or all."""
        if position is None:
            self._records.start, self._names.start = self._records.end, self._names.end
        else:
            name = self.first_value(position, "name_position")
            if name is None or not self._names.start <= name < self._names.end:
                raise self.out_of_range(position, "name_position")
            self._records.start, self._names.start = position, name
        while len(self.schemas) > 1 and self.schemas[1].start <= self._records.start:
            del self.schemas[0]
        self._index_schemas()

    def out_of_range(self, position: int, column: str) -> DamageError:
        return self._records.damage(position, f"a record's {column} is out of range")

    def _parts_of(self, names: list[bytes], position: int) -> list[tuple[str, str, bytes]]:
        try:
            return [*map(parts_of, names)]
        except ValueError:
            raise self._names.damage(position, "a key and id cannot be read") from None

    def _columns_at(self, positions: Ints, *names: str) -> Table:
        table: Table = {name: np.zeros(len(positions), np.int64) for name in names}
        for start in range(0, len(positions), _BLOCK):
            block = slice(start, start + _BLOCK)
            self.recall_into({name: table[name][block] for name in names}, 0, positions[block])
        return table

    def _schema_numbers(self, positions: Ints) -> Ints:
        return self._starts.searchsorted(positions, "right") - 1

    def _index_schemas(self) -> None:
        self._starts = np.array([schema.start for schema in self.schemas])
        self._types: list[np.dtype[Any]] = [record_type(schema.fields) for schema in self.schemas]

"""Several files as one table."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from producers.errors import InputError, blaming
from producers.tables.columns import loose_name, some_names
from producers.tables.files import Part
from producers.tables.scan import pages, placed
from producers.tables.sources import Source


class PartsSource:
    """The rows of each part in turn. A column that a part lacks is empty there."""

    def __init__(self, parts: Sequence[tuple[Part, Source]]) -> None:
        self._parts = [(part, source) for part, source in parts if source.rows]
        self.rows = sum(source.rows for _, source in parts)
        self._spellings: list[dict[str, str]] = []
        """For each part, its own name of each of the table's columns."""
        kinds: dict[str, dict[pa.DataType, None]] = {}
        loose: dict[str, str] = {}
        for part, source in self._parts:
            _check_alike(*self._parts[0], part, source)
            own = dict.fromkeys(part.partitions, pa.string())
            own |= {field.name: field.type for field in source.schema}
            names = {_known_as(name, own, loose): name for name in own}
            self._spellings.append(names)
            for name, spelling in names.items():
                kinds.setdefault(name, {})[own[spelling]] = None
                loose.setdefault(loose_name(name), name)
        metadata = parts[0][1].schema.metadata if parts else None
        self.schema = pa.schema([_common(name, [*each]) for name, each in kinds.items()], metadata)

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        for (part, source), spellings in zip(self._parts, self._spellings, strict=True):
            held, partitions = set(source.schema.names), part.partitions
            stored = {name: spellings[name] for name in columns if spellings.get(name) in held}
            constants = {name: partitions.get(spellings.get(name, "")) for name in columns}
            with blaming(part.name):
                for page in pages(source, stored.values() or source.schema.names[:1], rows):
                    cells = {
                        name: page.batch[stored[name]]
                        if name in stored
                        else pa.repeat(constants[name], len(page))
                        for name in columns
                    }
                    converted = {name: self._converted(name, cells[name]) for name in columns}
                    yield placed(pa.record_batch(converted), part.name, page.start)

    def _converted(self, name: str, cells: pa.Array) -> pa.Array:
        kind = self.schema.field(name).type
        if cells.type == pa.null():
            return pa.nulls(len(cells), kind)
        try:
            return cells.cast(kind, safe=not pa.types.is_floating(kind))
        except pa.ArrowException:
            raise InputError(
                f"column {name} holds {cells.type}, which does not fit the other parts: "
                "convert it, or leave it out with table.ignore"
            ) from None


def _known_as(name: str, own: dict[str, pa.DataType], loose: dict[str, str]) -> str:
    """`Amount` continues an earlier part's `amount`, unless this part has both."""
    earlier = loose.get(loose_name(name), name)
    return name if earlier in own else earlier


def _check_alike(first: Part, first_source: Source, part: Part, source: Source) -> None:
    ours, theirs = (set(map(loose_name, one.schema.names)) for one in (first_source, source))
    if 2 * len(ours & theirs) <= min(len(ours), len(theirs)):
        raise InputError(
            f"{first.name} and {part.name} are not parts of one table: the first has "
            f"{some_names(first_source.schema.names)}, and the second "
            f"{some_names(source.schema.names)}. Name one file, or a pattern such as 'part-*'"
        )


def _common(name: str, kinds: list[pa.DataType]) -> pa.Field:
    """Where no type holds all the others, text does."""
    schemas = [pa.schema([(name, kind)]) for kind in kinds]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0)
    except pa.ArrowException:
        return pa.field(name, pa.string())

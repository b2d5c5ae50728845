"""Columns from a second table, joined by id."""

import logging
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from producers.errors import InputError
from producers.messages.formats import DEFAULT_KEY
from producers.tables.cells import as_names
from producers.tables.columns import assign_roles, loose_name, some_names
from producers.tables.scan import pages
from producers.tables.settings import TableSettings
from producers.tables.sources import Source

log = logging.getLogger(__name__)


def join_names(source: Source, roles: dict[str, str], by_key: bool) -> pa.Array:
    """What each row is joined on: its id, and with `by_key` its key too."""
    names = []
    for page in pages(source, [roles["id"], *([roles["key"]] if by_key else [])]):
        own = page.read(roles["id"], as_names)
        if by_key:
            keys = page.read(roles["key"], lambda cells: as_names(cells, DEFAULT_KEY))
            own = pc.binary_join_element_wise(keys, own, "\0")
        names.append(own)
    return pa.chunked_array(names, pa.string()).cast(pa.large_string()).combine_chunks()


def check_matches(ours: pa.Array, theirs: pa.Array, name: object, what: str) -> None:
    """Says how many of `theirs` have no row in the table."""
    unknown = theirs.filter(pc.invert(pc.is_in(theirs, ours)))
    if not len(unknown):
        return
    example, own = (names[0].as_py().replace("\0", "/") for names in (unknown, ours))
    if len(unknown) == len(theirs):
        raise InputError(
            f"none of its ids is in the table: it has {example!r:.60}, and the table {own!r:.60}"
        )
    message = "%s: %s of its %s are left out, as the table lacks their ids, such as %.60r"
    log.warning(message, name, f"{len(unknown):,}", what, example)


class JoinedSource:
    """A table with the columns of another, which is held in memory. Every row stays."""

    def __init__(self, source: Source, other: Source, name: str, settings: TableSettings) -> None:
        if not other.rows:
            raise InputError("it has no rows")
        ours, theirs = (
            assign_roles(one.schema.names, settings, {"id"})[0] for one in (source, other)
        )
        by_key = "key" in ours and "key" in theirs
        names, other_names = join_names(source, ours, by_key), join_names(other, theirs, by_key)
        counts = other_names.value_counts()
        for repeated in counts.field(0).filter(pc.greater(counts.field(1), 1))[:1].to_pylist():
            raise InputError(f"it has several rows for the id {repeated!r:.60}; keep one")
        check_matches(names, other_names, name, "rows")
        held = set(map(loose_name, source.schema.names))
        added = [field for field in other.schema if loose_name(field.name) not in held]
        if not added:
            raise InputError("it has no column that the table lacks")
        columns = [field.name for field in added]
        if shared := set(other.schema.names) - {*columns, theirs["id"], theirs.get("key")}:
            log.warning("%s: left out, as the table has them: %s", name, some_names(sorted(shared)))
        self._source, self._matches = source, pc.index_in(names, other_names)
        self._added = pa.concat_batches(
            [one.batch.select(columns) for one in pages(other, columns)]
        )
        self.schema = pa.schema([*source.schema, *added], source.schema.metadata)
        self.rows = source.rows

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        joined = set(self._added.schema.names)
        own = [name for name in columns if name not in joined] or self.schema.names[:1]
        added = self._added.select([name for name in columns if name in joined])
        for page in pages(self._source, own, rows):
            batch, matches = page.batch, self._matches.slice(page.start, len(page))
            for name in added.schema.names:
                batch = batch.append_column(name, added[name].take(matches))
            yield batch

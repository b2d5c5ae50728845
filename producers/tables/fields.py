"""All of a table's row but its features: id, key, times, label and context."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from producers.messages.formats import DEFAULT_KEY, sharded_key
from producers.tables.cells import as_labels, as_names, as_text, refuse
from producers.tables.scan import Page, pages
from producers.tables.settings import TableSettings
from producers.tables.sources import Source
from producers.tables.timestamps import TimestampParser


class FieldReader:
    """Converts the columns that have a role, and fills in those that the table lacks."""

    def __init__(self, source: Source, roles: dict[str, str], settings: TableSettings) -> None:
        self._source, self._roles, self._shards = source, roles, settings.shards
        self._timestamps = TimestampParser(settings, self._time_cells)

    def identities(self, fields: pa.RecordBatch) -> tuple[list[str], list[str]]:
        """The ids, and the keys of their shards."""
        ids, keys = (list(fields[name].to_numpy(zero_copy_only=False)) for name in ("id", "key"))
        if self._shards > 1:
            keys = list(map(partial(sharded_key, shards=self._shards), keys, ids))
        return ids, keys

    def read(self, page: Page) -> dict[str, pa.Array]:
        rows = np.arange(page.start, page.start + len(page))
        readers: dict[str, Callable[[pa.Array], pa.Array]] = {
            "id": as_names,
            "key": partial(as_names, default=DEFAULT_KEY),
            "time": self._event_times,
            "label": as_labels,
            "label_time": self._timestamps.read,
            "context": as_text,
        }
        fields = {
            role: page.read(self._roles[role], reader)
            for role, reader in readers.items()
            if role in self._roles
        }
        times = fields.get("time", pa.array(rows * 1000))
        defaults = {
            "row": pa.array(rows),
            "id": pa.array(rows + 1).cast(pa.string()),
            "key": pa.repeat(DEFAULT_KEY, len(page)),
            "time": times,
            "label": pa.nulls(len(page), pa.string()),
            "label_time": times,
        }
        return defaults | fields

    def _event_times(self, values: pa.Array) -> pa.Array:
        times = self._timestamps.read(values)
        refuse(times.is_null(), values, "is not a time")
        return times

    def _time_cells(self) -> Iterator[pa.Array]:
        names = [self._roles[role] for role in ("time", "label_time") if role in self._roles]
        for page in pages(self._source, names):
            yield from map(page.batch.column, names)

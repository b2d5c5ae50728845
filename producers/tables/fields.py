"""All of a table's row but its features: id, key, times, label, context, baseline and sums."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from producers.errors import InputError
from producers.messages.formats import DEFAULT_KEY, sharded_key
from producers.tables.amounts import AmountReader
from producers.tables.cells import as_names, as_terms, as_text, count_values, refuse
from producers.tables.columns import OPTIONAL_ROLES, Columns, named_roles
from producers.tables.labels import LabelParser
from producers.tables.scan import Page, pages
from producers.tables.settings import TableSettings
from producers.tables.sources import Source
from producers.tables.timestamps import TimestampParser

MAX_BASELINE_VALUES = 1024


class FieldReader:
    """Converts the columns that have a role, and fills in those that the table lacks."""

    def __init__(
        self, source: Source, columns: Columns, settings: TableSettings, classes: Sequence[str] = ()
    ) -> None:
        self._source, self._columns, self._settings = source, columns, settings
        self._shards = settings.shards
        self.roles = dict(columns.roles)
        self.unreadable: dict[str, str] = {}
        """By optional role, why the column of its name is left unread."""
        self.baselines: Counter[str] = Counter()
        self._amount_readers: dict[str, AmountReader] = {}
        self.amounts = [(name, self.amount_reader(name).read) for name in columns.amounts]
        """The column and the converter of each amount."""
        self.timestamps = TimestampParser(settings, self._time_cells)
        self.labels = LabelParser(settings, classes)
        self._readers: dict[str, Callable[[pa.Array], pa.Array]] = {
            "id": as_names,
            "key": partial(as_names, default=DEFAULT_KEY),
            "time": self._event_times,
            "label": self.labels.read,
            "label_time": self.timestamps.read,
            "context": as_text,
            "baseline": as_terms,
            "label_source": as_terms,
        }
        if "loss" in self.roles:
            self._readers["loss"] = self.amount_reader(self.roles["loss"]).losses
        if "label_weight" in self.roles:
            self._readers["label_weight"] = self.amount_reader(self.roles["label_weight"]).read
        for role in filter(columns.roles.__contains__, OPTIONAL_ROLES):
            try:
                self._check(role)
            except InputError as error:
                if role in named_roles(settings):
                    raise
                self.unreadable[role] = (
                    f"column {self.roles.pop(role)} is ignored ({error}); "
                    f'if it means something else, set table.{role} = ""'
                )

    @property
    def needed(self) -> list[str]:
        """The columns that `read` takes from a page."""
        roles = (name for role, name in self.roles.items() if role != "scores")
        return [*roles, *(name for name, _ in self.amounts)]

    def amount_reader(self, column: str) -> AmountReader:
        columns = self._columns
        numeric = (columns.roles[role] for role in ("scores", "loss") if role in columns.roles)
        others = [*columns.amounts, *columns.features, *numeric]
        reader = AmountReader(self._source, column, others, self._settings.decimal)
        return self._amount_readers.setdefault(column, reader)

    def mixed_currencies(self) -> dict[str, list[str]]:
        """By column, among the rows that have been read."""
        return {
            name: sorted(reader.currencies)
            for name, reader in self._amount_readers.items()
            if len(reader.currencies) > 1 and name in self.needed
        }

    def identities(self, fields: pa.RecordBatch) -> tuple[list[str], list[str]]:
        """The ids, and the keys of their shards."""
        ids, keys = (list(fields[name].to_numpy(zero_copy_only=False)) for name in ("id", "key"))
        if self._shards > 1:
            keys = list(map(partial(sharded_key, shards=self._shards), keys, ids))
        return ids, keys

    def read(self, page: Page) -> dict[str, pa.Array]:
        rows = np.arange(page.start, page.start + len(page))
        fields = {
            role: page.read(self.roles[role], reader)
            for role, reader in self._readers.items()
            if role in self.roles
        }
        for place, (name, convert) in enumerate(self.amounts):
            fields[f"amount {place}"] = page.read(name, convert)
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

    def amounts_of(self, fields: pa.RecordBatch) -> NDArray[np.float64] | None:
        columns = [np.array(fields[f"amount {place}"]) for place in range(len(self.amounts))]
        return np.stack(columns, axis=1) if columns else None

    def _check(self, role: str) -> None:
        column = self.roles[role]
        seen: Counter[str] = Counter()
        for page in pages(self._source, [column]):
            values = page.read(column, self._readers[role])
            if role == "baseline":
                count_values(seen, values)
            if len(seen) > MAX_BASELINE_VALUES:
                raise InputError(
                    f"column {column} has over {MAX_BASELINE_VALUES:,} different values, "
                    "too many for the actions of a baseline"
                )
        self.baselines.update(seen)

    def _event_times(self, values: pa.Array) -> pa.Array:
        times = self.timestamps.read(values)
        refuse(times.is_null(), values, "is not a time")
        return times

    def _time_cells(self) -> Iterator[pa.Array]:
        names = [self.roles[role] for role in ("time", "label_time") if role in self.roles]
        for page in pages(self._source, names):
            yield from map(page.batch.column, names)


def texts_of(fields: pa.RecordBatch | pa.Table, role: str) -> list[str | None] | None:
    return fields[role].to_pylist() if role in fields.schema.names else None


def losses_of(fields: pa.RecordBatch | pa.Table) -> NDArray[np.float64] | None:
    return np.array(fields["loss"].fill_null(np.nan)) if "loss" in fields.schema.names else None

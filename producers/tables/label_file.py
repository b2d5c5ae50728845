"""Labels from a second table, joined to their events by id."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from producers.errors import InputError
from producers.messages.formats import comparable_name
from producers.messages.times import EARLIEST
from producers.tables.cells import canonical, folded, map_distinct
from producers.tables.columns import LABEL_ROLES, Columns, assign_roles, named_roles, some_names
from producers.tables.fields import FieldReader
from producers.tables.formats import open_source, table_name
from producers.tables.joins import check_matches, join_names
from producers.tables.labels import Labelling
from producers.tables.scan import pages
from producers.tables.settings import TableSettings
from producers.tables.sources import Source

log = logging.getLogger(__name__)


class LabelFile:
    """Each event's last label, and those that it corrected. All are held in memory."""

    def __init__(
        self,
        given: object,
        events: Source,
        own: FieldReader,
        settings: TableSettings,
        labelling: Labelling,
    ) -> None:
        """`given` is a path or a data frame, and `own` reads the events."""
        path = table_name(given)
        unlisted = settings.unlisted_label
        self._unlisted = None if unlisted is None else canonical(str(unlisted))
        settings = replace(
            settings, id=settings.label_id or settings.id, columns=settings.label_columns
        )
        with ExitStack() as stack:
            with _blaming_labels(path):
                source = open_source(given, settings, stack)
                roles = _label_roles(source, settings, events, own)
                self.reader = FieldReader(source, Columns(roles), settings, labelling.classes)
                labels = _read_labels(source, self.reader, settings)
            names, listed = _names(events, own.roles, source, roles)
        with _blaming_labels(path):
            check_matches(names, listed, path, "labels")
        self._is_listed = pc.is_in(names, listed)
        labels = labels.append_column("name", listed).filter(labels["label"].is_valid())
        self._all = _in_force(labels, labelling)
        """By event, in the order in which they come."""
        # The same search from both ends finds each event's first and last.
        self._first = pc.index_in(names, self._all["name"])
        self._last = pc.subtract(len(self._all) - 1, pc.index_in(names, self._all["name"][::-1]))
        self.roles = [role for role in LABEL_ROLES if role in self._all.schema.names]
        self.values: list[str] = self._all["label"].unique().to_pylist()
        if "label_time" not in roles and settings.label_time:
            message = (
                "%s has no column label_time (table.label_time): labels take their events' times"
            )
            log.warning(message, path)
        self._longest_delay = 0
        if self._unlisted is not None and "label_time" in roles and "time" in own.roles:
            self._longest_delay = self._find_longest_delay(events, own)

    def fields(self, start: int, times: pa.Array) -> dict[str, pa.Array]:
        """For the events from row `start` on, which have these times."""
        last = self._last.slice(start, len(times))
        fields = {role: self._all[role].take(last) for role in self.roles}
        if self._unlisted is not None:
            # Silence is a label only once the slowest label would have come.
            listed = self._is_listed.slice(start, len(times))
            late = pc.add(times, self._longest_delay)
            fields["label"] = pc.if_else(listed, fields["label"], self._unlisted)
            fields["label_time"] = pc.if_else(listed, fields["label_time"], late)
        if "label_time" not in self.reader.roles:
            fields["label_time"] = times
        return fields

    def superseded(self, rows: pa.Array) -> tuple[NDArray[np.int64], pa.RecordBatch]:
        """The labels that came before these events' last, each with its place among `rows`."""
        first, last = (np.array(one.take(rows).fill_null(0)) for one in (self._first, self._last))
        counts = last - first
        places = np.repeat(np.arange(len(rows)), counts)
        starts = np.repeat(first - (counts.cumsum() - counts), counts)
        return places, self._all.take(starts + np.arange(len(places)))

    def _find_longest_delay(self, events: Source, own: FieldReader) -> int:
        longest = 0
        for page in pages(events, own.needed):
            times = self._all["label_time"].take(self._first.slice(page.start, len(page)))
            longest = max(longest, pc.max(pc.subtract(times, own.read(page)["time"])).as_py() or 0)
        return longest


@contextmanager
def _blaming_labels(path: Path) -> Iterator[None]:
    """Their ids and their header have settings of their own."""
    try:
        yield
    except InputError as error:
        problem = re.sub(r"table\.(id|columns)\b", r"table.label_\1", str(error))
        raise InputError(f"the labels in {path}: {problem}") from None


def _label_roles(
    source: Source, settings: TableSettings, events: Source, own: FieldReader
) -> dict[str, str]:
    if not source.rows:
        raise InputError("it has no rows")
    names, by_row = source.schema.names, "id" not in own.roles and events.rows == source.rows
    required = named_roles(settings).intersection(LABEL_ROLES) - {"label", *own.roles}
    roles, _ = assign_roles(names, settings, required if by_row else required | {"id"})
    if "label" not in roles and settings.listed_label is None:
        raise InputError(
            f"no column is called {settings.label}; it has {some_names(names)}. Set table.label to "
            "its name or, if it lists only the positives, set table.listed_label to their label"
        )
    # In a table of labels, the time is the label's.
    if time := roles.get("time") or assign_roles(names, TableSettings(), ())[0].get("time"):
        roles.setdefault("label_time", time)
    return {role: name for role, name in roles.items() if role in ("id", "key", *LABEL_ROLES)}


def _read_labels(source: Source, reader: FieldReader, settings: TableSettings) -> pa.RecordBatch:
    labels = pa.concat_batches(
        [pa.record_batch(reader.read(page)) for page in pages(source, reader.needed)]
    )
    columns = {role: labels[role] for role in LABEL_ROLES if role in reader.roles}
    defaults = {
        "label": pa.repeat(canonical(str(settings.listed_label)), len(labels)),
        "label_time": pa.nulls(len(labels), pa.int64()),
    }
    return pa.record_batch(defaults | columns)


def _names(
    events: Source, ours: dict[str, str], labels: Source, theirs: dict[str, str]
) -> tuple[pa.Array, pa.Array]:
    """What the events and the labels are joined on. Without ids, they go row by row."""
    if "id" not in theirs:
        return (pa.array(np.arange(events.rows)),) * 2
    if "id" not in ours:
        raise InputError("its labels are joined by id: set table.id to its column of ids")
    by_key = "key" in ours and "key" in theirs
    names = join_names(events, ours, by_key)
    if "key" in ours and not by_key:
        with_keys = join_names(events, ours, by_key=True)
        if pc.count_distinct(names) != pc.count_distinct(with_keys):
            raise InputError(
                f"several keys share an id, so its labels need a column {ours['key']} too"
            )
    return names, join_names(labels, theirs, by_key)


def _in_force(labels: pa.RecordBatch, labelling: Labelling) -> pa.RecordBatch:
    """By event and time, without those that the engine would ignore as outranked or repeated."""
    order = np.lexsort((np.array(labels["label_time"].fill_null(EARLIEST)), _codes(labels["name"])))
    labels = labels.take(order)
    events, values = _codes(labels["name"]), _codes(map_distinct(labels["label"], folded))
    # It rises from one event to the next, and within one with the rank of the source.
    standing = events * (len(labelling.precedence) + 1) + _ranks(labels, labelling)
    best = np.maximum.accumulate(standing)
    held = values[_latest(standing == best)]
    changes = (np.diff(events, prepend=-1) != 0) | (np.diff(held, prepend=-1) != 0)
    kept = changes | (np.diff(best, prepend=-1) != 0)
    if "loss" in labels.schema.names:
        priced = np.array(labels["loss"].is_valid()) & (values == held)
        losses = labels["loss"].take(_latest(changes | priced))
        labels = labels.drop_columns("loss").append_column("loss", losses)
        kept |= priced & (np.diff(np.array(losses.fill_null(0)), prepend=0) != 0)
    return labels.filter(kept)


def _ranks(labels: pa.RecordBatch, labelling: Labelling) -> NDArray[np.int64]:
    if "label_source" not in labels.schema.names:
        return np.zeros(len(labels), np.int64)
    ranks = {comparable_name(name): n for n, name in enumerate(labelling.precedence[::-1], 1)}
    sources = labels["label_source"].fill_null(labelling.unnamed_source)
    return np.array(
        map_distinct(sources, lambda one: ranks.get(comparable_name(one), 0), pa.int64())
    )


def _codes(values: pa.Array) -> NDArray[np.int64]:
    """Numbers in the order of first appearance."""
    return np.array(values.dictionary_encode().indices, np.int64)


def _latest(marks: NDArray[np.bool_]) -> NDArray[np.int64]:
    """For each place, the last marked one up to it."""
    return np.maximum.accumulate(np.where(marks, np.arange(len(marks)), 0))

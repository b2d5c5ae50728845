"""A user's table as events in time order, in bounded memory."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice, starmap
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from producers.errors import InputError, blaming
from producers.tables.cells import (
    commonest_spellings,
    folded,
    map_distinct,
)
from producers.tables.chunks import EventChunk, FeatureSpec
from producers.tables.columns import LABEL_ROLES, Columns, assign_columns, named_roles
from producers.tables.features import MatrixReader
from producers.tables.fields import FieldReader, losses_of, texts_of
from producers.tables.formats import FRAME, open_source, table_name
from producers.tables.joins import JoinedSource
from producers.tables.label_file import LabelFile
from producers.tables.labels import Labelling
from producers.tables.outside_scores import OutsideScores
from producers.tables.scan import Page, pages, rows_per_page
from producers.tables.settings import TableSettings
from producers.tables.sorting import sorted_by_time
from producers.tables.sources import Source
from producers.tables.spare import spare_numbers
from producers.tables.survey import Survey

__all__ = ["FRAME", "EventChunk", "FeatureSpec", "Table", "open_table"]

CLASSES_KEY = b"boltzflow.classes"
"""In an export's metadata: the job's labels in their order, as JSON."""
MAX_SPARE_FIELDS = 32
log = logging.getLogger(__name__)

Matrices = dict[str, NDArray[Any]]
"""Some rows' `features` and `scores`, if they have them."""


@contextmanager
def open_table(
    given: object,
    settings: TableSettings,
    wanted: FeatureSpec | None = None,
    fields: Sequence[str] = (),
    score_range: tuple[float, float] | None = None,
    labelling: Labelling = Labelling(),  # noqa: B008
) -> Iterator["Table"]:
    """A path or a data frame. Without `wanted`, it gives its scores, or else all features.

    `fields` are the names in the cost formulas, whose columns become the chunks' `amounts`.
    Scores come as they are written. Without features beside them, they must lie in `score_range`,
    or be probabilities.
    """
    path = table_name(given)
    with ExitStack() as stack:
        with blaming(path):
            source = open_source(given, settings, stack)
            if not source.rows:
                raise InputError("it has no rows")
            for other in settings.join:
                with blaming(f"joining {other}"):
                    more = open_source(other, replace(settings, columns=None), stack)
                    source = JoinedSource(source, more, other, settings)
            table = Table(path, source, settings, wanted, fields, score_range, labelling)
        yield table


class Table:
    """An open, validated table whose events can be read many times."""

    def __init__(
        self,
        path: Path,
        source: Source,
        settings: TableSettings,
        wanted: FeatureSpec | None,
        fields: Sequence[str],
        score_range: tuple[float, float] | None,
        labelling: Labelling,
    ) -> None:
        labels = (settings.label_file or None) if labelling.table is None else labelling.table
        columns = _columns(source.schema, settings, wanted, fields, labels is not None)
        self._source = source
        self._fields = FieldReader(source, columns, settings, labelling.classes)
        self._roles = self._fields.roles
        self._labels = None
        if labels is not None:
            self._labels = LabelFile(labels, source, self._fields, settings, labelling)
        self._baseline_spellings = commonest_spellings(self._fields.baselines)
        survey = self._survey()
        self._in_order = survey.in_order
        listed = Counter(self._labels.values if self._labels else ())
        self._label_spellings = commonest_spellings(survey.labels + listed)
        self._spare = columns.spare
        self._matrix = MatrixReader(source, columns, settings.decimal, wanted, score_range)
        self._outside = OutsideScores(source, columns.outside_scores, settings.decimal)

        self.path = path
        self.rows = source.rows
        self.label_values = tuple(sorted(self._label_spellings.values(), key=_numbers_first))
        self.label_counts: Counter[str] = Counter()
        for label, count in survey.labels.items():
            self.label_counts[self._label_spellings[folded(label)]] += count
        self.field_names = tuple(fields)
        """Of the chunks' `amounts`."""
        self.displaced_roles = {
            role: name for role, name in columns.displaced.items() if name in columns.features
        }
        """By role, the column that has its default name but is a feature."""
        self.has_times = "time" in self._roles
        self.has_baselines = bool(self._baseline_spellings)
        self.baseline_values = tuple(sorted(self._baseline_spellings.values(), key=_numbers_first))
        self.feature_names = self._matrix.names
        self.categories = self._matrix.categories
        self.width = 0 if self._matrix.holds_scores else self._matrix.width
        self.dtype = self._matrix.dtype
        self.score_width = self._outside.width if self.width else self._matrix.width
        metadata = source.schema.metadata or {}
        self.synthetic = metadata.get(b"boltzflow.synthetic") == b"true"
        self.classes: tuple[str, ...] = ()
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            self.classes = msgspec.json.decode(metadata.get(CLASSES_KEY, b""), type=tuple[str, ...])
        self.unit_doubt = self._unit_doubt(survey)
        """Why the times are good for no more than their order."""
        self._warn(settings)

    def add_spare_fields(self) -> None:
        """From now on, the unused columns that hold numbers are among the `amounts`."""
        names, self._spare = self._spare, ()
        with blaming(self.path):
            found = spare_numbers(self._source, names, self._fields.amount_reader)
            for column in islice(found, MAX_SPARE_FIELDS):
                self._fields.amounts.append((column.name, column.read))
                self.field_names += (column.name,)
            if more := next(found, None):
                log.warning(
                    "%s: only %s unused columns of numbers go with each event, so %s and those "
                    "after it are left out; to make room, list others in table.ignore",
                    self.path,
                    MAX_SPARE_FIELDS,
                    more.name,
                )

    def chunks(self) -> Iterator[EventChunk]:
        """Rows of equal time keep the file's order. Each call starts again."""
        size = rows_per_page(self._matrix.width)
        needed = [*self._fields.needed, *self._matrix.columns, *self._outside.columns]
        parts = map(self._converted, pages(self._source, needed, size))
        with blaming(self.path):
            yield from starmap(self._chunk, parts if self._in_order else _sorted(parts, size))

    def _survey(self) -> Survey:
        """Also finds most mistakes early."""
        survey = Survey()
        needed = self._fields.needed or (self._source.schema.names[:1] if self._labels else [])
        for page in pages(self._source, needed) if needed else ():
            survey.add(self._read_fields(page))
        if survey.undated:
            log.warning(
                "%s labels have no label time and take their events'", f"{survey.undated:,}"
            )
        return survey

    def _unit_doubt(self, survey: Survey) -> str | None:
        unnamed = "time" in self._roles and self._fields.timestamps.assumed_milliseconds
        if not unnamed or not survey.starts_near_zero:
            return None
        doubt = survey.unit_doubt(self._roles["time"])
        if not survey.may_be_milliseconds:
            return doubt
        log.warning("%s: %s", self.path, doubt)
        return None

    def _warn(self, settings: TableSettings) -> None:
        path, parser = self.path, (self._labels.reader if self._labels else self._fields).labels
        if parser.dropped_minus_one and len(self.label_values) == 1:
            log.warning(
                "%s: the label -1 means that none is known. If it is a class, "
                'set decisions.labels = ["-1", "%.40s"]',
                path,
                self.label_values[0],
            )
        if settings.time and "time" not in self._roles:
            log.warning("%s has no column time (table.time): its rows are a second apart", path)
        for problem in filter(None, [*self._fields.unreadable.values(), self._outside.problem]):
            log.warning("%s: %s", path, problem)
        for name, signs in self._fields.mixed_currencies().items():
            log.warning(
                "%s: column %s mixes %s, which count alike: convert it to one currency",
                path,
                name,
                " and ".join(signs[:3]),
            )

    def _read_fields(self, page: Page) -> dict[str, pa.Array]:
        fields = self._fields.read(page)
        return fields | self._labels.fields(page.start, fields["time"]) if self._labels else fields

    def _converted(self, page: Page) -> tuple[pa.RecordBatch, Matrices]:
        matrices = {"features" if self.width else "scores": self._matrix.read(page)}
        if self._outside.width:
            matrices["scores"] = self._outside.read(page)
        return pa.record_batch(self._read_fields(page)), matrices

    def _labelled(self, batch: pa.RecordBatch) -> EventChunk:
        """The events' identities and labels alone."""
        return EventChunk(
            *self._fields.identities(batch),
            times=np.array(batch["time"]),
            labels=_respelled(batch["label"], self._label_spellings),
            label_times=np.array(batch["label_time"].fill_null(batch["time"])),
            losses=losses_of(batch),
            sources=texts_of(batch, "label_source"),
        )

    def _chunk(self, batch: pa.RecordBatch, matrices: Matrices) -> EventChunk:
        # Writable, because numba compiles a second version of a kernel for read-only arrays.
        own = {name: np.require(matrix, None, ["C", "W"]) for name, matrix in matrices.items()}
        return dataclasses.replace(
            self._labelled(batch),
            contexts=texts_of(batch, "context"),
            features=own.get("features"),
            scores=own.get("scores"),
            baselines=_respelled(batch["baseline"], self._baseline_spellings)
            if self.has_baselines
            else None,
            amounts=self._fields.amounts_of(batch),
            weights=np.array(batch["label_weight"]) if "label_weight" in self._roles else None,
            superseded=self._superseded(batch),
        )

    def _superseded(self, batch: pa.RecordBatch) -> EventChunk | None:
        if not self._labels:
            return None
        places, labels = self._labels.superseded(batch["row"])
        events = batch.take(places)
        for role in self._labels.roles:
            events = events.drop_columns(role).append_column(role, labels[role])
        return self._labelled(events)


def _columns(
    schema: pa.Schema,
    settings: TableSettings,
    wanted: FeatureSpec | None,
    fields: Sequence[str],
    has_label_file: bool,
) -> Columns:
    if CLASSES_KEY in (schema.metadata or {}) and settings.label_weight is None:
        # In an export, the weights give way to a feature of their name.
        renamed = "boltzflow_label_weight" in schema.names
        settings = replace(settings, label_weight="boltzflow_" * renamed + "label_weight")
    if not has_label_file:
        return assign_columns(schema.names, settings, wanted, fields=fields)
    required = named_roles(settings).difference(LABEL_ROLES)
    columns = assign_columns(schema.names, settings, wanted, required, fields)
    for role in ("label", "label_time"):
        if name := columns.roles.pop(role, None):
            log.warning("Column %s is ignored, as the labels come from a second file", name)
    return columns


def _sorted(
    parts: Iterable[tuple[pa.RecordBatch, Matrices]], size: int
) -> Iterator[tuple[pa.RecordBatch, Matrices]]:
    """By time, and in parts of at most `size` rows."""
    for batch in sorted_by_time(starmap(_with_lists, parts)):
        names = {"features", "scores"}.intersection(batch.schema.names)
        for start in range(0, len(batch), size):
            part = batch.slice(start, size)
            yield part.drop_columns(names), {name: _as_matrix(part[name]) for name in names}


def _with_lists(batch: pa.RecordBatch, matrices: Matrices) -> pa.RecordBatch:
    for name, matrix in matrices.items():
        lists = pa.FixedSizeListArray.from_arrays(pa.array(matrix.reshape(-1)), matrix.shape[1])
        batch = batch.append_column(name, lists)
    return batch


def _as_matrix(lists: pa.Array) -> NDArray[Any]:
    numbers: NDArray[Any] = lists.flatten().to_numpy(zero_copy_only=False)
    return numbers.reshape(len(lists), -1)


def _respelled(values: pa.Array, spellings: dict[str, str]) -> list[str | None]:
    return list(map_distinct(values, lambda text: spellings[folded(text)]).to_pylist())


def _numbers_first(label: str) -> tuple[int, int, str]:
    if label.removeprefix("-").isdecimal():
        return 0, -len(label) if label.startswith("-") else len(label), label
    return 1, 0, label

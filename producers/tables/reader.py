"""A user's table as events in time order, in bounded memory."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from producers.errors import InputError
from producers.messages.times import EARLIEST
from producers.tables.cells import (
    commonest_spellings,
    count_values,
    folded,
    map_distinct,
)
from producers.tables.chunks import EventChunk, FeatureSpec
from producers.tables.columns import assign_columns
from producers.tables.features import MatrixReader
from producers.tables.fields import FieldReader, losses_of, texts_of
from producers.tables.formats import open_source
from producers.tables.outside_scores import OutsideScores
from producers.tables.scan import Page, pages, rows_per_page
from producers.tables.settings import TableSettings
from producers.tables.sorting import sorted_by_time
from producers.tables.sources import FrameSource, Source
from producers.tables.spare import spare_numbers

__all__ = ["EventChunk", "FeatureSpec", "Table", "open_table"]

FRAME = Path("the data frame")
"""Its name in messages and reports."""
CLASSES_KEY = b"boltzflow.classes"
"""In an export's metadata: the job's labels in their order, as JSON."""
MAX_LABEL_VALUES = 10_000
MAX_SPARE_FIELDS = 32
log = logging.getLogger(__name__)


@contextmanager
def open_table(
    given: object,
    settings: TableSettings,
    wanted: FeatureSpec | None = None,
    fields: Sequence[str] = (),
    score_range: tuple[float, float] | None = None,
) -> Iterator["Table"]:
    """A path or a data frame. Without `wanted`, it gives its scores, or else all features.

    `fields` are the names in the cost formulas, whose columns become the chunks' `amounts`.
    Scores come as they are written. Without features beside them, they must lie in `score_range`,
    or be probabilities.
    """
    with ExitStack() as stack:
        path = Path(given) if isinstance(given, str | PathLike) else FRAME
        with blaming(path):
            source = FrameSource(given) if path is FRAME else open_source(path, settings)
            table = Table(
                path, stack.enter_context(closing(source)), settings, wanted, fields, score_range
            )
        yield table


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


class Table:
    """An open, validated table whose events can be read many times."""

    def __init__(
        self,
        path: Path,
        source: Source,
        settings: TableSettings,
        wanted: FeatureSpec | None,
        fields: Sequence[str] = (),
        score_range: tuple[float, float] | None = None,
    ) -> None:
        if not source.rows:
            raise InputError("it has no rows")
        columns = assign_columns(source.schema.names, settings, wanted, fields=fields)
        self._source = source
        self._fields = FieldReader(source, columns, settings)
        self._roles = self._fields.roles
        self._baseline_spellings = commonest_spellings(self._fields.baselines)
        self._in_order, labels = self._survey()
        self._label_spellings = commonest_spellings(labels)
        self._spare = columns.spare
        self._matrix = MatrixReader(source, columns, settings.decimal, wanted, score_range)
        self._outside = OutsideScores(source, columns.outside_scores, settings.decimal)

        self.path = path
        self.rows = source.rows
        self.label_values = tuple(sorted(self._label_spellings.values(), key=_numbers_first))
        self.label_counts: Counter[str] = Counter()
        for label, count in labels.items():
            self.label_counts[self._label_spellings[folded(label)]] += count
        self.field_names = tuple(fields)
        """Of the chunks' `amounts`."""
        self.displaced_roles = {
            role: name for role, name in columns.displaced.items() if name in columns.features
        }
        """By role, the column that has its default name but is a feature."""
        self.has_baselines = bool(self._baseline_spellings)
        self.baseline_values = tuple(sorted(self._baseline_spellings.values(), key=_numbers_first))
        self.feature_names = self._matrix.names
        self.categories = self._matrix.categories
        self.width = 0 if self._matrix.holds_scores else self._matrix.width
        self.dtype = self._matrix.dtype
        self.score_width = self._outside.width if self.width else self._matrix.width
        self.synthetic = (source.schema.metadata or {}).get(b"boltzflow.synthetic") == b"true"
        self.classes: tuple[str, ...] = ()
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            listed = (source.schema.metadata or {}).get(CLASSES_KEY, b"")
            self.classes = msgspec.json.decode(listed, type=tuple[str, ...])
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
        batches = map(self._converted, pages(self._source, needed, size))
        with blaming(self.path):
            for batch in batches if self._in_order else sorted_by_time(batches):
                for start in range(0, len(batch), size):
                    yield self._chunk(batch.slice(start, size))

    def _survey(self) -> tuple[bool, Counter[str]]:
        """Whether the rows are in time order, and their labels. Finds most mistakes early."""
        in_order, latest, undated = True, EARLIEST, 0
        labels: Counter[str] = Counter()
        needed = self._fields.needed
        for page in pages(self._source, needed) if needed else ():
            fields = self._fields.read(page)
            times = fields["time"].to_numpy()
            in_order = in_order and bool((np.diff(times, prepend=latest) >= 0).all())
            latest = times[-1]
            undated += fields["label_time"].filter(fields["label"].is_valid()).null_count
            count_values(labels, fields["label"])
            if len(labels) > MAX_LABEL_VALUES:
                raise InputError(
                    f"column {self._roles['label']} has over {MAX_LABEL_VALUES:,} different "
                    "values; set table.label to the column of classes"
                )
        if undated:
            log.warning("%s labels have no label time and take their events'", f"{undated:,}")
        return in_order, labels

    def _converted(self, page: Page) -> pa.RecordBatch:
        columns = {"features" if self.width else "scores": _as_lists(self._matrix.read(page))}
        if self._outside.width:
            columns["scores"] = _as_lists(self._outside.read(page))
        return pa.record_batch(self._fields.read(page) | columns)

    def _chunk(self, batch: pa.RecordBatch) -> EventChunk:
        ids, keys = self._fields.identities(batch)
        return EventChunk(
            ids=ids,
            keys=keys,
            times=np.array(batch["time"]),
            labels=_respelled(batch["label"], self._label_spellings),
            label_times=np.array(batch["label_time"].fill_null(batch["time"])),
            contexts=texts_of(batch, "context"),
            features=_as_matrix(batch["features"]) if self.width else None,
            scores=_as_matrix(batch["scores"]) if self.score_width else None,
            baselines=_respelled(batch["baseline"], self._baseline_spellings)
            if self.has_baselines
            else None,
            amounts=self._fields.amounts_of(batch),
            losses=losses_of(batch),
            sources=texts_of(batch, "label_source"),
            weights=np.array(batch["label_weight"]) if "label_weight" in self._roles else None,
        )


def _as_lists(matrix: NDArray[Any]) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.reshape(-1)), matrix.shape[1])


def _as_matrix(lists: pa.Array) -> NDArray[Any]:
    # Writable, because numba compiles a second version of a kernel for read-only arrays.
    numbers: NDArray[Any] = lists.flatten().to_numpy(zero_copy_only=False, writable=True)
    return numbers.reshape(len(lists), -1)


def _respelled(values: pa.Array, spellings: dict[str, str]) -> list[str | None]:
    return list(map_distinct(values, lambda text: spellings[folded(text)]).to_pylist())


def _numbers_first(label: str) -> tuple[int, int, str]:
    return (0, len(label), label) if label.isdecimal() else (1, 0, label)

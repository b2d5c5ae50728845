"""A data frame of new events, or of labels, in the order of its rows."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from producers.errors import InputError, blaming
from producers.tables.chunks import EventChunk, FeatureSpec, LabelChunk
from producers.tables.columns import (
    LABEL_ROLES,
    Columns,
    assign_columns,
    assign_label_columns,
    named_roles,
)
from producers.tables.features import MatrixReader
from producers.tables.fields import FieldReader, losses_of, texts_of
from producers.tables.formats import FRAME
from producers.tables.outside_scores import OutsideScores
from producers.tables.scan import pages, rows_per_page
from producers.tables.settings import TableSettings
from producers.tables.sources import FrameSource

log = logging.getLogger(__name__)
_warned: set[tuple[str, str]] = set()


def frame_events(
    frame: object,
    settings: TableSettings,
    wanted: FeatureSpec | None,
    now: int,
    fields: Sequence[str] = (),
    score_range: tuple[float, float] | None = None,
) -> EventChunk | None:
    """None if it has no rows. Its labels are not read, and without times it is dated `now`."""
    with blaming(FRAME):
        if not (source := FrameSource(frame)).rows:
            return None
        required = _required(settings, "key", "time", "context", "baseline")
        columns = assign_columns(source.schema.names, settings, wanted, required, fields)
        if not wanted and columns.features:
            raise InputError("it has no column scores, so it needs models")
        reader, cells = _read(source, columns, settings, unread=LABEL_ROLES)
        matrix = MatrixReader(source, columns, settings.decimal, wanted, score_range)
        parts = pages(source, matrix.columns, rows_per_page(matrix.width))
        numbers = np.concatenate([matrix.read(page) for page in parts])
        scores = numbers if matrix.holds_scores else _outside_scores(source, columns, settings)
    ids, keys = reader.identities(cells)
    times = np.array(cells["time"]) if "time" in reader.roles else np.full(len(ids), now)
    return EventChunk(
        ids=ids,
        keys=keys,
        times=times,
        labels=[None] * len(ids),
        label_times=times,
        contexts=texts_of(cells, "context"),
        features=None if matrix.holds_scores else numbers,
        scores=scores,
        baselines=texts_of(cells, "baseline"),
        amounts=reader.amounts_of(cells),
    )


def frame_labels(
    frame: object,
    settings: TableSettings,
    now: int,
    wanted: FeatureSpec | None = None,
    fields: Sequence[str] = (),
    classes: Sequence[str] = (),
) -> LabelChunk | None:
    """Of the rows that have a label; None if it has no rows.

    `wanted` and `fields` tell whether a column called loss is a feature or an amount instead.
    """
    with blaming(FRAME):
        if not (source := FrameSource(frame)).rows:
            return None
        required = {"label", *_required(settings, "key")}
        columns = assign_label_columns(source.schema.names, settings, wanted, required, fields)
        reader, cells = _read(source, columns, settings, ("baseline",), classes)
    cells = cells.filter(cells["label"].is_valid())
    ids, keys = reader.identities(cells)
    fallback = cells["time"] if "time" in reader.roles else now
    dated = reader.roles.keys() & {"time", "label_time"}
    times = np.array(cells["label_time"].fill_null(fallback)) if dated else np.full(len(ids), now)
    values = cells["label"].to_pylist()
    return LabelChunk(ids, keys, times, values, losses_of(cells), texts_of(cells, "label_source"))


def _required(settings: TableSettings, *if_named: str) -> set[str]:
    """Row numbers cannot stand in for ids here, since the next frame would repeat them."""
    if not settings.id:
        raise InputError("it needs ids: set table.id to their column")
    return {"id", *named_roles(settings).intersection(if_named)}


def _read(
    source: FrameSource,
    columns: Columns,
    settings: TableSettings,
    unread: Sequence[str],
    classes: Sequence[str] = (),
) -> tuple[FieldReader, pa.RecordBatch]:
    roles = {role: name for role, name in columns.roles.items() if role not in unread}
    reader = FieldReader(source, replace(columns, roles=roles), settings, classes)
    for role, problem in reader.unreadable.items():
        _warn_once(role, roles[role], problem)
    parts = [pa.record_batch(reader.read(page)) for page in pages(source, reader.needed)]
    return reader, pa.concat_batches(parts)


def _outside_scores(
    source: FrameSource, columns: Columns, settings: TableSettings
) -> NDArray[np.float64] | None:
    outside = OutsideScores(source, columns.outside_scores, settings.decimal)
    if outside.problem:
        _warn_once("scores", settings.scores, outside.problem)
    if not outside.width:
        return None
    return np.concatenate([outside.read(page) for page in pages(source, outside.columns)])


def _warn_once(role: str, column: str, problem: str) -> None:
    """A program may pass a frame every second."""
    if (role, column) not in _warned:
        _warned.add((role, column))
        log.warning("%s: %s", FRAME, problem)

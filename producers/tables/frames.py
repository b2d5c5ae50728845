"""A data frame of new events, or of labels, in the order of its rows."""

import numpy as np
import pyarrow as pa

from producers.errors import InputError
from producers.tables.chunks import EventChunk, FeatureSpec, LabelChunk
from producers.tables.columns import assign_columns, assign_roles, named_roles
from producers.tables.features import MatrixReader
from producers.tables.fields import FieldReader
from producers.tables.reader import FRAME, blaming
from producers.tables.scan import pages, rows_per_page
from producers.tables.settings import TableSettings
from producers.tables.sources import FrameSource


def frame_events(
    frame: object, settings: TableSettings, wanted: FeatureSpec | None, now: int
) -> EventChunk | None:
    """None if it has no rows. Its labels are not read, and without times it is dated `now`."""
    with blaming(FRAME):
        if not (source := FrameSource(frame)).rows:
            return None
        required = _required(settings, "key", "time", "context")
        columns = assign_columns(source.schema.names, settings, wanted, required)
        if not wanted and columns.features:
            raise InputError("it has no column scores, so it needs models")
        roles = {role: name for role, name in columns.roles.items() if "label" not in role}
        ids, keys, fields = _read(source, roles, settings)
        matrix = MatrixReader(source, columns, settings.decimal, wanted)
        parts = pages(source, matrix.columns, rows_per_page(matrix.width))
        numbers = np.concatenate([matrix.read(page) for page in parts])
    times = np.array(fields["time"]) if "time" in roles else np.full(len(ids), now)
    contexts = fields["context"].to_pylist() if "context" in roles else None
    features, scores = (None, numbers) if matrix.holds_scores else (numbers, None)
    return EventChunk(ids, keys, times, [None] * len(ids), times, contexts, features, scores)


def frame_labels(frame: object, settings: TableSettings, now: int) -> LabelChunk | None:
    """Of the rows that have a label; None if it has no rows."""
    with blaming(FRAME):
        if not (source := FrameSource(frame)).rows:
            return None
        required = {"label", *_required(settings, "key")}
        roles, _ = assign_roles(source.schema.names, settings, required)
        ids, keys, fields = _read(source, roles, settings)
    fallback = fields["time"] if "time" in roles else now
    dated = roles.keys() & {"time", "label_time"}
    times = np.array(fields["label_time"].fill_null(fallback)) if dated else np.full(len(ids), now)
    rows = np.flatnonzero(fields["label"].is_valid()).tolist()
    values = fields["label"].drop_null().to_pylist()
    return LabelChunk([ids[at] for at in rows], [keys[at] for at in rows], times[rows], values)


def _required(settings: TableSettings, *if_named: str) -> set[str]:
    """Row numbers cannot stand in for ids here, since the next frame would repeat them."""
    if not settings.id:
        raise InputError("it needs ids: set table.id to their column")
    return {"id", *named_roles(settings).intersection(if_named)}


def _read(
    source: FrameSource, roles: dict[str, str], settings: TableSettings
) -> tuple[list[str], list[str], pa.RecordBatch]:
    reader = FieldReader(source, roles, settings)
    parts = [pa.record_batch(reader.read(page)) for page in pages(source, roles.values())]
    fields = pa.concat_batches(parts)
    return *reader.identities(fields), fields

"""Small tables, and their rows as the reader gives them."""

import math
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from producers.tables.reader import open_table
from producers.tables.settings import TableSettings
from producers.tables.timeline import timeline


class Row(NamedTuple):
    id: str
    key: str
    time: int
    label: str | None
    label_time: int
    numbers: list[float | None]


class Message(NamedTuple):
    kind: str
    id: str
    key: str
    time: int


def parquet(path, **columns):
    pq.write_table(pa.table(columns), path)
    return path


def rows_of(path, wanted=None, **settings):
    """With None for NaN, so that rows can be compared."""
    rows = []
    with open_table(path, TableSettings(**settings), wanted) as table:
        for chunk in table.chunks():
            matrix = chunk.scores if chunk.features is None else chunk.features
            numbers = [[None if math.isnan(x) else x for x in row] for row in matrix.tolist()]
            times, label_times = chunk.times.tolist(), chunk.label_times.tolist()
            rows += map(Row, chunk.ids, chunk.keys, times, chunk.labels, label_times, numbers)
    return rows


def messages_of(path, delay=None, *, shards=1, time_unit="ms", **options):
    """The table's timeline, a message at a time."""
    messages = []
    with open_table(path, TableSettings(shards=shards, time_unit=time_unit)) as table:
        for batch in timeline(table, delay, **options):
            own = _messages("label", batch.labels)
            for place, event in enumerate(_messages("event", batch.events)):
                own.insert(place + batch.labels_before[place], event)
            messages += own
    return messages


def _messages(kind, chunk):
    return [
        Message(kind, *row) for row in zip(chunk.ids, chunk.keys, chunk.times.tolist(), strict=True)
    ]

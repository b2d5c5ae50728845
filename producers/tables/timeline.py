"""A table's events and delayed labels as one stream, the same for `backtest` and `replay`."""

import heapq
import itertools
import logging
from collections.abc import Collection, Iterator
from dataclasses import replace
from hashlib import blake2b

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from producers.errors import InputError
from producers.messages.times import LATEST, duration
from producers.tables.chunks import EventChunk, LabelChunk, StreamBatch, Times
from producers.tables.fields import losses_of, texts_of
from producers.tables.reader import Table

__all__ = ["LabelChunk", "StreamBatch", "delay_range", "timeline"]

_LABELS_PER_BATCH = 16_384
log = logging.getLogger(__name__)


def delay_range(delay: str) -> tuple[int, int]:
    """The shortest and longest delay in milliseconds, from `7d` or `1d..14d`."""
    shortest, spread, longest = delay.partition("..")
    low, high = duration(shortest), duration(longest if spread else shortest)
    if low > high:
        raise InputError(f"the label delay {delay} must name its shorter end first")
    return low, high


def timeline(
    table: Table,
    delay: str | None = None,
    *,
    missing_share: float = 0.0,
    seed: int | str | None = None,
    withheld: Collection[str] = (),
) -> Iterator[StreamBatch]:
    """`delay` replaces the table's label times. A `missing_share` of the labels never come.

    Nor do those whose value is `withheld`.
    """
    if not 0 <= missing_share <= 1:
        raise InputError(f"the share of missing labels is {missing_share}, not from 0 to 1")
    if table.unit_doubt:
        raise InputError(f"{table.path}: {table.unit_doubt}")
    delays = None if delay is None else delay_range(delay)
    return _batches(table, delays, missing_share, str(seed or 0), withheld)


def _batches(
    table: Table,
    delays: tuple[int, int] | None,
    missing_share: float,
    seed: str,
    withheld: Collection[str],
) -> Iterator[StreamBatch]:
    waiting = _WaitingLabels()
    premature = 0
    for chunk in table.chunks():
        # With a delay of the user's, the times of corrections are unknown.
        superseded = [chunk.superseded] if chunk.superseded and not delays else []
        for events in (*superseded, replace(chunk, superseded=None)):
            if missing_share:
                events = _without_labels(events, _draws(events, seed, b"missing") < missing_share)
            if withheld:
                lost = np.array([own in withheld for own in events.labels])
                events = _without_labels(events, lost)
            label_times = _label_times(events, delays, seed)
            premature += sum(
                events.labels[row] is not None for row in np.flatnonzero(label_times < events.times)
            )
            events = replace(events, label_times=np.clip(label_times, events.times, LATEST))
            waiting.add(events)
        # A label at the last event's time must wait: the next chunk may hold events that tie.
        labels = _label_chunk(waiting.take_before(int(events.times[-1])))
        yield StreamBatch(events, labels, np.searchsorted(labels.times, events.times, "left"))
    if premature:
        log.warning(
            "%s labels are dated before their events and count as on time", f"{premature:,}"
        )
    rest = waiting.take_before(LATEST + 1)
    for start in range(0, len(rest), _LABELS_PER_BATCH):
        labels = _label_chunk(rest.slice(start, _LABELS_PER_BATCH))
        yield StreamBatch(_no_events(events), labels, np.empty(0, np.int64))


def _without_labels(events: EventChunk, lost: NDArray[np.bool_]) -> EventChunk:
    """A label's loss and source go with it."""

    def kept(values: list[str | None]) -> list[str | None]:
        return [None if gone else value for gone, value in zip(lost.tolist(), values, strict=True)]

    return replace(
        events,
        labels=kept(events.labels),
        losses=None if events.losses is None else np.where(lost, np.nan, events.losses),
        sources=None if events.sources is None else kept(events.sources),
    )


def _label_times(events: EventChunk, delays: tuple[int, int] | None, seed: str) -> Times:
    if delays is None:
        return events.label_times
    low, high = delays
    if low == high:
        return events.times + low
    return events.times + low + (_draws(events, seed, b"delay") * (high - low)).astype(np.int64)


def _draws(events: EventChunk, seed: str, purpose: bytes) -> NDArray[np.float64]:
    """Uniform on [0, 1), and a function of the seed, key and id alone."""
    digests = b"".join(
        blake2b(f"{seed}\0{key}\0{event_id}".encode(), digest_size=8, person=purpose).digest()
        for key, event_id in zip(events.keys, events.ids, strict=True)
    )
    return np.asarray((np.frombuffer(digests, "<u8") >> 11) / float(1 << 53))


class _WaitingLabels:
    """A sorted run of labels for each chunk, so that a long delay costs no repeated sorting."""

    def __init__(self) -> None:
        self._runs: list[tuple[int, int, pa.RecordBatch]] = []
        self._numbers = itertools.count()
        self._schema: pa.Schema | None = None

    def add(self, events: EventChunk) -> None:
        columns = {
            "id": (events.ids, pa.string()),
            "key": (events.keys, pa.string()),
            "time": (events.label_times, pa.int64()),
            "value": (events.labels, pa.string()),
            "loss": (events.losses, pa.float64()),
            "source": (events.sources, pa.string()),
        }
        run = pa.record_batch(
            {name: pa.array(*column) for name, column in columns.items() if column[0] is not None}
        )
        self._schema = run.schema
        self._push(next(self._numbers), run.filter(run["value"].is_valid()).sort_by("time"))

    def take_before(self, time: int) -> pa.Table:
        due = {}
        while self._runs and self._runs[0][0] < time:
            _, number, run = heapq.heappop(self._runs)
            count = int(np.searchsorted(run["time"].to_numpy(), time, "left"))
            due[number] = run.slice(0, count)
            self._push(number, run.slice(count))
        in_event_order = [due[number] for number in sorted(due)]
        return pa.Table.from_batches(in_event_order, self._schema).sort_by("time")

    def _push(self, number: int, run: pa.RecordBatch) -> None:
        if len(run):
            heapq.heappush(self._runs, (run["time"][0].as_py(), number, run))


def _label_chunk(labels: pa.Table) -> LabelChunk:
    ids, keys, values = (labels[name].to_pylist() for name in ("id", "key", "value"))
    times = np.array(labels["time"], np.int64)
    return LabelChunk(ids, keys, times, values, losses_of(labels), texts_of(labels, "source"))


def _no_events(like: EventChunk) -> EventChunk:
    columns = {name: None if column is None else column[:0] for name, column in vars(like).items()}
    return replace(like, **columns)  # type: ignore[arg-type]

"""A table's timeline as the engine's input, in batches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from flows.backtest.record import SetAside
from flows.errors import JobError
from flows.settings.setup import Setup
from learners.arrays import Ints
from learners.batch import NO_LABEL
from learners.engine.inputs import (
    Events,
    Labels,
    ScoredBatch,
    selected,
    steps_from,
)
from learners.engine.scoring import are_numbers, are_probabilities
from producers.tables.chunks import EventChunk, LabelChunk, StreamBatch


class TableBatch(NamedTuple):
    """Rows of a table as the engine takes them, and what it will only learn later."""

    scored: ScoredBatch
    truth: Ints
    """By event, the label that will come, or NO_LABEL."""
    label_times: Ints


def batches_of(setup: Setup, stream: StreamBatch, size: int) -> Iterator[TableBatch]:
    """Of at most `size` events each."""
    events, labels = events_of(setup, stream.events), labels_of(setup, stream.labels)
    truth = _label_indices(setup, stream.events.labels)
    first_label = 0
    for start in range(0, max(1, len(truth)), size):
        rows = slice(start, start + size)
        last_label = stream.labels_before[rows.stop] if rows.stop < len(truth) else len(labels.ids)
        own = selected(events, rows)
        steps = steps_from(stream.labels_before[rows] - first_label, last_label - first_label)
        scored = ScoredBatch(
            own, setup.score(own), selected(labels, slice(first_label, last_label)), steps
        )
        yield TableBatch(scored, truth[rows], stream.events.label_times[rows])
        first_label = last_label


def without_unscored(batch: TableBatch, set_aside: SetAside) -> TableBatch:
    """As in the job, the labels of the events that get no score still come."""
    if (scored := are_numbers(batch.scored.scores)).all():
        return batch
    unscored = selected(batch.scored.events, np.flatnonzero(~scored))
    set_aside.add(unscored.ids, batch.truth[~scored] >= 0)
    return TableBatch(batch.scored.keeping(scored), batch.truth[scored], batch.label_times[scored])


def events_of(setup: Setup, chunk: EventChunk) -> Events:
    count = len(chunk)
    scores = np.full((count, setup.score_width), np.nan) if chunk.scores is None else chunk.scores
    if chunk.scores is not None and not (fits := are_probabilities(setup.problem, scores)).all():
        raise JobError(f"event {chunk.ids[fits.argmin()]:.100}: its scores are not probabilities")
    features = np.empty((count, 0), np.float32) if chunk.features is None else chunk.features
    contexts = setup.context_indices(chunk.contexts or [None] * count)
    return Events(chunk.ids, chunk.keys, chunk.times, contexts, features, scores)


def labels_of(setup: Setup, chunk: LabelChunk) -> Labels:
    values = _label_indices(setup, chunk.values)
    return Labels(chunk.ids, chunk.keys, chunk.times, values, np.zeros(len(values)))


def _label_indices(setup: Setup, values: list[str] | list[str | None]) -> Ints:
    known = {value: setup.vocabulary.label_index(value) for value in set(values)}
    known[None] = NO_LABEL
    return np.array([known[value] for value in values], np.int64)

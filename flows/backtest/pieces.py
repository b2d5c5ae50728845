"""A table's timeline as the decider's input, in pieces."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from flows.backtest.record import SetAside
from flows.engine.inputs import (
    Events,
    Labels,
    Scores,
    are_numbers,
    are_probabilities,
    context_indices,
    score,
    selected,
    steps_among,
    steps_from,
)
from flows.errors import JobError
from flows.settings.setup import Setup
from learners.arrays import Ints
from learners.batch import NO_LABEL
from producers.tables.chunks import EventChunk, StreamBatch


class Piece(NamedTuple):
    events: Events
    scores: Scores
    labels: Labels
    steps: Ints
    truth: Ints
    """By event, the label that will come, or NO_LABEL."""
    label_times: Ints


def pieces_of(setup: Setup, stretch: StreamBatch, size: int) -> Iterator[Piece]:
    """Of at most `size` events each."""
    events, due = _events(setup, stretch.events), stretch.labels
    values, truth = _label_indices(setup, due.values), _label_indices(setup, stretch.events.labels)
    labels = Labels(due.ids, due.keys, due.times, values, np.zeros(len(values)))
    first_label = 0
    for start in range(0, max(1, len(truth)), size):
        rows = slice(start, start + size)
        last_label = stretch.labels_before[rows.stop] if rows.stop < len(truth) else len(values)
        own = selected(events, rows)
        yield Piece(
            own,
            score(setup, own),
            selected(labels, slice(first_label, last_label)),
            steps_from(stretch.labels_before[rows] - first_label, last_label - first_label),
            truth[rows],
            stretch.events.label_times[rows],
        )
        first_label = last_label


def without_unscored(piece: Piece, set_aside: SetAside) -> Piece:
    """As in the job, the labels of the events that get no score still come."""
    if (scored := are_numbers(piece.scores)).all():
        return piece
    kept = np.flatnonzero(scored)
    set_aside.add(selected(piece.events, np.flatnonzero(~scored)).ids, piece.truth[~scored] >= 0)
    return Piece(
        selected(piece.events, kept),
        selected(piece.scores, kept),
        piece.labels,
        steps_among(piece.steps, scored, np.ones(len(piece.labels.ids), bool)),
        piece.truth[kept],
        piece.label_times[kept],
    )


def _events(setup: Setup, chunk: EventChunk) -> Events:
    count = len(chunk)
    scores = np.full((count, setup.score_width), np.nan) if chunk.scores is None else chunk.scores
    if chunk.scores is not None and not (fits := are_probabilities(setup, scores)).all():
        raise JobError(f"event {chunk.ids[fits.argmin()]:.100}: its scores are not probabilities")
    features = np.empty((count, 0), np.float32) if chunk.features is None else chunk.features
    contexts = context_indices(setup, chunk.contexts or [None] * count)
    return Events(chunk.ids, chunk.keys, chunk.times, contexts, features, scores)


def _label_indices(setup: Setup, values: list[str] | list[str | None]) -> Ints:
    known = {value: setup.vocabulary.label_index(value) for value in set(values)}
    known[None] = NO_LABEL
    return np.array([known[value] for value in values], np.int64)

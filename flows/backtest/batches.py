"""A table's timeline as the engine's input, in batches."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np

from flows.amounts import refusals, table_amounts
from flows.backtest.set_aside import SetAside
from flows.codecs.decoding import not_probabilities
from flows.errors import JobError
from flows.settings.setup import Setup
from learners.arrays import Bools, Floats, Ints
from learners.batch import NO_LABEL
from learners.engine.inputs import (
    Events,
    Labels,
    ScoredBatch,
    Scores,
    selected,
    steps_from,
)
from learners.engine.scoring import are_probabilities
from learners.features import Conversion, FeatureSet
from producers.tables.chunks import EventChunk, LabelChunk, StreamBatch


class TableBatch(NamedTuple):
    """Rows of a table as the engine takes them, and what it will only learn later."""

    scored: ScoredBatch
    truth: Ints
    """By event, the label that will come, or NO_LABEL."""
    label_times: Ints
    losses: Floats | None
    assumed: Bools
    """By event: its `truth` is not the table's, but the label that silence means."""


def batches_of(
    setup: Setup,
    stream: StreamBatch,
    size: int,
    cuts: Sequence[int] = (),
    score: Callable[[Events], Scores] | None = None,
) -> Iterator[TableBatch]:
    """Of at most `size` events each, and cut at these times. Each is scored when it is taken.

    With chargebacks, no negative label comes.
    """
    events, labels = events_of(setup, stream.events), labels_of(setup, stream.labels)
    truth = _label_indices(setup, stream.events.labels)
    first_label = 0
    starts = {*range(0, len(truth), size), *events.times.searchsorted(cuts).tolist()}
    for rows in starmap(slice, pairwise([*sorted(starts - {len(truth)} | {0}), len(truth)])):
        last_label = stream.labels_before[rows.stop] if rows.stop < len(truth) else len(labels.ids)
        own = selected(events, rows)
        steps = steps_from(stream.labels_before[rows] - first_label, last_label - first_label)
        scores = (score or setup.score)(own)
        scored = ScoredBatch(own, scores, selected(labels, slice(first_label, last_label)), steps)
        if setup.problem.feedback == "chargeback":
            positive = scored.labels.values != setup.problem.costs.harmless
            scored = scored.keeping(np.ones(len(own.ids), bool), positive)
        losses = None if stream.events.losses is None else stream.events.losses[rows]
        label_times = stream.events.label_times[rows]
        yield TableBatch(scored, truth[rows], label_times, losses, np.zeros(len(own.ids), bool))
        first_label = last_label


def without_refused(setup: Setup, batch: TableBatch, set_aside: SetAside) -> TableBatch:
    """As in the job, the labels of the events that cannot be decided still come."""
    events = batch.scored.events
    if not (refused := refusals(setup, events, batch.scored.scores)):
        return batch
    for row, (_, cause) in sorted(refused.items()):
        set_aside.add(events.ids[row], cause, labelled=bool(batch.truth[row] >= 0))
    kept = np.ones(len(events.ids), bool)
    kept[list(refused)] = False
    columns: list[Any] = [None if column is None else column[kept] for column in batch[1:]]
    return TableBatch(batch.scored.keeping(kept), *columns)


def events_of(setup: Setup, chunk: EventChunk, given: FeatureSet | None = None) -> Events:
    """`given` are the chunk's features, if they may not be those of the set-up."""
    count = len(chunk)
    scores, outside = np.full((count, setup.score_width), np.nan), None
    if chunk.scores is not None and chunk.features is None:
        scores = setup.probabilities(chunk.scores)
        if not (fits := are_probabilities(scores, setup.problem.labels).all(axis=1)).all():
            raise JobError(f"event {chunk.ids[fits.argmin()]:.100}: {not_probabilities(setup)}")
    elif chunk.scores is not None and setup.outside.fits(chunk.scores.shape[1]):
        outside = setup.outside.probabilities(chunk.scores)
    features = np.empty((count, 0), np.float32) if chunk.features is None else chunk.features
    contexts = setup.context_indices(chunk.contexts or [None] * count)
    events = Events(chunk.ids, chunk.keys, chunk.times, contexts, features, scores, outside=outside)
    if given and setup.features and given != setup.features:
        events = events._replace(features=Conversion(given, setup.features)(features))
    return events._replace(
        amounts=table_amounts(
            setup.problem.costs, given or setup.features, features, chunk.amounts
        ),
        baselines=setup.baseline_indices(chunk.baselines or []),
    )


def labels_of(setup: Setup, chunk: LabelChunk) -> Labels:
    values = _label_indices(setup, chunk.values)
    labels = Labels(chunk.ids, chunk.keys, chunk.times, values, np.zeros(len(values)))
    ranks = setup.source_ranks(chunk.sources or [None] * len(values))
    return labels._replace(losses=chunk.losses, ranks=ranks)


def _label_indices(setup: Setup, values: list[str] | list[str | None]) -> Ints:
    known = {value: setup.vocabulary.label_index(value) for value in set(values)}
    known[None] = NO_LABEL
    return np.array([known[value] for value in values], np.int64)

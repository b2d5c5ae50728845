"""Events and labels as columns, on their way to an engine."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from learners.arrays import Array, Bools, Floats, Ints, Reals

NO_TIMESTAMP = -1
"""As Kafka gives it for a record without one."""
NO_BASELINE, NO_SUCH_ACTION = -1, -2
"""The event names no action, or one that there is not. The threshold then stands in."""


class Events(NamedTuple):
    """Events as columns."""

    ids: list[str]
    keys: list[str]
    times: Ints
    contexts: Ints
    features: Reals
    """No columns where there are no models."""
    scores: Floats
    """Precomputed, as messages carry them. NaN where the models are to score the features."""
    timestamps: Ints | None = None
    """Of the Kafka records. A table has none."""
    amounts: Floats | None = None
    """[event, field], for `CostModel.fields`. NaN where an amount is missing."""
    baselines: Ints | None = None
    """The action of the user's present system."""
    unreported: Bools | None = None
    """In a backtest: the history cannot tell this event's label, so its silence means nothing."""
    outside: Floats | None = None
    """The scores that come beside features, laid out as `scores`. NaN where there is none."""
    attachments: list[bytes] | None = None
    """Kept with the decision, only to come back with its outcomes."""


class Labels(NamedTuple):
    """Labels as columns."""

    ids: list[str]
    keys: list[str]
    times: Ints
    values: Ints
    """A label's index, NO_LABEL for a retraction, or COST_ONLY."""
    costs: Floats
    """Zero unless COST_ONLY."""
    timestamps: Ints | None = None
    losses: Floats | None = None
    """The real loss that comes with a label, or NaN."""
    ranks: Ints | None = None
    """Of its source. No label replaces one of a higher rank."""
    broadcast: Bools | None = None
    """Every partition gets this label, so that most will not have its event."""


class Event(NamedTuple):
    """One row of `Events`, without its features and scores."""

    id: str
    key: str
    time: int
    timestamp: int
    context: int
    amounts: Floats | None = None
    """[1, field]."""
    baseline: int = NO_BASELINE
    attachment: bytes = b""

    @classmethod
    def at(cls, events: Events, row: int) -> "Event":
        return cls(
            events.ids[row],
            events.keys[row],
            events.times.item(row),
            _item(events.timestamps, row, NO_TIMESTAMP),
            events.contexts.item(row),
            None if events.amounts is None else events.amounts[row : row + 1],
            _item(events.baselines, row, NO_BASELINE),
            events.attachments[row] if events.attachments else b"",
        )


class Label(NamedTuple):
    """One row of `Labels`, with its cost as `label_prices` leaves it."""

    id: str
    key: str
    time: int
    timestamp: int
    value: int
    rank: int
    cost: float = 0.0
    priced_by: int = 0
    broadcast: bool = False

    @classmethod
    def at(cls, labels: Labels, row: int, priced_by: Ints) -> "Label":
        return cls(
            labels.ids[row],
            labels.keys[row],
            labels.times.item(row),
            _item(labels.timestamps, row, NO_TIMESTAMP),
            labels.values.item(row),
            _item(labels.ranks, row, 0),
            labels.costs.item(row),
            priced_by.item(row),
            _item(labels.broadcast, row, False),
        )


def _item(column: Array | None, row: int, otherwise: Any) -> Any:
    return otherwise if column is None else column.item(row)


class Scores(NamedTuple):
    """What the models say of each event."""

    classes: Floats
    """[event, model, label]."""
    leaves: NDArray[np.uint16]
    has_leaves: Bools
    others: dict[str, Array] | None = None
    """Of a lineup's other models, by their version, "/" and the name of one of those three."""
    features: Reals | None = None
    """As the deployed models read them, where they are to be kept."""


class ScoredBatch(NamedTuple):
    """What an engine takes: events with their scores, labels, and the order of the two."""

    events: Events
    scores: Scores
    labels: Labels
    steps: Ints
    """`i` stands for event i, and `~j` for label j."""

    @property
    def step_times(self) -> Ints:
        times = np.empty(len(self.steps), np.int64)
        times[self.steps >= 0], times[self.steps < 0] = self.events.times, self.labels.times
        return times

    def keeping(self, events: Bools, labels: Bools | None = None) -> "ScoredBatch":
        """With only these events, and these or all labels."""
        labels = np.ones(len(self.labels.ids), bool) if labels is None else labels
        rows = np.flatnonzero(events)
        return ScoredBatch(
            selected(self.events, rows),
            selected(self.scores, rows),
            selected(self.labels, np.flatnonzero(labels)),
            steps_among(self.steps, events, labels),
        )

    def between(self, start: int, end: int) -> "ScoredBatch":
        """With only these steps."""
        before, own = self.steps[:start], self.steps[start:end]
        first = int((before >= 0).sum())
        events = slice(first, first + int((own >= 0).sum()))
        labels = slice(start - first, end - events.stop)
        return ScoredBatch(
            selected(self.events, events),
            selected(self.scores, events),
            selected(self.labels, labels),
            np.where(own >= 0, own - events.start, own + labels.start),
        )


Columns = TypeVar("Columns", Events, Labels, Scores)
Timed = TypeVar("Timed", Events, Labels)


def selected(columns: Columns, rows: slice | Ints) -> Columns:
    return type(columns)(*[_rows_of(column, rows) for column in cast(Sequence[Any], columns)])


def _rows_of(column: Any, rows: slice | Ints) -> Any:
    if isinstance(column, dict):
        return {name: inner[rows] for name, inner in column.items()}
    if isinstance(column, list) and not isinstance(rows, slice):
        return [column[row] for row in rows]
    return None if column is None else column[rows]


def steps_from(labels_before: Ints, labels: int) -> Ints:
    """`ScoredBatch.steps`, given how many labels come before each event."""
    events = np.arange(len(labels_before))
    is_label = np.ones(len(events) + labels, bool)
    is_label[events + labels_before] = False
    steps = np.empty(len(is_label), np.int64)
    steps[events + labels_before] = events
    steps[is_label] = ~np.arange(labels)
    return steps


def steps_among(steps: Ints, events: Bools, labels: Bools) -> Ints:
    """The steps of the chosen events and labels, numbered afresh."""
    is_event = steps >= 0
    chosen = np.empty(len(steps), bool)
    chosen[is_event], chosen[~is_event] = events, labels
    is_event = is_event[chosen]
    return np.where(is_event, is_event.cumsum() - 1, -(~is_event).cumsum())

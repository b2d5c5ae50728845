"""The features to read from a table, and the batches in which its rows come."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.int64]


@dataclass(frozen=True)
class FeatureSpec:
    """The features that the models need."""

    width: int
    names: tuple[str, ...] | None = None
    categories: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """For each categorical feature, its values in the order of their codes."""
    stand_ins: Mapping[int, Callable[[str], str]] = field(default_factory=dict)
    """For a feature whose values may be listed under other names, what gives a value's."""


@dataclass(frozen=True)
class EventChunk:
    """Consecutive rows of a table, as columns."""

    ids: list[str]
    keys: list[str]
    times: Times
    labels: list[str | None]
    label_times: Times
    contexts: list[str | None] | None = None
    features: NDArray[np.floating[Any]] | None = None
    """float32 only if the table's types hold no more than that."""
    scores: NDArray[np.float64] | None = None
    baselines: list[str | None] | None = None
    """The action that the user's present system took."""
    amounts: NDArray[np.float64] | None = None
    """[row, field], for the fields that were asked for. NaN where a cell is empty."""
    losses: NDArray[np.float64] | None = None
    """The real loss that comes with the row's label, or NaN."""
    sources: list[str | None] | None = None
    """Of the row's label."""
    weights: NDArray[np.float64] | None = None
    """How many events the row stands for. NaN where a cell is empty."""
    superseded: "EventChunk | None" = None
    """A row, without features, for each label that came before its event's last."""

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class LabelChunk:
    """Labels in the order of their arrival, as columns."""

    ids: list[str]
    keys: list[str]
    times: Times
    values: list[str]
    losses: NDArray[np.float64] | None = None
    sources: list[str | None] | None = None

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class StreamBatch:
    """Consecutive events of the stream, and the labels that arrive among them."""

    events: EventChunk
    labels: LabelChunk
    labels_before: NDArray[np.int64]
    """For each event, how many of this batch's labels precede it."""

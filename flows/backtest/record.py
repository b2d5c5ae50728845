"""What a finished backtest hands to its summary and its report."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from learners.arrays import Bools, Floats
from learners.problem import FeedbackKind

_IDS_KEPT = 100


@dataclass
class LearnerRecord:
    """How one learner fared in a backtest."""

    name: str
    column: str
    """The column of decisions.parquet with this learner's actions."""
    experts: tuple[str, ...]
    cpu_seconds: float = 0.0
    counts: dict[str, int] = field(default_factory=dict)
    weight_times: list[int] = field(default_factory=list)
    weights: list[Floats] = field(default_factory=list)
    """The experts' weights at those times, averaged over the events' keys."""
    keys: dict[str, dict[str, Any]] = field(default_factory=dict)
    """`Learner.describe` for each key at the end."""


@dataclass
class SetAside:
    """The rows that got no score, which in the job would be dead letters."""

    events: int = 0
    labelled: int = 0
    first_ids: list[str] = field(default_factory=list)

    def add(self, ids: list[str], labelled: Bools) -> None:
        self.events += len(ids)
        self.labelled += int(labelled.sum())
        self.first_ids += ids[: _IDS_KEPT - len(self.first_ids)]


@dataclass
class BacktestRecord:
    """A finished backtest.

    `decisions` has a row per decided event, in time order, with these columns:
    id, key, time, action, probability, probabilities, scores, baseline, decided_by, proposed,
    audit, label_chance, label, label_time, cost and baseline_cost (the last four null where the
    table has no label), risk, and the `column` of each further learner.
    """

    decisions: Path
    table: str
    synthetic: bool
    """The table says that it was generated."""
    models: tuple[str, ...]
    labels: tuple[str, ...]
    actions: tuple[str, ...]
    costs: Floats
    feedback: FeedbackKind
    audit: float
    label_delay: str | None
    learners: list[LearnerRecord]
    """The first is the one that the backtest is about. The paper's learner is always among them
    where it can run."""
    set_aside: SetAside = field(default_factory=SetAside)

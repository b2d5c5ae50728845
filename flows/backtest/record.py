"""What a finished backtest hands to its summary and its report."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from learners.arrays import Floats
from learners.problem import Feedback


@dataclass
class LearnerRecord:
    name: str
    column: str
    """The column of decisions.parquet with this learner's actions."""
    members: tuple[str, ...]
    cpu_seconds: float = 0.0
    counts: dict[str, int] = field(default_factory=dict)
    weight_times: list[int] = field(default_factory=list)
    weights: list[Floats] = field(default_factory=list)
    """The members' weights at those times, averaged over the events' keys."""
    keys: dict[str, dict[str, Any]] = field(default_factory=dict)
    """`Learner.describe` for each key at the end."""


@dataclass
class BacktestRecord:
    """`decisions` has a row per event, in time order, with these columns:

    id, key, time, action, probability, probabilities, scores, baseline, decided_by, proposed,
    audit, label_chance, label, label_time, cost and baseline_cost (the last four null where the
    table has no label), and the `column` of each further learner.
    """

    decisions: Path
    table: str
    synthetic: bool
    """The table says that it was generated."""
    models: tuple[str, ...]
    labels: tuple[str, ...]
    actions: tuple[str, ...]
    costs: Floats
    feedback: Feedback
    audit: float
    label_delay: str | None
    learners: list[LearnerRecord]
    """The first is the one that the backtest is about. The paper's learner is always among them
    where it can run."""

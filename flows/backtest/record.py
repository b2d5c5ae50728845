"""What a finished backtest hands to its summary and its report."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from flows.backtest.blanks import Blanks
from flows.backtest.set_aside import SetAside
from flows.backtest.suspect_blocks import SuspectBlocks
from flows.settings.roles import Roles
from flows.settings.tree import Settings
from flows.settings.vocabulary import Vocabulary
from learners.arrays import Floats
from learners.costs import CostModel
from learners.engine.config import EngineConfig
from learners.problem import FeedbackKind


class Arrival(NamedTuple):
    """A set of models that joined."""

    time: int | None
    """None for the first."""
    version: str
    folder: str | None
    """None for a challenger."""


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
    arrivals: list[Arrival] = field(default_factory=list)
    model_weights: list[dict[str, float]] = field(default_factory=list)
    """By version, the mean weights in the decisions up to each of the `weight_times`."""
    training_seconds: float = 0.0


@dataclass
class BacktestRecord:
    """A finished backtest.

    `decisions` has a row per decided event, in time order, with the columns of `decision_rows`.
    """

    decisions: Path
    table: str
    synthetic: bool
    """The table says that it was generated."""
    has_times: bool
    models: tuple[str, ...]
    vocabulary: Vocabulary
    settings: Settings
    engine: EngineConfig
    label_delay: str | None
    missing_labels: float
    learners: list[LearnerRecord]
    """The first is the one that the backtest is about. The paper's learner is always among them
    where it can run."""
    set_aside: SetAside
    named_baselines: int
    """How many events name the action of the user's present system."""
    blanks: Blanks | None
    """None unless some rows have no label, and the settings take silence for one."""
    warnings: list[str]
    """Of the settings."""
    learned: dict[str, Any] | None = None
    """From `LearnedCollector.finish`."""
    suspect_blocks: SuspectBlocks | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        return self.vocabulary.labels

    @property
    def actions(self) -> tuple[str, ...]:
        return self.vocabulary.actions

    @property
    def roles(self) -> Roles:
        return self.vocabulary.roles

    @property
    def currency(self) -> str | None:
        return self.settings.costs.currency

    @property
    def costs(self) -> CostModel:
        return self.engine.problem.costs

    @property
    def feedback(self) -> FeedbackKind:
        return self.engine.problem.feedback

"""The malware experiment of Anderson and Hespanha's section 6.2, on a prepared download."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from flows.backtest.record import BacktestRecord
from flows.backtest.runner import run_backtest
from flows.errors import JobError
from flows.report.decisions import read_decisions
from flows.settings.setup import check_learner_options
from flows.settings.tree import CostSettings, DecisionSettings, Settings
from flows.training import train_table
from learners.arrays import Floats, Ints
from learners.classifiers.training import training_rounds
from learners.full_feedback.refitted import has_scikit_learn
from producers.ember.output import ORDER_KEY
from producers.ember.tables import STREAM_NAME, TRAIN_NAME
from producers.progress import ProgressBar

FALSE_POSITIVE_COSTS = (1, 5)
"""A false negative costs 1."""
THRESHOLDS = {f"threshold {level}": level for level in (0.25, 0.5, 0.75)}
LEARNERS = ("svm", "mlp", "boltzmann", "adaptive")


@dataclass(frozen=True)
class Experiment:
    """The result of the experiment: what each policy cost on each event."""

    order: str
    synthetic: bool
    models: tuple[str, ...]
    times: Ints
    """Of the labelled events, which alone have a cost."""
    costs: dict[int, dict[str, Floats]]
    """Each event's cost, by the cost of a false positive and by policy."""
    unfitted: list[str]
    """The learners that the stream was too short to fit."""


def run_experiment(
    prepared: Path, settings: Settings, out: Path, progress: ProgressBar
) -> Experiment:
    """Without models in the settings, the paper's three are trained into `out`/models."""
    stream = prepared / STREAM_NAME
    order = _order(stream)
    if not has_scikit_learn():
        raise JobError("the figure's SVM and MLP need scikit-learn: pip install scikit-learn")
    check_learner_options(settings.learner, LEARNERS)
    # Costs, guards and feedback that are set for the job would make it another experiment.
    settings = Settings(
        models=settings.models,
        learner=settings.learner,
        decisions=DecisionSettings(seed=settings.decisions.seed),
    )
    if settings.models.path is None:
        _train(prepared / TRAIN_NAME, out / "models", settings, progress)
        settings = replace(settings, models=replace(settings.models, path=str(out / "models")))
    out.mkdir(parents=True, exist_ok=True)
    costs = {}
    with tempfile.TemporaryDirectory(prefix=".", dir=out) as scratch:
        for cost in FALSE_POSITIVE_COSTS:
            priced = replace(settings, costs=CostSettings(false_positive=cost))
            record = run_backtest(stream, priced, Path(scratch), progress, learners=LEARNERS)
            times, costs[cost] = _event_costs(record)
    unfitted = [
        learner.name
        for learner in record.learners
        if learner.name in ("svm", "mlp") and not learner.weights[-1][0]
    ]
    return Experiment(order, record.synthetic, record.models, times, costs, unfitted)


def _order(stream: Path) -> str:
    try:
        order: bytes = (pq.read_schema(stream).metadata or {})[ORDER_KEY.encode()]
    except (FileNotFoundError, NotADirectoryError, KeyError, pa.ArrowInvalid):
        raise JobError(
            f"{stream.parent} has no {STREAM_NAME} from `boltzflow ember prepare`; "
            "name the folder that was its --out"
        ) from None
    if not (np.asarray(pq.read_table(stream, columns=["label"])["label"]) >= 0).any():
        raise JobError(f"{stream} has no labelled record, so there is no cost to draw")
    return order.decode()


def _train(table: Path, out: Path, settings: Settings, progress: ProgressBar) -> None:
    if not table.exists():
        raise JobError(f"there is no {table} to train on; give --models")
    with progress("Training", training_rounds(1.0)) as advance:
        train_table(table, out, settings, advance=advance)


def _event_costs(record: BacktestRecord) -> tuple[Ints, dict[str, Floats]]:
    columns = {learner.name: learner.column for learner in record.learners}
    times = []
    costs: dict[str, list[Floats]] = {policy: [] for policy in (*THRESHOLDS, *columns)}
    for batch in read_decisions(record, ["time", "scores", *columns.values()]):
        scores, prices, known = batch.mean_scores(), batch.prices(), batch.labels() >= 0
        actions = {name: (scores > level).astype(np.int64) for name, level in THRESHOLDS.items()}
        actions |= {name: batch.actions(column) for name, column in columns.items()}
        times.append(batch.times()[known])
        for policy, taken in actions.items():
            costs[policy].append(prices[known, taken[known]])
    return np.concatenate(times), {name: np.concatenate(parts) for name, parts in costs.items()}

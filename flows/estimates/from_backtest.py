"""A backtest's decisions.parquet as a log."""

from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from flows.errors import JobError
from flows.estimates.log import Log, beliefs
from flows.settings.tree import Settings
from flows.settings.vocabulary import Vocabulary, load_vocabulary
from learners.arrays import Floats, Ints
from learners.problem import FeedbackKind

_COLUMNS = ["action", "probabilities", "scores", "audit", "label_chance", "label", "cost"]


class _Summary(msgspec.Struct):
    labels: tuple[str, ...]
    actions: tuple[str, ...]
    costs: tuple[tuple[float, ...], ...]
    feedback: FeedbackKind


def backtest_log(
    path: Path, settings: Settings, key: str | None, feedback: FeedbackKind | None
) -> Log:
    """`path` is the file or its folder. Costs and feedback are the backtest's unless given."""
    path = path / "decisions.parquet" if path.is_dir() else path
    if not path.exists():
        raise JobError(f"{path} does not exist; give the --out folder of a backtest")
    summary = _read_summary(path.with_name("summary.json"))
    settings = replace(
        settings,
        decisions=replace(settings.decisions, labels=summary.labels, actions=summary.actions),
        costs=replace(settings.costs, matrix=settings.costs.matrix or summary.costs),
    )
    vocabulary = load_vocabulary(settings, None)
    if summary.feedback == "selective" or feedback == "selective":
        # The chances of a label are facts of the log, which no flag changes.
        feedback = summary.feedback
    wanted = pc.field("label").is_valid()
    if key is not None:
        unsharded = pc.replace_substring_regex(pc.field("key"), r"#\d+$", "")
        wanted &= (pc.field("key") == key) | (unsharded == key)
    try:
        table = pq.read_table(path, columns=_COLUMNS, filters=wanted)
        if not table.num_rows:
            whose = "" if key is None else f" of the key {key}"
            raise JobError(f"{path} has no labelled event{whose}")
        return _log(table, vocabulary, feedback or summary.feedback)
    except (pa.ArrowException, ValueError):
        raise JobError(f"{path} is not the decisions.parquet of this backtest") from None


def _read_summary(path: Path) -> _Summary:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Summary)
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise JobError(
            f"the decisions need the backtest's summary.json beside them, for its costs: {error}"
        ) from None


def _log(table: pa.Table, vocabulary: Vocabulary, feedback: FeedbackKind) -> Log:
    def rows(column: str, width: int = -1) -> Floats:
        return np.asarray(pc.list_flatten(table[column]), np.float64).reshape(len(table), width)

    def places(column: str, names: tuple[str, ...]) -> Ints:
        found = pc.index_in(table[column], pa.array(names))
        return np.asarray(found.combine_chunks().to_numpy(zero_copy_only=True), np.int64)

    label_chance = np.asarray(table["label_chance"], np.float64)
    return Log(
        vocabulary,
        feedback,
        belief=beliefs(rows("scores"), len(vocabulary.labels)),
        action=places("action", vocabulary.actions),
        probabilities=rows("probabilities", len(vocabulary.actions)),
        has_feedback=(label_chance == 1) | np.asarray(table["audit"], bool),
        label_chance=label_chance,
        label=places("label", vocabulary.labels),
        paid=np.asarray(table["cost"], np.float64),
    )

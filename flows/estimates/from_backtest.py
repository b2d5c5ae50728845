"""A backtest's decisions.parquet as a log."""

from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from flows.backtest.columns import mean_beliefs
from flows.errors import JobError
from flows.estimates.log import Log, Sides, immature_note, logged_fields
from flows.settings.tree import Settings
from flows.settings.vocabulary import Vocabulary, load_vocabulary
from learners.arrays import Floats, Ints
from learners.batch import NO_LABEL
from learners.problem import FeedbackKind

_COLUMNS = (
    *("action", "baseline", "proposed", "probabilities", "scores"),
    *("audit", "label_chance", "label", "cost"),
)
_NEWER_COLUMNS = (
    "risk",
    "amounts",
    "loss",
    "held_back",
    "proposed_baseline",
    "immature",
    "unreported",
)


class _Named(msgspec.Struct, frozen=True):
    harmless: str | int | None = None
    flagging: tuple[str, ...] | None = None


class _Summary(msgspec.Struct):
    labels: tuple[str, ...]
    actions: tuple[str, ...]
    costs: tuple[tuple[float | str, ...], ...]
    feedback: FeedbackKind
    score_range: tuple[float, float] | None = None
    named: _Named = _Named()


def backtest_log(
    path: Path, settings: Settings, key: str | None, feedback: FeedbackKind | None
) -> Log:
    """`path` is the file or its folder. Costs, roles and feedback default to the backtest's."""
    path = path / "decisions.parquet" if path.is_dir() else path
    if not path.exists():
        raise JobError(f"{path} does not exist; give the --out folder of a backtest")
    summary = _read_summary(path.with_name("summary.json"))
    given = settings.decisions
    settings = replace(
        settings,
        models=replace(
            settings.models, score_range=settings.models.score_range or summary.score_range
        ),
        decisions=replace(
            given,
            labels=summary.labels,
            actions=summary.actions,
            harmless=summary.named.harmless if given.harmless is None else given.harmless,
            flagging=given.flagging or summary.named.flagging,
        ),
        costs=replace(settings.costs, matrix=settings.costs.matrix or summary.costs),
    )
    vocabulary = load_vocabulary(settings, None)
    if feedback is None or {summary.feedback, feedback} & {"selective", "chargeback"}:
        # The chances of a label are facts of the log, which no flag changes.
        feedback = summary.feedback
    # A history has no label for what it blocked, and the holdout is weighed against all blocks.
    wanted = pc.field("action" if feedback == "chargeback" else "label").is_valid()
    if key is not None:
        unsharded = pc.replace_substring_regex(pc.field("key"), r"#\d+$", "")
        wanted &= (pc.field("key") == key) | (unsharded == key)
    try:
        newer = [name for name in _NEWER_COLUMNS if name in pq.read_schema(path).names]
        table = pq.read_table(path, columns=[*_COLUMNS, *newer], filters=wanted)
        if not table.num_rows:
            whose = "" if key is None else f" of the key {key}"
            raise JobError(f"{path} has no labelled event{whose}")
        return _log(table, settings, vocabulary, feedback, summary)
    except (pa.ArrowException, ValueError):
        raise JobError(f"{path} is not the decisions.parquet of this backtest") from None


def _read_summary(path: Path) -> _Summary:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Summary)
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise JobError(
            f"the decisions need the backtest's summary.json beside them, for its costs: {error}"
        ) from None


def _log(
    table: pa.Table,
    settings: Settings,
    vocabulary: Vocabulary,
    feedback: FeedbackKind,
    summary: _Summary,
) -> Log:
    count, costs = len(table), vocabulary.costs
    if "immature" in table.column_names:
        table = table.filter(pc.invert(table["immature"]))
        if not len(table) and feedback != "chargeback":
            raise JobError("no event of this backtest is old enough for its assumed label")

    def rows(column: str, width: int) -> Floats:
        return np.asarray(pc.list_flatten(table[column]), np.float64).reshape(len(table), width)

    def actions(column: str, default: Ints | int = NO_LABEL) -> Ints:
        places = _places(table, column, vocabulary.actions)
        if ((places := np.where(places < 0, default, places)) < 0).any():
            raise ValueError(column)
        return places

    belief = mean_beliefs(table["scores"], len(vocabulary.labels))
    action, baseline, held_back = (
        actions("action"),
        actions("baseline"),
        actions("held_back", costs.allow),
    )
    label, paid = _places(table, "label", vocabulary.labels), _numbers(table, "cost")
    chance, risk = _numbers(table, "label_chance"), _numbers(table, "risk")
    notes: list[str] = []
    if "unreported" in table.column_names and (unknown := table["unreported"].to_numpy().sum()):
        notes.append(
            f"The table cannot tell the labels of {unknown:,} events. These figures use only the "
            "labels that a live job would have had; the backtest's report uses all, and is tighter."
        )
        # The history cannot label these, so no draw can: they are in no sample.
        unreported = np.asarray(table["unreported"], bool)
        chance, held_back = (
            np.where(unreported, 0.0, chance),
            np.where(unreported, costs.allow, held_back),
        )
    asked = (chance == 1) | np.asarray(table["audit"], bool) | (held_back != costs.allow)
    losses = _numbers(table, "loss")
    real = np.full((len(table), len(vocabulary.actions)), np.nan)
    if summary.feedback == "bandit":
        real[np.arange(len(table)), action] = np.where(np.isnan(losses), np.nan, paid)
    else:
        losses = np.where(losses <= settings.costs.max_amount, losses, np.nan)
        real = costs.with_real_losses(real, label, action, losses)
    return Log(
        vocabulary,
        feedback,
        belief,
        action,
        rows("probabilities", len(vocabulary.actions)),
        has_feedback=asked & (label >= 0),
        label_chance=chance,
        label=label,
        paid=paid,
        sides=Sides(
            baseline,
            actions("proposed", baseline),
            actions("proposed_baseline", baseline),
            np.asarray(table["proposed"].is_valid(), bool),
            held_back,
            np.where(np.isnan(risk), costs.risk(belief), risk),
        ),
        amounts=_amounts(table, vocabulary),
        real_costs=real,
        score_range=settings.models.score_ends,
        notes=(*immature_note(count - len(table)), *notes),
    )


def _places(table: pa.Table, column: str, names: tuple[str, ...]) -> Ints:
    """Negative for a null, and throughout if an older backtest lacks the column."""
    if column not in table.column_names:
        return np.full(len(table), NO_LABEL)
    return np.asarray(pc.index_in(table[column], pa.array(names)).fill_null(NO_LABEL), np.int64)


def _numbers(table: pa.Table, column: str) -> Floats:
    if column not in table.column_names:
        return np.full(len(table), np.nan)
    return np.asarray(table[column], np.float64)


def _amounts(table: pa.Table, vocabulary: Vocabulary) -> Floats | None:
    logged = table["amounts"].type if "amounts" in table.column_names else ()
    fields = logged_fields(vocabulary, [field.name for field in logged])
    columns = [np.asarray(pc.struct_field(table["amounts"], [name]), np.float64) for name in fields]
    return np.column_stack(columns) if columns else None

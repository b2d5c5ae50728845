"""The job's own scorer and engine over a table, without Kafka."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flows.backtest.batches import TableBatch, batches_of, without_unscored
from flows.backtest.columns import decision_rows
from flows.backtest.policy_run import PolicyRun
from flows.backtest.record import BacktestRecord, SetAside
from flows.backtest.setups import learner_setups
from flows.errors import JobError
from flows.settings.setup import load_models, wanted_features
from flows.settings.tree import Settings
from flows.state.folder import StateFolder
from flows.state.warm import BACKTEST_STATE
from learners.engine.scoring import NO_SCORE
from producers.progress import ProgressBar
from producers.tables.reader import open_table
from producers.tables.timeline import timeline

_WEIGHT_SAMPLES = 200
_BATCH_EVENTS = 256, 4096
_GROUP_ROWS = 65_536


def run_backtest(
    given: object,
    settings: Settings,
    out: Path,
    progress: ProgressBar,
    *,
    learners: Sequence[str] = (),
    label_delay: str | None = None,
    missing_labels: float = 0.0,
) -> BacktestRecord:
    """Over a table's path, or a data frame.

    Writes decisions.parquet and the first learner's final state, both or neither.
    """
    scorer = load_models(settings)
    wanted = wanted_features(scorer)
    with open_table(given, settings.table, wanted) as table, ExitStack() as stack:
        setups = learner_setups(settings, scorer, table, learners)
        stream = timeline(
            table, label_delay, missing_share=missing_labels, seed=settings.decisions.seed
        )
        _check_replaceable(out / BACKTEST_STATE)
        out.mkdir(parents=True, exist_ok=True)
        staging = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=out)))
        runs: list[PolicyRun] = []
        for setup in setups:
            column = f"action_{setup.learner}" if runs else "action"
            run = PolicyRun(setup, staging / setup.learner, column)
            runs.append(stack.enter_context(closing(run)))
        size = min(max(table.rows // _WEIGHT_SAMPLES, _BATCH_EVENTS[0]), _BATCH_EVENTS[1])
        batches = chain.from_iterable(batches_of(setups[0], one, size) for one in stream)
        set_aside = SetAside()
        with progress("Deciding", table.rows) as advance:
            _write(staging / "decisions", _decide(batches, runs, table.rows, advance, set_aside))
        records = [run.finish() for run in runs]
        runs[0].save_learners()
        shutil.rmtree(out / BACKTEST_STATE, ignore_errors=True)
        runs[0].state.path.rename(out / BACKTEST_STATE)
        decisions = (staging / "decisions").replace(out / "decisions.parquet")
    vocabulary = setups[0].vocabulary
    return BacktestRecord(
        decisions,
        table.path.name,
        table.synthetic,
        scorer.names
        if scorer
        else tuple(f"score {n + 1}" for n in range(setups[0].problem.models)),
        vocabulary.labels,
        vocabulary.actions,
        vocabulary.costs,
        settings.feedback.kind,
        settings.feedback.audit,
        label_delay,
        records,
        set_aside,
    )


def _check_replaceable(state: Path) -> None:
    folder = StateFolder(state)
    if state.exists() and (not folder.identity_file.exists() or not folder.identity().is_backtest):
        raise JobError(f"{state} is not a backtest's and would be replaced; choose another --out")


def _decide(
    batches: Iterable[TableBatch],
    runs: list[PolicyRun],
    rows: int,
    advance: Callable[[int], None],
    set_aside: SetAside,
) -> Iterator[pa.RecordBatch]:
    done = 0
    for whole in batches:
        batch, count = without_unscored(whole, set_aside), len(whole.truth)
        made = [run.decide(batch.scored) for run in runs]
        if len(batch.truth):
            if (done + count) * _WEIGHT_SAMPLES // rows > done * _WEIGHT_SAMPLES // rows:
                for run in runs:
                    run.sample_weights(batch.scored)
            yield decision_rows(batch, runs, made)
        done += count
        advance(count)
    if set_aside.events == done:
        raise JobError(f"no row can be decided: {NO_SCORE}")


def _write(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    group = [next(batches)]
    with pq.ParquetWriter(path, group[0].schema, compression="zstd") as writer:
        for batch in batches:
            if sum(map(len, group)) >= _GROUP_ROWS:
                writer.write_table(pa.Table.from_batches(group))
                group = []
            group.append(batch)
        writer.write_table(pa.Table.from_batches(group))

"""The job's own scorer and engine over a table, without Kafka."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flows.backtest.batches import TableBatch, batches_of, without_refused
from flows.backtest.blanks import Blanks, read_blanks
from flows.backtest.censoring import names_actions
from flows.backtest.columns import decision_rows
from flows.backtest.learned import LearnedCollector
from flows.backtest.maturity import matured, with_clocks
from flows.backtest.policy_run import PolicyRun
from flows.backtest.record import BacktestRecord
from flows.backtest.set_aside import SetAside
from flows.backtest.setups import WITHOUT_RETRAINING, cost_columns, learner_setups
from flows.backtest.suspect_blocks import BlockTally
from flows.backtest.swaps import Swap, SwapSchedule
from flows.errors import JobError
from flows.settings.setup import Setup, load_models, wanted_features
from flows.settings.tree import Settings
from flows.settings.vocabulary import labelling
from flows.state.folder import StateFolder
from flows.state.warm import BACKTEST_STATE
from learners.batch import NO_LABEL
from learners.classifiers.scorers import Scorers
from learners.engine.inputs import Events, Scores
from learners.engine.scoring import score
from producers.progress import ProgressBar
from producers.tables.chunks import StreamBatch
from producers.tables.reader import Table, open_table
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
    swaps: Sequence[Swap] = (),
    labels: object = None,
) -> BacktestRecord:
    """Over a table's path, or a data frame. `labels` is a second one, with the labels by id.

    Writes decisions.parquet and the first learner's final state, both or neither.
    """
    scorer = load_models(settings)
    schedule = SwapSchedule(swaps, settings, scorer)
    wanted, fields = wanted_features(schedule.features), cost_columns(settings, schedule.features)
    scorers = Scorers(scorer, features=schedule.features) if scorer else None
    labelled = labelling(settings, scorer.class_names if scorer else None, labels)
    with ExitStack() as stack:
        table = stack.enter_context(
            open_table(given, settings.table, wanted, fields, settings.models.score_range, labelled)
        )
        setups = learner_setups(settings, scorers, table, learners)
        ignored: list[str] = []
        setups[0].outside.warn = ignored.append
        stream = timeline(
            table, label_delay, missing_share=missing_labels, seed=settings.decisions.seed
        )
        _check_replaceable(out / BACKTEST_STATE)
        out.mkdir(parents=True, exist_ok=True)
        staging = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=out)))
        runs: list[PolicyRun] = []
        for setup in setups:
            is_again = runs and setup.learner == setups[0].learner
            name = WITHOUT_RETRAINING if is_again else setup.learner
            run = PolicyRun(setup, staging / name, name, f"action_{name}" if runs else "action")
            runs.append(stack.enter_context(closing(run)))
        blanks = _blanks(setups[0], table, missing_labels, progress)
        replay = _Replay(runs, table, blanks, schedule)
        with progress("Deciding", table.rows) as advance:
            _write(staging / "decisions", replay.rows(stream, advance))
        records = [run.finish() for run in runs]
        learned = replay.learned.finish(runs[0].engines)
        if blanks:
            draft = (staging / "decisions").rename(staging / "draft")
            _write(staging / "decisions", matured(draft, runs[0]))
        runs[0].save_learners()
        shutil.rmtree(out / BACKTEST_STATE, ignore_errors=True)
        runs[0].state.path.rename(out / BACKTEST_STATE)
        decisions = (staging / "decisions").replace(out / "decisions.parquet")
    return BacktestRecord(
        decisions,
        table.path.name,
        table.synthetic,
        table.has_times,
        scorer.names
        if scorer
        else tuple(f"score {n + 1}" for n in range(setups[0].problem.models)),
        setups[0].vocabulary,
        settings,
        setups[0].engine,
        label_delay,
        missing_labels,
        records,
        replay.set_aside,
        replay.named_baselines,
        blanks,
        setups[0].warnings(len(runs[0].engines)) + schedule.warnings(setups[0]) + ignored,
        learned,
        replay.blocks.finish(),
    )


def _check_replaceable(state: Path) -> None:
    folder = StateFolder(state)
    if state.exists() and (not folder.identity_file.exists() or not folder.identity().is_backtest):
        raise JobError(f"{state} is not a backtest's and would be replaced; choose another --out")


def _blanks(setup: Setup, table: Table, missing: float, progress: ProgressBar) -> Blanks | None:
    complete = table.label_counts.total() == table.rows and not missing
    if complete or setup.engine.ledger.assumed_label == NO_LABEL:
        return None

    def batches() -> Iterator[TableBatch]:
        with progress("Reading the labels", table.rows) as advance:
            for part in timeline(table):
                for batch in batches_of(setup, part, _BATCH_EVENTS[1]):
                    yield without_refused(setup, batch, SetAside())
                    advance(len(batch.truth))

    return read_blanks(setup, table, batches())


class _Replay:
    """Gives a table's stream to every learner, and counts what it meets on the way."""

    def __init__(
        self, runs: list[PolicyRun], table: Table, blanks: Blanks | None, schedule: SwapSchedule
    ) -> None:
        self._runs, self._rows, self._blanks, self._schedule = runs, table.rows, blanks, schedule
        self.set_aside, self.named_baselines = SetAside(), 0
        self.learned = LearnedCollector(runs[0].setup)
        self.blocks = BlockTally(runs[0].setup, named=names_actions(runs[0].setup, table))

    def rows(
        self, stream: Iterable[StreamBatch], advance: Callable[[int], None]
    ) -> Iterator[pa.RecordBatch]:
        runs, rows, setup, done = self._runs, self._rows, self._runs[0].setup, 0
        size = min(max(rows // _WEIGHT_SAMPLES, _BATCH_EVENTS[0]), _BATCH_EVENTS[1])
        parts = (batches_of(setup, one, size, self._schedule.times, self._score) for one in stream)
        for whole in chain.from_iterable(parts):
            batch, count = without_refused(setup, whole, self.set_aside), len(whole.truth)
            if self._blanks:
                batch = self._blanks.filled(setup, batch)
            if (named := batch.scored.events.baselines) is not None:
                self.named_baselines += int((named >= 0).sum())
            made = [run.decide(batch) for run in runs]
            self.learned.add(batch)
            if len(batch.truth):
                self.blocks.add(batch)
                if (done + count) * _WEIGHT_SAMPLES // rows > done * _WEIGHT_SAMPLES // rows:
                    for run in runs:
                        run.sample_weights(batch.scored)
                decided = decision_rows(batch, runs, made)
                yield with_clocks(decided, runs[0], made[0]) if self._blanks else decided
            done += count
            advance(count)
        if self.set_aside.events == done:
            raise JobError(f"no row can be decided: {'; '.join(self.set_aside.causes)}")

    def _score(self, events: Events) -> Scores:
        """By the models that are deployed at the first event. Each run adds its own others."""
        for folder, scorer in self._schedule.due(events.times[0]) if len(events.ids) else ():
            for run in self._runs:
                run.swap(scorer, str(folder), int(events.times[0]))
            self.learned = LearnedCollector(self._runs[0].setup)
        return score(self._runs[0].setup.scorers, self._runs[0].setup.problem, events)


def _write(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    group = [next(batches)]
    schema = group[0].schema
    # Ids and numbers seldom repeat, and make a smaller file without a dictionary.
    names = [field.name for field in schema if field.type == pa.string() and field.name != "id"]
    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=names) as writer:
        for batch in batches:
            if sum(map(len, group)) >= _GROUP_ROWS:
                writer.write_table(pa.Table.from_batches(group))
                group = []
            group.append(batch)
        writer.write_table(pa.Table.from_batches(group))

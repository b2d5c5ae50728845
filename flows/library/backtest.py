"""`boltzflow.backtest`."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any, Unpack

import pyarrow as pa
import pyarrow.parquet as pq

from flows.backtest.runner import run_backtest
from flows.library.options import (
    Config,
    Location,
    Options,
    as_input_errors,
    duration_text,
    settings_from,
)
from flows.report.evaluation import Evaluation, evaluate
from flows.report.page import report, write_results
from flows.report.summary import summary
from producers.messages.times import Time, milliseconds
from producers.progress import silent

log = logging.getLogger(__name__)


class BacktestResult:
    """What `backtest` found. A notebook shows it as the report."""

    decisions: pa.Table
    """A row per event, as in decisions.parquet."""
    summary: dict[str, Any]
    """The content of summary.json."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation, self.summary = evaluation, summary(evaluation)
        with pa.OSFile(str(evaluation.record.decisions)) as file:
            self.decisions = pq.read_table(file)

    @cached_property
    def report(self) -> str:
        """The content of report.html."""
        return report(self._evaluation, self.summary)

    def __repr__(self) -> str:
        return f"<BacktestResult: {self.summary['verdict']['title']}. {self.summary['headline']}>"

    def _repr_html_(self) -> str:
        # In a frame, or the report's styles would change the whole notebook.
        return (
            f'<iframe srcdoc="{escape(self.report)}" title="Backtest report" '
            'sandbox="allow-scripts" style="width: 100%; height: 800px; border: 0"></iframe>'
        )


def backtest(
    table: object,
    models: Location | None = None,
    *,
    labels: object = None,
    label_delay: str | timedelta | None = None,
    missing_labels: float = 0.0,
    learner: str | Sequence[str] | None = None,
    shards: int | None = None,
    partitions: int | None = None,
    swaps: Mapping[Time, Location] | None = None,
    out: Location | None = None,
    config: Config = None,
    **options: Unpack[Options],
) -> BacktestResult:
    """Run the job's engine over history, and work out what it would have saved.

    `table` is a path, or a pandas, Polars or Arrow table. `labels` is a second one that has the
    labels, by id. Several learners are compared, and the first is reported on. `swaps` has the
    models to change to, by time. With `out`, it also writes the folder that the command writes,
    which serves as a warm start.
    """
    if isinstance(label_delay, timedelta):
        label_delay = duration_text(label_delay)
    learner = () if learner is None else learner
    named = {"models": models, "shards": shards, "partitions": partitions}
    with as_input_errors(), tempfile.TemporaryDirectory() as scratch:
        record = run_backtest(
            table,
            settings_from(config, options, {}, **named),
            Path(out or scratch),
            silent,
            learners=[learner] if isinstance(learner, str) else list(learner),
            label_delay=None if label_delay is None else str(label_delay),
            missing_labels=missing_labels,
            swaps=[(milliseconds(time), Path(folder)) for time, folder in (swaps or {}).items()],
            labels=labels,
        )
        result = BacktestResult(evaluation := evaluate(record))
    if out:
        write_results(evaluation, Path(out))
    for warning in result.summary["warnings"]:
        log.warning("%s", warning)
    return result

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flows.backtest.runner import run_backtest
from flows.cli.console import progress_bar
from flows.report.evaluation import evaluate
from flows.report.page import write_results
from flows.settings.loading import load_settings


@pytest.fixture(scope="session")
def backtest(tmp_path_factory):
    """Evaluates a real backtest of these columns. Settings are named like `costs.matrix`."""

    def run(
        columns, settings=None, *, learners=("boltzmann",), delay="1h", synthetic=False, **more
    ):
        folder = tmp_path_factory.mktemp("backtest")
        marks = {"boltzflow.synthetic": "true"} if synthetic else None
        pq.write_table(pa.table(columns, metadata=marks), folder / "history.parquet")
        record = run_backtest(
            folder / "history.parquet",
            load_settings(None, settings or {}),
            folder,
            progress_bar,
            learners=learners,
            label_delay=delay,
            **more,
        )
        return evaluate(record)

    return run


@pytest.fixture(scope="session")
def drifting():
    """An event an hour from 2024 on. After the first third, the scores point the wrong way."""
    rows, random = 3000, np.random.default_rng(0)
    labels = (random.random(rows) < 0.3).astype(int)
    told = np.where(np.arange(rows) < rows // 3, labels, 1 - labels)
    scores = np.clip(0.1 + 0.8 * told + random.normal(0, 0.2, rows), 0.001, 0.999)
    times = np.datetime64("2024-01-01", "ms") + np.arange(rows) * np.timedelta64(1, "h")
    return {"time": times, "label": labels, "scores": scores}


@pytest.fixture
def opened(browser):
    """Writes an evaluation's results, and opens its report. The page has the summary as `facts`."""

    def open_report(evaluation, **options):
        folder = evaluation.record.decisions.parent
        facts = write_results(evaluation, folder)
        page = browser.open(folder / "report.html", **{"height": 800} | options)
        page.facts = facts
        return page

    return open_report

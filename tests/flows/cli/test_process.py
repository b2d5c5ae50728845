"""A backtest in a new interpreter, where nothing has been imported for it."""

import re

import numpy as np
import pyarrow as pa
import pytest

from tests.support.command import boltzflow
from tests.support.tables import parquet

pytestmark = pytest.mark.slow


@pytest.fixture
def table(tmp_path):
    """Without pandas, Arrow has no Python value for a nanosecond."""
    rows = np.arange(200)
    times = pa.array(1_700_000_000 * 10**9 + rows * (10**12 + 1), pa.timestamp("ns"))
    return parquet(tmp_path / "t", time=times, label=rows % 2, scores=rows / 200)


def test_it_imports_neither_pandas_nor_scikit_learn(table, tmp_path):
    result = boltzflow("backtest", table, "--out", tmp_path, fresh=True, PYTHONVERBOSE="1")
    loaded = set(re.findall(r"^import '(\w+)", result.stderr, re.MULTILINE))
    assert loaded & {"pyarrow", "pandas", "sklearn"} == {"pyarrow"}


@pytest.mark.parametrize("flags", [["--learner", "SVM"], []])
def test_a_learner_that_needs_scikit_learn_gets_it(flags, table, tmp_path):
    config = tmp_path / "boltzflow.toml"
    config.write_text("[learner]\nrefit_every = 50\n" + 'name = "svm"' * (not flags))
    result = boltzflow("backtest", table, "--out", tmp_path, "--config", config, *flags, fresh=True)
    assert re.search(r"svm +cost per event", result.stdout)

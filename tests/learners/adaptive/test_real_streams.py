"""The costs that `adaptive` must stay under on the real streams, and its risk there."""

import argparse

import numpy as np
import pytest

from benchmarks.histories import Tables
from benchmarks.payments import DAY, charged_back, cost_ratio, risk_errors
from tests.support import command
from tests.support.adaptive import RATIOS, cost_matrix, costs_by_amount
from tests.support.real_data import real_file

pytestmark = pytest.mark.slow


def scored(folders, name, delay=None, field=None):
    """The stream under models trained with the defaults, and one of its features."""
    training, stream = (real_file(f"{name}-{part}.parquet") for part in ("train", "stream"))
    models = folders.mktemp(name) / "models"
    command.boltzflow("train", training, "--out", models)
    tables = Tables(
        argparse.Namespace(config=None, models=models, stream=stream, label_delay=delay)
    )
    columns = [tables.feature_names.index(field)] if field else []
    amounts, history = tables.stream(lambda features: features[:, columns].astype(float))
    return history, np.concatenate(amounts)


@pytest.fixture(scope="module")
def flights(tmp_path_factory):
    return scored(tmp_path_factory, "flights", field="distance")


@pytest.fixture(scope="module")
def android(tmp_path_factory):
    return scored(tmp_path_factory, "android", delay="7d")


def test_flights_in_money(flights):
    history, distance = flights
    assert cost_ratio(history, history.rows(costs_by_amount(0.002), amounts=distance)) <= 0.83


@pytest.mark.parametrize("seed", range(3))
def test_android_on_chargebacks(android, seed):
    run = charged_back(android[0], cost_matrix(1, 5), 7 * DAY, 14 * DAY, 0.01, seed)
    assert run.ratio <= 0.35
    assert (risk_errors(android[0], run.risk) < 0.5).all()


def test_flights_on_chargebacks_that_take_months(flights):
    history = flights[0]
    delays = np.random.default_rng(0).integers(DAY, 60 * DAY, len(history.times))
    run = charged_back(history, cost_matrix(5, 1), delays, 90 * DAY, 0.01)
    assert run.ratio <= 1.03
    assert (risk_errors(history, run.risk) <= 1.005).all()


@pytest.mark.parametrize("name", ["android", "flights"])
def test_the_risk_beats_the_score(name, request):
    history = request.getfixturevalue(name)[0]
    for case in (history, history.without_leaves()):
        for costs in RATIOS:
            assert (risk_errors(case, case.rows(cost_matrix(*costs)).risk) < 0.95).all()

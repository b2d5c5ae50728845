"""Models as teams have them, through a backtest, the library and the job."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import boltzflow
from boltzflow import Engine, InputError
from tests.support.jobs import Deployment
from tests.support.other_models import (
    WORDS,
    catboost_classifier,
    payments,
    with_categories,
    xgboost_classifier,
)

CASES = Path(__file__).parent / "model_cases"
TIER = {"models": {"categories": ["tier"]}}
FRAME, LABELS = payments(1, 3000)
FRAME.loc[::9, "shop"] = "new"
FRAME["country"] = FRAME.country.replace("", "?")
EVENTS = json.loads(FRAME.to_json(orient="records", double_precision=15))


def backtest(case, **options):
    return boltzflow.backtest(CASES / case / "t.csv", CASES / case / "models", **options)


def scores_in(result):
    return np.array(result.decisions["scores"].to_pylist())


def expected_of(case):
    return pd.read_csv(CASES / case / "expected.csv").to_numpy()


@pytest.mark.parametrize("case", ["ordered-category", "word-and-integer-categories"])
def test_categories_are_found(case):
    np.testing.assert_allclose(scores_in(backtest(case)), expected_of(case))


def test_the_setting_names_a_column_in_doubt_and_a_saved_engine_remembers_it(tmp_path):
    case = "categories-on-wrong-column"
    with pytest.raises(InputError, match=r"may be tier or channel: .* models\.categories"):
        backtest(case)
    np.testing.assert_allclose(scores_in(backtest(case, config=TIER)), expected_of(case))
    Engine(CASES / case / "models", config=TIER).save(tmp_path / "saved")
    decision = Engine.load(tmp_path / "saved").decide("a", {"tier": 20, "channel": 2})
    np.testing.assert_allclose(decision.scores, expected_of(case)[0], atol=1e-6)


def test_an_old_model_and_an_mlflow_folder_are_scored():
    np.testing.assert_allclose(scores_in(backtest("old-model")), [[0.269], [0.731]], atol=1e-3)
    assert scores_in(backtest("mlflow-folder"))[0, 0] == pytest.approx(0.8966397)


def test_a_git_lfs_pointer_is_named():
    with pytest.raises(InputError, match=r"m\.txt is a Git LFS pointer"):
        backtest("lfs-pointer")


def test_rows_without_a_score_are_set_aside():
    result = backtest("not-a-number-score")
    assert (result.summary["set_aside"]["events"], len(result.decisions)) == (28, 172)
    assert np.isfinite(scores_in(result)).all()


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """By library, a model's file and its own scores of `FRAME`."""
    folder, (frame, labels) = tmp_path_factory.mktemp("models"), payments()
    past = with_categories(frame)
    (extreme := xgboost_classifier().fit(past, labels)).save_model(folder / "x.ubj")
    cat = catboost_classifier(cat_features=[*WORDS, "mcc"], iterations=30).fit(frame, labels)
    cat.save_model(folder / "c.json", format="json")
    known = FRAME.assign(shop=FRAME.shop.replace("new", None))[past.columns].astype(past.dtypes)
    return {
        "xgboost": (folder / "x.ubj", extreme.predict_proba(known)[:, 1]),
        "catboost": (folder / "c.json", cat.predict_proba(FRAME, thread_count=1)[:, 1]),
    }


def test_a_backtest_swaps_between_libraries(libraries):
    (first, before), (second, after) = libraries.values()
    table = FRAME.assign(label=LABELS, time=1_700_000_000_000 + 1000 * FRAME.index)[:400]
    scores = scores_in(boltzflow.backtest(table, first, swaps={int(table.time[200]): second}))
    np.testing.assert_allclose(scores[:, 0], [*before[:200], *after[200:400]], atol=1e-6)


@pytest.mark.parametrize("library", ["xgboost", pytest.param("catboost", marks=pytest.mark.slow)])
def test_an_engine_retrains_explains_and_is_saved(libraries, library, tmp_path):
    path, expected = libraries[library]
    engine, ids = Engine(path, retrain=True), FRAME.index.astype(str)
    for part in np.split(np.arange(len(FRAME)), 6):
        times = 1_700_000_000_000 + 1000 * part
        decided = engine.decide_many(FRAME.iloc[part].assign(id=ids[part], time=times))
        np.testing.assert_allclose(
            np.ravel(decided["scores"].to_pylist()), expected[part], atol=1e-6
        )
        engine.learn_many(pd.DataFrame({"id": ids[part], "label": LABELS[part], "time": times[-1]}))
    engine.save(tmp_path / "saved")
    engine = Engine.load(tmp_path / "saved")
    decision = engine.decide("next", EVENTS[1])
    assert decision.scores[0] == pytest.approx(expected[1], abs=1e-6)
    assert len(decision.model_weights) == 2
    reasons = engine.explain(EVENTS[1])
    changes = {each.feature: each.change for each in reasons.contributions}
    assert reasons.typical + sum(changes.values()) == pytest.approx(expected[1], abs=1e-4)
    assert "shop" in changes
    assert reasons.learned


@pytest.mark.slow
def test_the_job_checks_swaps_recovers_and_explains(kafka, libraries, tmp_path):
    (first, before), (second, after) = libraries.values()
    messages = [{"id": str(n), "features": features} for n, features in enumerate(EVENTS[:60])]
    with Deployment(kafka, tmp_path) as job:
        job.send(messages[:30])
        assert "5 features" in job.command("check", "--models", first).stdout
        job.run_to_end("--models", first)
        job.command("swap", second)
        job.send(messages[30:])
        job.run_to_end("--models", first)
        scores = {one["id"]: one["scores"][0] for one in job.read("decisions")}
        expected = [*before[:30], *after[30:60]]
        np.testing.assert_allclose([scores[str(n)] for n in range(60)], expected, atol=1e-6)
        for name in ("1", "31"):
            assert "from a typical" in job.command("explain", name).stdout


@pytest.mark.slow
def test_a_swap_takes_the_jobs_setting_for_categories(kafka, tmp_path):
    case = "categories-on-wrong-column"
    (config := tmp_path / "tier.toml").write_text('[models]\ncategories = ["tier"]\n')
    with Deployment(kafka, tmp_path) as job:
        job.run_to_end("--models", CASES / "ordered-category/models", "--config", config)
        job.command("swap", CASES / case / "models", "--alone")
        job.send([{"id": "a", "features": {"tier": 20, "channel": 2}}])
        job.run_to_end("--models", CASES / "ordered-category/models")
        np.testing.assert_allclose(
            job.read("decisions")[0]["scores"], expected_of(case)[0], atol=1e-6
        )

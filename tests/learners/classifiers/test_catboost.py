"""CatBoost's models against CatBoost itself. Reading a .cbm takes a second, so most are JSON."""

import sys
import tempfile
from pathlib import Path

import catboost
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from learners.classifiers import catboost_export
from learners.classifiers.scorer import load_scorer
from learners.errors import LearnerError
from tests.support.models import examples
from tests.support.other_models import WORDS, assert_scores, catboost_classifier, payments, rows_of

pytestmark = pytest.mark.usefixtures("no_fallback")

CATEGORIES = [*WORDS, "mcc"]
KINDS = [
    {},
    {"nan_mode": "Max"},
    {"one_hot_max_size": 5},
    {"grow_policy": "Depthwise"},
    {"grow_policy": "Lossguide", "max_leaves": 9},
    {
        "simple_ctr": ["Buckets", "BinarizedTargetMeanValue"],
        "combinations_ctr": ["Buckets", "Counter"],
    },
]


def loaded(model, **options):
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(f"{folder}/model.json", format="json")
        return load_scorer(Path(folder), **options)


def unseen(classes=2):
    frame = payments(seed=99, rows=300, classes=classes)[0]
    frame.loc[::7, "shop"], frame.loc[::11, "mcc"], frame.loc[::13, "amount"] = "new", 41, np.nan
    return frame


def assert_as_catboost(scorer, model, frame):
    expected = model.predict_proba(frame, thread_count=1)
    expected /= expected.sum(axis=1, keepdims=True)
    return assert_scores(scorer, rows_of(frame, scorer), expected, tolerance=1e-9)


@settings(max_examples=5)
@given(st.integers(0, 9), st.sampled_from(KINDS), st.integers(0, 3), st.booleans())
def test_every_kind_of_model_scores_as_in_catboost(seed, kind, loss, compiled):
    loss = ["Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll"][loss]
    model = catboost_classifier(cat_features=CATEGORIES, loss_function=loss, **kind)
    model.fit(*payments(seed, classes=3 if "Multi" in loss else 2))
    model.set_scale_and_bias(1.5, [0.3, -0.1, 0][: 3 if "Multi" in loss else 1])
    assert_as_catboost(loaded(model, compiled=compiled), model, unseen())


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
def test_a_binary_file_with_combinations_of_categories_scores_as_in_catboost(tmp_path, seed):
    model = catboost_classifier(cat_features=CATEGORIES, iterations=200, max_ctr_complexity=4)
    frame, labels = payments(seed, rows=300)
    model.set_params(**KINDS[seed % 3]).fit(frame, labels).save_model(tmp_path / "model.cbm")
    scorer = load_scorer(tmp_path)
    assert max(map(len, scorer.parse(0).derived.sources)) > 1
    leaves = assert_as_catboost(scorer, model, frame := unseen())
    np.testing.assert_array_equal(leaves, model.calc_leaf_indexes(frame, thread_count=1))


def test_values_near_borders_and_integer_categories_go_as_in_catboost():
    rows, labels = examples()
    rows[:, 5] = np.nan_to_num(rows[:, 5])

    def as_objects(rows):
        return np.column_stack([rows[:, :4].astype(object), rows[:, 4:].astype(int).astype(object)])

    model = catboost_classifier(cat_features=[4, 5], iterations=30).fit(as_objects(rows), labels)
    scorer, rows = loaded(model), rows.astype(float)
    for column, borders in model.get_borders().items():
        edges = np.array([0, *borders], "f4")
        halfway = (edges.astype(float) + np.nextafter(edges, np.inf)) / 2
        near = [*edges, *halfway, *np.nextafter(halfway, -np.inf), *np.nextafter(halfway, np.inf)]
        rows[: len(near), column] = near
    rows[::9, 4:] = 17, 300
    assert scorer.feature_names is None
    assert_scores(scorer, rows, model.predict_proba(as_objects(rows)), tolerance=1e-9)


@pytest.mark.parametrize("names", [["legit", "fraud"], ["low", "mid", "high"]], ids=str)
def test_classes_are_named_and_can_be_put_in_order(tmp_path, caplog, names):
    frame, labels = payments(classes=len(names))
    model = catboost_classifier(cat_features=CATEGORIES).fit(frame, np.array(names)[labels])
    model.save_model(tmp_path / "model.json", format="json")
    as_saved = load_scorer(tmp_path)
    assert as_saved.class_names == tuple(sorted(names))
    assert ("list them in classes.json" in caplog.text) == (len(names) == 2)
    (tmp_path / "classes.json").write_text(str(names).replace("'", '"'))
    scorer = load_scorer(tmp_path)
    expected = model.predict_proba(frame)[:, [sorted(names).index(name) for name in names]]
    assert_scores(scorer, rows_of(frame, scorer), expected)
    assert scorer.class_names == tuple(names)
    assert scorer.version != as_saved.version


def test_categories_have_their_names_where_those_were_saved(tmp_path):
    frame, labels = payments()
    model = catboost_classifier(cat_features=CATEGORIES, iterations=30).fit(frame, labels)
    pool = catboost.Pool(frame, cat_features=CATEGORIES)
    model.save_model(tmp_path / "model.json", format="json", pool=pool)
    scorer = load_scorer(tmp_path)
    assert {*scorer.categories[1]} == {*frame.shop}
    assert_as_catboost(scorer, model, unseen())


def test_a_model_of_numbers_with_focal_loss_needs_no_extra_as_json(monkeypatch):
    rows, labels = examples()
    model = catboost_classifier(loss_function="Focal:focal_alpha=0.3;focal_gamma=2").fit(
        rows, labels
    )
    monkeypatch.setitem(sys.modules, "clickhouse_cityhash.cityhash", None)
    assert_scores(loaded(model), rows, model.predict_proba(rows), tolerance=1e-9)


def test_a_regressor_is_refused():
    model = catboost.CatBoostRegressor(2, thread_count=1, verbose=0, allow_writing_files=False)
    with pytest.raises(LearnerError, match="cannot be used: its loss is 'RMSE'"):
        loaded(model.fit(*examples()))


@pytest.mark.slow
def test_text_features_are_refused(tmp_path):
    frame, labels = payments()
    frame["note"] = frame.shop + " by " + frame.card
    model = catboost_classifier(text_features=["note"]).fit(frame[["amount", "note"]], labels)
    model.save_model(tmp_path / "model.cbm")
    with pytest.raises(LearnerError, match="cannot be used: it has text or embedding features"):
        load_scorer(tmp_path)


@pytest.mark.slow
def test_a_file_that_catboost_cannot_read_is_damaged(tmp_path):
    (tmp_path / "model.cbm").write_bytes(b"CBM1" + b"\xff" * 99)
    with pytest.raises(LearnerError, match=r"model\.cbm is damaged: CatBoost cannot read it"):
        load_scorer(tmp_path)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    model = catboost_classifier(cat_features=CATEGORIES).fit(*payments())
    model.save_model(tmp_path / "model.cbm")
    monkeypatch.setattr(catboost_export, "find_spec", lambda name: None)
    monkeypatch.setitem(sys.modules, "clickhouse_cityhash.cityhash", None)
    for load in (lambda: load_scorer(tmp_path), lambda: loaded(model)):
        with pytest.raises(LearnerError, match=r"pip install 'boltzflow\[catboost\]'"):
            load()

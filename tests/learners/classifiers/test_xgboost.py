"""XGBoost's models against XGBoost itself."""

import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from learners.classifiers.kernel import forest
from learners.classifiers.scorer import load_scorer
from learners.errors import LearnerError
from tests.support.models import examples
from tests.support.other_models import (
    assert_scores,
    payments,
    rows_of,
    with_categories,
    xgboost_classifier,
)

OLD = Path(__file__).parent / "old_xgboost"
KINDS = [
    {},
    {"booster": "dart", "rate_drop": 0.4},
    {"num_parallel_tree": 3, "subsample": 0.6},
    {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 12},
    {"gamma": 1e6},
    {"base_score": 0.03},
]
TYPES = ["q"] * 4 + ["c"] * 2


def loaded(model, name="model.json", **options):
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(Path(folder, name))
        return load_scorer(Path(folder), **options)


def near_thresholds(model, dtype):
    trees = model.get_booster().get_dump(dump_format="json")
    edges = np.array(["0", *re.findall(r'"split_condition": ([-\d][^,]*)', "".join(trees))], "f4")
    below = np.nextafter(edges, -np.inf)
    halfway = (edges.astype(float) + below) / 2
    near = [edges, below, halfway, np.nextafter(halfway, -np.inf), np.nextafter(halfway, np.inf)]
    random, rows = np.random.default_rng(0), examples(seed=100, rows=256)[0].astype(float)
    rows[:60, :4] = random.choice([np.nan, -0.0, 1e-36, -1e-36, -1e-44, 3e38, -3e38], (60, 4))
    rows[60:200, :4] = random.choice(np.concatenate(near), (140, 4))
    rows[::3, 4:] = random.choice([np.nan, -1, 0, 7, 32, 201, 2**24, 2**31], (86, 2))
    return rows.astype(dtype)


@pytest.mark.usefixtures("no_fallback")
@settings(max_examples=12)
@given(st.data(), st.sampled_from([2, 2, 3]), st.sampled_from(KINDS), st.booleans())
def test_every_kind_of_model_scores_as_in_xgboost(data, classes, kind, compiled):
    method = data.draw(
        st.sampled_from(
            [
                {"feature_types": TYPES},
                {"feature_types": TYPES, "max_cat_to_onehot": 99},
                # Pruning leaves unused nodes in the file.
                {"tree_method": "exact", "enable_categorical": False, "gamma": 6},
            ]
        )
    )
    model = xgboost_classifier(**method | kind).fit(
        *examples(data.draw(st.integers(0, 9)), classes)
    )
    scorer = loaded(model, data.draw(st.sampled_from(["a.json", "a.ubj"])), compiled=compiled)
    for dtype in (np.float32, np.float64):
        rows = near_thresholds(model, dtype)
        rows[-8:, :4] = data.draw(arrays("f4", (8, 4), elements=st.floats(width=32)))
        assert_scores(scorer, rows, model.predict_proba(rows))


@pytest.mark.parametrize(("classes", "parallel"), [(2, 1), (3, 2)])
def test_leaves_are_xgboosts_in_turn_by_class(classes, parallel):
    rows, labels = examples(classes=classes)
    model = xgboost_classifier(num_parallel_tree=parallel, subsample=0.7).fit(rows, labels)
    nodes = model.apply(rows).reshape(len(rows), -1, 1 if classes == 2 else classes, parallel)
    nodes = nodes.swapaxes(2, 3).reshape(len(rows), -1)
    expected = [np.unique(tree, return_inverse=True)[1] for tree in nodes.T]
    np.testing.assert_array_equal(loaded(model).score(rows)[1].T, expected)


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {"early_stopping_rounds": 4}),
        (3, {"early_stopping_rounds": 4, "num_parallel_tree": 2}),
        (3, {"early_stopping_rounds": 4, "multi_strategy": "multi_output_tree"}),
        (3, {"objective": "multi:softmax"}),
        (2, {"objective": "reg:logistic"}),
    ],
    ids=str,
)
def test_scores_are_those_of_predict_proba(classes, options):
    model = xgboost_classifier(n_estimators=30, learning_rate=1, **options)
    rows, labels = examples(1, classes)
    model.fit(*examples(0, classes), eval_set=[(rows, labels)], verbose=False)
    assert getattr(model, "best_iteration", 0) < model.get_booster().num_boosted_rounds() - 1
    assert_scores(loaded(model, "a.ubj"), rows, model.predict_proba(rows))


def test_a_random_forest_scores_as_in_xgboost():
    rows, labels = examples(classes=3)
    model = xgboost.XGBRFClassifier(n_estimators=5, n_jobs=1).fit(rows, labels)
    assert_scores(loaded(model), rows, model.predict_proba(rows))


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("path", sorted(OLD.glob("[0-9]*")), ids=lambda path: path.name)
def test_files_of_older_versions_score_as_they_did(path):
    expected = json.loads((OLD / "expected.json").read_text())
    scores = np.array(expected[path.stem])
    scores = np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores
    assert_scores(load_scorer(path), np.array(expected["rows"], float), scores)


@pytest.mark.parametrize("name", ["a.json", "a.ubj"])
def test_stored_categories_are_read_without_xgboost(name, tmp_path, monkeypatch):
    frame, labels = payments()
    frame = with_categories(frame)
    frame.loc[::5, "shop"] = None
    model = xgboost_classifier().fit(frame, labels)
    model.save_model(tmp_path / name)
    expected = model.predict_proba(frame)
    monkeypatch.setitem(sys.modules, "xgboost", None)
    scorer = load_scorer(tmp_path)
    assert scorer.categories[3] == ("credit", "debit")
    assert scorer.categories[4] == ("7", "40", "5411", "5812")
    assert_scores(scorer, rows_of(frame, scorer), expected)


def test_categories_that_a_file_lacks_can_be_listed(tmp_path, caplog):
    frame, labels = payments()
    frame = frame[["amount", "country"]].replace("", "?").astype({"country": "category"})
    model = xgboost_classifier().fit(frame, labels)
    model.save_model(tmp_path / "a.json")
    without = load_scorer(tmp_path)
    assert re.search("categories of country.* list their values in categories.json", caplog.text)
    listed = {"country": list(frame.country.cat.categories)}
    (tmp_path / "categories.json").write_text(json.dumps(listed))
    scorer = load_scorer(tmp_path)
    assert_scores(scorer, rows_of(frame, scorer), model.predict_proba(frame))
    assert scorer.version != without.version
    assert len(caplog.messages) == 1


def test_a_model_too_large_for_the_kernel_is_scored_all_the_same(monkeypatch, caplog):
    monkeypatch.setattr(forest, "MOST_LEAVES", 3)
    rows, labels = examples()
    model = xgboost_classifier().fit(rows, labels)
    assert_scores(loaded(model), rows, model.predict_proba(rows))
    assert "model.json is scored by NumPy, which is slower" in caplog.text


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({"objective": "reg:squarederror"}, 1, "objective is 'reg:squarederror'"),
        ({"objective": "rank:pairwise"}, 1, "objective is 'rank:pairwise'"),
        ({"objective": "binary:hinge"}, 1, "objective is 'binary:hinge'"),
        ({"objective": "binary:logistic", "booster": "gblinear"}, 1, "booster is 'gblinear'"),
        ({"objective": "binary:logistic"}, 2, "predicts 2 labels"),
    ],
)
def test_other_kinds_of_model_are_refused(options, labels, message):
    rows, own = examples()
    model = xgboost.train(options, xgboost.DMatrix(rows, np.column_stack([own] * labels)), 1)
    with pytest.raises(LearnerError, match=f"model.json cannot be used: .*{message}"):
        loaded(model)


@pytest.mark.parametrize("name", ["1.7.6-binary.json", "1.7.6-binary.xgb", "3.1.1-binary.ubj"])
def test_a_file_cut_anywhere_is_refused(name, tmp_path):
    content = (OLD / name).read_bytes()
    # What follows the attributes of the binary format is not needed.
    for end in range(200, len(content) - 400 * name.endswith("xgb"), 29):
        (tmp_path / name).write_bytes(content[:end])
        with pytest.raises(LearnerError, match=f"{name} is damaged"):
            load_scorer(tmp_path)

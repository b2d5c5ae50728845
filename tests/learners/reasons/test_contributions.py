import re

import numpy as np
import pytest
import xgboost

from learners.classifiers.scorer import load_scorer
from learners.reasons.contributions import Attribution
from tests.support.models import CATEGORY_COLUMNS, examples, saved, trained
from tests.support.other_models import (
    WORDS,
    catboost_classifier,
    payments,
    rows_of,
    xgboost_classifier,
)

FOREST = {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1}
NAMES = list("abcdef")


def split(folder, row, label=1):
    scorer = load_scorer(folder, compiled=False)
    scores = scorer.score(row[None])[0][0]
    return Attribution(scorer).of(row, scores, label), scores[:, label].mean()


@pytest.mark.parametrize(
    ("classes", "other"),
    [
        (2, FOREST),
        (2, {"sigmoid": 2.5}),
        (2, {"objective": "cross_entropy"}),
        (2, {"min_data_in_leaf": 1000}),
        (3, FOREST),
        (3, {"objective": "multiclassova"}),
    ],
    ids=str,
)
def test_contributions_add_up_to_the_mean_score(tmp_path, classes, other):
    features, labels = examples(classes=classes)
    first = trained(features, labels, categories=CATEGORY_COLUMNS, learning_rate=1)
    saved(tmp_path, a=first, b=trained(features, labels, **other))
    for row in features[:4]:
        found, score = split(tmp_path, row, classes - 1)
        assert found.typical + found.by_feature.sum() == pytest.approx(score, abs=1e-5)
        assert not found.problems


def test_one_model_keeps_the_proportions_of_lightgbms_own(tmp_path):
    features, labels = examples()
    model = trained(features, labels)
    own = model.predict(features[:1], pred_contrib=True)[0, :-1]
    found = split(saved(tmp_path, a=model), features[0])[0].by_feature
    assert found / found.sum() == pytest.approx(own / own.sum())


@pytest.mark.parametrize("options", [{}, {"gamma": 20}], ids=str)
def test_an_xgboost_model_keeps_the_proportions_of_xgboosts_own(tmp_path, options):
    features, labels = examples()
    types = {"feature_types": [*"qqqqcc"], "enable_categorical": True}
    model = xgboost_classifier(n_estimators=12, **types, **options).fit(features, labels)
    model.save_model(tmp_path / "a.ubj")
    own = model.get_booster().predict(xgboost.DMatrix(features, **types), pred_contribs=True)
    for row, shares in zip(features[:12], own[:, :-1], strict=False):
        found = split(tmp_path, row)[0].by_feature
        assert found / abs(found).sum() == pytest.approx(shares / abs(shares).sum(), abs=1e-4)


def test_catboosts_statistics_are_credited_to_their_categories(tmp_path):
    frame, _ = payments()
    labels = np.searchsorted(["c", "g"], frame.shop)
    model = catboost_classifier(cat_features=WORDS, depth=2).fit(frame, labels)
    model.save_model(tmp_path / "a.json", format="json")
    found, score = split(tmp_path, rows_of(frame[labels == 2], load_scorer(tmp_path))[0], 2)
    assert found.typical + found.by_feature.sum() == pytest.approx(score, abs=1e-5)
    assert found.by_feature[1] == pytest.approx(score - found.typical, rel=0.1)


def test_models_with_their_own_layouts_credit_the_same_feature(tmp_path):
    features, _ = examples()
    labels = features[:, 4] == 1
    first = trained(features, labels, names=NAMES, categories=[4])
    first.pandas_categorical = [list("wxyz")]
    recoded = np.column_stack([3 - features[:, 4], features[:, 0]])
    second = trained(recoded, labels, names=["e", "a"], categories=[0])
    second.pandas_categorical = [list("zyxw")]
    found, score = split(saved(tmp_path, a=first, b=second), features[labels][0])
    assert found.by_feature == pytest.approx(np.eye(6)[4] * (score - found.typical), abs=1e-5)
    assert found.by_feature[4] > 0.2


def test_models_that_cannot_be_split_are_named(tmp_path):
    features, labels = examples()
    plain = trained(features, labels)
    saved(tmp_path, a=plain, b=trained(features, labels, linear_tree=True))
    uncounted = re.sub("(leaf_count|tree_sizes)=.*\n", "", plain.model_to_string())
    (tmp_path / "c.txt").write_text(uncounted)
    found, score = split(tmp_path, features[0])
    assert found.problems == [
        "b.txt has linear trees",
        "c.txt lacks the counts of its training rows",
    ]
    assert found.typical + found.by_feature.sum() + found.unsplit == pytest.approx(score)

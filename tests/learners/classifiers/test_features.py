"""Models that name, order and encode their features differently."""

import json
from pathlib import Path

import numpy as np
import pytest

from learners.classifiers.scorer import load_scorer
from learners.errors import LearnerError
from tests.support.models import examples, probabilities, saved, trained

FEATURES, LABELS = examples()
PANDAS = Path(__file__).parent / "pandas_models"


def named(names):
    columns = ["abcdef".index(name) for name in names]
    return trained(FEATURES[:, columns], LABELS, names=list(names)), columns


def test_features_are_matched_by_name(tmp_path):
    models = [named("ca"), named("edcba"), named("fab")]
    scorer = load_scorer(saved(tmp_path, **{f"m{n}": each[0] for n, each in enumerate(models)}))
    assert scorer.feature_names == tuple("edcbaf")
    scores, _ = scorer.score(FEATURES[:, [4, 3, 2, 1, 0, 5]])
    for place, (model, columns) in enumerate(models):
        np.testing.assert_allclose(scores[:, place], probabilities(model, FEATURES[:, columns]))


def test_a_model_without_names_reads_by_position_where_that_is_clear(tmp_path):
    unnamed = trained(FEATURES, LABELS)
    assert load_scorer(saved(tmp_path, a=unnamed)).feature_names is None
    scorer = load_scorer(saved(tmp_path, b=named("abcdef")[0]))
    assert scorer.feature_names == tuple("abcdef")
    np.testing.assert_allclose(scorer.score(FEATURES)[0][:, 0], probabilities(unnamed, FEATURES))
    with pytest.raises(LearnerError, match="disagree on the features' order"):
        load_scorer(saved(tmp_path, c=named("fedcba")[0]))
    with pytest.raises(LearnerError, match=r"c\.txt needs 2 features, but a\.txt needs 6"):
        load_scorer(saved(tmp_path, c=named("ab")[0]))


def test_rows_of_another_width_are_refused(tmp_path):
    scorer = load_scorer(saved(tmp_path, a=trained(FEATURES, LABELS)))
    with pytest.raises(LearnerError, match="rows need 6"):
        scorer.score(FEATURES[:, :5])


def test_pandas_categories_score_as_they_do_from_a_data_frame():
    """The models were trained on data frames, each with its own order of columns and categories.

    `expected.json` holds rows, one with unseen values, and what `Booster.predict` gave for them as
    a data frame.
    """
    scorer = load_scorer(PANDAS)
    cases = json.loads((PANDAS / "expected.json").read_text())
    assert {scorer.feature_names[n]: set(values) for n, values in scorer.categories.items()} == {
        "kind": {"exe", "dll", "naïve doc", "zip"},
        "port": {"22", "80", "443"},
    }

    def encoded(column, value):
        if (values := scorer.categories.get(column)) is None:
            return value
        return values.index(str(value)) if str(value) in values else np.nan

    rows = [
        [encoded(column, case[name]) for column, name in enumerate(scorer.feature_names)]
        for case in cases
    ]
    scores, _ = scorer.score(np.array(rows, np.float32))
    np.testing.assert_allclose(scores[:, :, 1], [case["scores"] for case in cases], atol=1e-9)

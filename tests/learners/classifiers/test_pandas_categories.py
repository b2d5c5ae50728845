"""LightGBM models of data frames, whose files do not name the columns that were categories."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from learners.classifiers import pandas_categories
from learners.classifiers.folder import models_version, read_folder
from learners.classifiers.scorer import Scorer, load_scorer
from learners.classifiers.training import Examples, train_classifiers
from learners.errors import LearnerError
from tests.support.models import probabilities, saved, trained
from tests.support.other_models import assert_scores, rows_of

VALUES = {
    "words": ["low", "mid", "high"],
    "others": ["no", "yes"],
    "tens": [10, 20, 30],
    "codes": [0, 1, 2],
    "flag": [0, 1],
    "amount": [0.5, 1.25, 7.0],
    "constant": [5],
    "unfilled": [2, 4, 6, 8],
}
ROLES = "plain", "category", "ordered", "declared"
COLUMN = st.tuples(st.sampled_from([*VALUES]), st.sampled_from(ROLES)).filter(
    lambda pair: (
        pair[0] not in {"plain": "words others", "declared": "words others amount"}.get(pair[1], "")
    )
)


def fitted(columns):
    """A frame with these kinds of column, its model, and the names of its categories."""
    random, frame, signal = np.random.default_rng(0), pd.DataFrame(), 0
    for number, (kind, role) in enumerate(columns):
        codes = random.integers(0, min(len(VALUES[kind]), 3), 300)
        signal += random.normal(size=3)[codes]
        frame[f"{kind} {number}"] = (
            pd.Categorical.from_codes(codes, VALUES[kind], ordered=role == "ordered")
            if role in ("category", "ordered")
            else np.array(VALUES[kind])[codes]
        )
    frame["noise"] = random.normal(size=300)
    declared = [n for n, (_, role) in enumerate(columns) if role in ("category", "declared")]
    labels = (signal + frame.noise).rank() > 150
    model = trained(frame, labels, categories=declared)
    return frame, model, [*frame.select_dtypes("category")]


@settings(max_examples=30)
@given(st.lists(COLUMN, min_size=1, max_size=4))
@example([("codes", "ordered"), ("words", "category"), ("codes", "declared")])
@example([("tens", "ordered"), ("codes", "declared")])
@example([("words", "category"), ("codes", "declared"), ("others", "category")])
def test_scores_are_never_wrong_in_silence_and_the_setting_always_helps(columns):
    frame, model, categories = fitted(columns)
    expected = probabilities(model, frame)
    with tempfile.TemporaryDirectory() as name:
        folder = saved(Path(name), a=model)
        told = load_scorer(folder, categories=categories, compiled=False)
        assert_scores(told, rows_of(frame, told), expected)
        try:
            with mock.patch.object(pandas_categories.log, "warning") as warning:
                scorer = load_scorer(folder, compiled=False)
            rows = rows_of(frame, scorer)
        except (LearnerError, ValueError) as error:
            refusal = str(error)
        else:
            if not (warning.called and {"unfilled", "constant"} & {*dict(columns)}):
                assert_scores(scorer, rows, expected)
            return
    # Words in a column that is read as numbers are refused with each row.
    assert "models.categories" in refusal or "could not convert string" in refusal


@pytest.mark.parametrize(
    "columns",
    [
        [("others", "category"), ("flag", "plain")],
        [("flag", "plain"), ("tens", "category"), ("amount", "plain")],
        [("codes", "plain"), ("codes", "category")],
        [("flag", "plain"), ("others", "category"), ("tens", "category")],
    ],
    ids=str,
)
def test_ordinary_models_need_no_setting_and_keep_their_version(tmp_path, columns):
    _, model, categories = fitted(columns)
    files = {"a.txt": (saved(tmp_path, a=model) / "a.txt").read_bytes()}
    assert read_folder(tmp_path) == read_folder(tmp_path, categories) == files


@pytest.mark.parametrize(
    "columns",
    [
        [("amount", "plain"), ("words", "ordered"), ("flag", "plain")],
        [("tens", "declared"), ("tens", "ordered"), ("others", "category")],
        [
            ("codes", "declared"),
            ("others", "category"),
            ("words", "category"),
            ("flag", "declared"),
        ],
    ],
    ids=str,
)
def test_what_a_file_determines_needs_no_setting(tmp_path, columns):
    frame, model, _ = fitted(columns)
    scorer = load_scorer(saved(tmp_path, a=model))
    assert_scores(scorer, rows_of(frame, scorer), probabilities(model, frame))


def test_our_own_models_are_never_in_doubt(tmp_path):
    features = np.random.default_rng(0).integers(0, 3, (300, 2)).astype(np.float32)
    categories = {1: ("10", "20", "30")}
    past = Examples(features, features.sum(axis=1) > 2, "ab", ["count", "tier"], categories)
    train_classifiers(past, tmp_path, tree_share=0.002, threads=1)
    assert load_scorer(tmp_path, compiled=False).categories == categories


def test_a_copy_needs_no_setting_and_an_older_one_is_read_as_it_was(tmp_path):
    _, model, categories = fitted([("tens", "ordered"), ("codes", "declared")])
    told = load_scorer(saved(tmp_path / "given", a=model), categories=categories)
    assert Scorer(tmp_path, told.files).categories == told.categories == {0: ("10", "20", "30")}
    older = models_version({"a.txt": (tmp_path / "given/a.txt").read_bytes()})
    assert older != told.version
    assert load_scorer(saved(tmp_path / older, a=model)).categories == {1: ("10", "20", "30")}


def test_named_columns_that_cannot_be_right_are_refused(tmp_path):
    _, model, _ = fitted([("tens", "ordered"), ("codes", "declared")])
    with pytest.raises(LearnerError, match="do not fit the columns that are named"):
        load_scorer(saved(tmp_path, a=model), categories=["tens 0", "codes 1"])

import re

import numpy as np
import pytest

from learners.classifiers.scorer import load_scorer
from learners.reasons.conditions import LeafTrees, Paths, joined
from learners.reasons.values import number_text
from tests.support.models import CATEGORY_COLUMNS, examples, saved, trained
from tests.support.other_models import xgboost_classifier
from tests.support.reasons import meets, payment_models, payments

NAMES = list("abcdef")


def paths_of(folder, features):
    scorer = load_scorer(folder, compiled=False)
    return Paths(LeafTrees(scorer), scorer.score(features)[1])


@pytest.mark.parametrize(
    "options", [{}, {"zero_as_missing": True}, {"use_missing": False}, {"classes": 3}], ids=str
)
def test_a_condition_holds_for_exactly_the_rows_that_its_text_describes(tmp_path, options):
    options = dict(options)
    features, labels = examples(classes=options.pop("classes", 2))
    features[:, 3] = np.round(features[:, 3] * 1e34) * 1000
    model = trained(features, labels, names=NAMES, categories=CATEGORY_COLUMNS, **options)
    # The thresholds themselves, and their neighbours, show any rounding.
    trees = load_scorer(saved(tmp_path, a=model), compiled=False).parse(0).trees
    edges = trees.thresholds[(trees.columns == 0) & (abs(trees.thresholds) > 1e-30)].astype("f4")
    edges = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9)])[:200]
    features[: len(edges), 0] = edges
    features[-5:, 5] = 77
    paths, random = paths_of(tmp_path, features), np.random.default_rng(0)
    if "use_missing" in options:
        features[:, 1] = np.nan_to_num(features[:, 1])
    nodes = [paths.trees.condition(node) for node in range(len(paths.trees.tree))]
    sums = paths.node_sums(np.arange(len(features)), np.ones(len(features)))[0]
    for condition, count in zip(nodes, sums, strict=True):
        rows = paths.meeting(condition)
        assert (rows == meets(paths.trees.text(condition), features, NAMES, [])).all()
        assert rows.sum() == count

    settled = []
    for first, second in random.integers(0, len(nodes), (300, 2)):
        terms = sorted(nodes[first] | nodes[second])
        condition = joined(terms[at] for at in random.integers(0, len(terms), 3))
        settled.append((rows := paths.meeting(condition)) is not None)
        if settled[-1] and rows.any():
            assert (rows == meets(paths.trees.text(condition), features, NAMES, [])).all()
    assert 0 < sum(settled) < len(settled)


def test_conditions_of_xgboost_say_where_missing_categories_go(tmp_path):
    features, labels = examples()
    model = xgboost_classifier(feature_types=[*"qqqqcc"]).fit(features, labels)
    model.get_booster().feature_names = NAMES
    model.save_model(tmp_path / "a.json")
    paths = paths_of(tmp_path, features)
    conditions = [*map(paths.trees.condition, range(len(paths.trees.tree)))]
    texts = [*map(paths.trees.text, conditions)]
    assert any("f is missing" in text for text in texts)
    for condition, text in zip(conditions, texts, strict=True):
        # A missing category meets only a condition that says so.
        excluded = (
            np.isnan(features[:, 5]) & bool(re.search(r"\bf ", text)) & ("f is missing" not in text)
        )
        assert (paths.meeting(condition) == meets(text, features, NAMES, []) & ~excluded).all()


def test_conditions_tell_apart_what_only_float64_does(tmp_path):
    steps = np.random.default_rng(0).integers(0, 12, (500, 2))
    features = np.column_stack([2**30 + steps[:, 0], 300_000 + steps[:, 1] / 100])
    saved(tmp_path, a=trained(features, (steps % 3).sum(axis=1) > 2, names=["id", "amount"]))
    paths = paths_of(tmp_path, features)
    for condition in map(paths.trees.condition, range(len(paths.trees.tree))):
        described = meets(paths.trees.text(condition), features, ["id", "amount"], [])
        assert (paths.meeting(condition) == described).all()


def test_conditions_read_as_a_person_would_write_them(tmp_path):
    trees = paths_of(payment_models(tmp_path), payments(1, 10)[0]).trees
    texts = [trees.text(trees.condition(node)) for node in range(len(trees.tree))]
    terms = {term for text in texts for term in text.split(" and ")}
    assert terms >= {"new_card = 1", "new_card = 0", "distance <= 1,125"}
    assert terms >= {"shop in {games, food}", "shop not in {games, food}"}
    assert any(term.endswith("or age is missing)") for term in terms)
    assert any(term.count("<") == 2 and "amount" in term for term in terms)
    assert all(text.count("amount") <= 1 for text in texts)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1200, "1,200"),
        (0.1, "0.1"),
        (np.float32(0.1), "0.1"),
        (2**24 + 1, "16,777,217"),
        (1234567.89, "1,234,567.89"),
        (-0.0, "0"),
        (1e-20, "1e-20"),
        (np.inf, "inf"),
        (2e-5, "2e-05"),
    ],
)
def test_numbers_are_short(value, text):
    assert number_text(value) == text

"""The compiled scorer against LightGBM itself."""

import logging
import re
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import lightgbm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from learners.classifiers.kernel import forest, tables
from learners.classifiers.kernel.blocks import blocks, follow_splits, make_tests
from learners.classifiers.kernel.bundles import bundles
from learners.classifiers.kernel.walk import walk
from learners.classifiers.scorer import load_scorer
from tests.support.models import CATEGORY_COLUMNS, WIDTH, examples, probabilities, saved, trained
from tests.support.real_data import real_file

ODD = [np.nan, np.inf, -np.inf, 0, -0.0, 1e-45, 1e-35, -1e-35, 1.1e-35, -1.1e-35, 3.4e38, -3.4e38]
UNSEEN_CATEGORIES = [-1, -0.5, 0.9, 7, 32.5, 201, 223, 224, 256, 2**31 - 128, 2**31, 2**32]

KERNELS = [make_tests, follow_splits, bundles, walk]
BOOSTINGS = [
    {},
    {"boosting": "dart"},
    {"boosting": "rf", "feature_fraction": 0.6},
    {"data_sample_strategy": "goss"},
    {"min_gain_to_split": 30},
    {"min_data_in_leaf": 1000},
]
MISSING = [{}, {"zero_as_missing": True}, {"use_missing": False}]


@st.composite
def boosters(draw, classes):
    objectives = ["binary", "cross_entropy"] if classes == 2 else ["multiclass", "multiclassova"]
    return trained(
        *examples(draw(st.integers(0, 99)), classes),
        rounds=draw(st.sampled_from([1, 4, 25])),
        categories=draw(st.sampled_from([[], CATEGORY_COLUMNS])),
        objective=draw(st.sampled_from(objectives)),
        sigmoid=draw(st.sampled_from([1, 0.3, 7.5])),
        num_leaves=draw(st.sampled_from([2, 5, 17, 70])),
        **draw(st.sampled_from(BOOSTINGS)),
        **draw(st.sampled_from(MISSING)),
    )


def hard_rows(models, count, dtype=np.float32):
    """Each value is ordinary, odd, or within a step of one of the models' thresholds."""
    text = "".join(model.model_to_string() for model in models)
    edges = np.array(" ".join(["0", *re.findall(r"\nthreshold=(.*)", text)]).split(), float)
    edges = edges.clip(-3e38, 3e38).astype(dtype)
    near = [edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)]
    random = np.random.default_rng(0)
    rows = examples(seed=100, rows=count)[0].astype(dtype)
    for values in (np.concatenate(near), ODD + UNSEEN_CATEGORIES):
        chosen = random.random(rows.shape) < 0.3
        rows[chosen] = random.choice(values, chosen.sum())
    return rows


def assert_exact(scorer, models, rows):
    """In blocks of both widths, in bundles and row by row, which are different kernels."""
    scores, leaves = scorer.score(rows)
    for place, model in enumerate(models):
        np.testing.assert_allclose(scores[:, place], probabilities(model, rows), rtol=0, atol=1e-9)
    expected = models[scorer.leaves.model].predict(rows, pred_leaf=True, num_threads=1)
    np.testing.assert_array_equal(leaves, expected.reshape(len(rows), -1)[:, : leaves.shape[1]])
    with mock.patch.object(scorer._models[0], "_fewest_block_rows", 256, create=True):
        twice = scorer.score(np.tile(rows, (2, 1)))
        assert [each.tobytes() for each in twice] == [2 * scores.tobytes(), 2 * leaves.tobytes()]
        for size in (1, 19, 27):
            parts = [scorer.score(rows[at : at + size]) for at in range(0, len(rows), size)]
            assert np.concatenate([each for each, _ in parts]).tobytes() == scores.tobytes()
            assert np.concatenate([each for _, each in parts]).tobytes() == leaves.tobytes()


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    models = {
        "a": trained(*examples(1), rounds=70, categories=CATEGORY_COLUMNS),
        "b": trained(*examples(2), rounds=9, zero_as_missing=True, num_leaves=4),
    }
    return saved(tmp_path_factory.mktemp("mixed"), **models), list(models.values())


@pytest.mark.usefixtures("no_fallback")
@settings(max_examples=60)
@given(st.data(), st.sampled_from([2, 2, 3, 5]))
def test_every_kind_of_model_scores_as_in_lightgbm(data, classes):
    models = data.draw(st.lists(boosters(classes), min_size=1, max_size=3))
    any_floats = data.draw(arrays(np.float32, (8, WIDTH), elements=st.floats(width=32)))
    leaf_model = data.draw(st.integers(0, len(models) - 1))
    with tempfile.TemporaryDirectory() as folder:
        saved(Path(folder), **{str(place): model for place, model in enumerate(models)})
        scorer = load_scorer(Path(folder), leaf_model=str(leaf_model))
    assert scorer.leaves.model == leaf_model
    assert_exact(scorer, models, rows := np.concatenate([any_floats, hard_rows(models, 248)]))
    for narrow, widened in zip(scorer.score(rows), scorer.score(rows.astype(float)), strict=True):
        assert narrow.tobytes() == widened.tobytes()
    any_floats = data.draw(arrays(np.float64, (8, WIDTH), elements=st.floats()))
    assert_exact(scorer, models, np.concatenate([any_floats, hard_rows(models, 248, float)]))


@pytest.mark.parametrize("options", [{}, {"zero_as_missing": True}, {"linear_tree": True}], ids=str)
def test_float64_rows_keep_the_digits_that_a_model_was_trained_on(tmp_path, caplog, options):
    random = np.random.default_rng(0)
    steps = random.integers(0, 40, (2000, 4))
    rows = np.column_stack([2**24 + steps[:, 0], 10**15 + steps[:, 1], steps[:, 2:] / 50])
    labels = (steps % 3).sum(axis=1) + random.normal(size=len(rows)) > 4
    model = trained(rows, labels, rounds=20, **options)
    scorer = load_scorer(saved(tmp_path, model=model))
    assert bool(caplog.messages) == ("linear_tree" in options)
    rows[:, 2] = random.integers(0, 80, len(rows)) / 100
    assert_exact(scorer, [model], rows[:300])
    assert not np.allclose(scorer.score(rows.astype(np.float32))[0], scorer.score(rows)[0])


@pytest.mark.usefixtures("no_fallback")
def test_wide_rows_and_trees_of_over_a_thousand_leaves(tmp_path):
    random = np.random.default_rng(0)
    features = random.normal(size=(6000, 45)).astype(np.float32)
    labels = random.integers(0, 2, len(features))
    model = trained(features, labels, rounds=2, num_leaves=1500, min_data_in_leaf=1, max_bin=15)
    scorer = load_scorer(saved(tmp_path, model=model))
    assert min(scorer.leaves.counts) > 1024
    assert_exact(scorer, [model], features[:600])


@pytest.mark.usefixtures("no_fallback")
def test_a_public_model_on_real_ember_vectors(tmp_path):
    path = real_file("ember/third-party-model.txt")
    (tmp_path / "model.txt").symlink_to(path)
    model = lightgbm.Booster(model_str=path.read_text())
    rows = np.load(real_file("ember/vectors-2018-v2.npy"))
    assert_exact(load_scorer(tmp_path), [model], np.tile(rows, (32, 1)))


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("threads", [1, 3])
def test_batches_and_threads_change_no_bit(mixed, threads):
    folder, models = mixed
    rows = hard_rows(models, 1100)
    whole = load_scorer(folder).score(rows)
    scorer = load_scorer(folder, threads=threads)
    for size in (2, 17, 255, 257, 300, 1025):
        batches = [rows[first : first + size] for first in range(0, len(rows), size)]
        with ThreadPoolExecutor(2) as callers:
            parts = list(callers.map(scorer.score, batches))
        for expected, pieces in zip(whole, zip(*parts, strict=True), strict=True):
            assert np.concatenate(pieces).tobytes() == expected.tobytes()


def test_a_large_batch_is_scored_by_several_threads_at_once(mixed, monkeypatch):
    scorer = load_scorer(mixed[0], threads=2)
    together = threading.Barrier(2, timeout=60)
    monkeypatch.setattr(forest, "blocks", lambda *given: (together.wait(), blocks(*given)))
    rows = examples(rows=512)[0]
    np.testing.assert_allclose(scorer.score(rows)[0][:, 0], probabilities(mixed[1][0], rows))
    assert all(kernel.targetoptions["nogil"] for kernel in KERNELS)


@pytest.mark.usefixtures("no_fallback")
def test_many_trees_in_batches_that_mix_the_kernels_from_several_threads(tmp_path):
    """More trees than a kernel takes in a group, and more thresholds than one vector of pivots."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(3000, 2))
    model = trained(rows, random.integers(0, 2, len(rows)), rounds=131, num_leaves=20, max_bin=2000)
    splits = model.trees_to_dataframe().groupby("split_feature").threshold
    assert splits.nunique().max() > 256
    scorer = load_scorer(saved(tmp_path, model=model))
    assert_exact(scorer, [model], rows[:256])
    scorer._models[0]._fewest_block_rows = 100
    whole = scorer.score(rows[:512])
    sizes = [6, 7, 16, 22, 23, 99, 100, 256 + 35, 256 + 51] * 5
    with ThreadPoolExecutor(3) as callers:
        for size, part in zip(
            sizes, callers.map(lambda n: scorer.score(rows[:n]), sizes), strict=True
        ):
            assert [each.tobytes() for each in part] == [each[:size].tobytes() for each in whole]


def test_any_array_layout_uses_the_same_compiled_code(tmp_path):
    scorer = load_scorer(saved(tmp_path, model=trained(*examples())))
    scorer._models[0]._fewest_block_rows = 256
    rows = examples(rows=256 + 16 + 2)[0]
    expected = scorer.score(rows)[0]
    unaligned = np.frombuffer(b"\0" + rows.tobytes(), np.float32, offset=1).reshape(rows.shape)
    read_only = np.frombuffer(rows.tobytes(), np.float32).reshape(rows.shape)
    for given_rows in (np.asfortranarray(rows), rows.astype(np.float64), unaligned, read_only):
        np.testing.assert_array_equal(scorer.score(given_rows)[0], expected)
    assert scorer.score(rows[:0])[0].shape == (0, 1, 2)
    assert [len(kernel.signatures) for kernel in KERNELS] == [1, 2, 1, 1]  # Wide blocks too.


@pytest.mark.parametrize("leaf_model", ["linear", "plain"])
def test_linear_trees_go_to_lightgbm_with_a_log_line(tmp_path, caplog, leaf_model):
    models = {"linear": trained(*examples(), linear_tree=True), "plain": trained(*examples())}
    scorer = load_scorer(saved(tmp_path, **models), leaf_model=leaf_model)
    assert caplog.messages == [
        "linear.txt is scored by LightGBM, which is slower: it has linear trees"
    ]
    assert_exact(scorer, list(models.values()), examples(seed=1, rows=256)[0])


@pytest.mark.parametrize(
    ("module", "limit", "reason"),
    [
        (forest, "MOST_LEAVES", "leaves"),
        (forest, "MOST_CATEGORIES", "or more"),
        (tables, "MOST_CHANNELS", "features"),
    ],
)
def test_models_too_large_for_the_kernel_go_to_lightgbm(
    mixed, monkeypatch, caplog, module, limit, reason
):
    monkeypatch.setattr(module, limit, 5)
    scorer = load_scorer(mixed[0])
    assert re.fullmatch(f"a.txt is scored by LightGBM.* {reason}", caplog.messages[0])
    assert_exact(scorer, mixed[1], hard_rows(mixed[1], 20))


def test_the_check_at_load_notices_thresholds_that_are_one_step_off(mixed, monkeypatch, caplog):
    exact = tables.floor32
    monkeypatch.setattr(tables, "floor32", lambda values: np.nextafter(exact(values), -np.inf))
    with caplog.at_level(logging.WARNING), np.errstate(over="ignore"):
        scorer = load_scorer(mixed[0])
    assert len(caplog.messages) == 2
    assert all("failed its check" in message for message in caplog.messages)
    assert_exact(scorer, mixed[1], hard_rows(mixed[1], 20))

"""`boltzflow train`, and the function behind it."""

import os
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flows.errors import JobError
from flows.settings.loading import load_settings
from flows.training import train_table
from learners.classifiers.scorer import load_scorer
from learners.classifiers.training import training_rounds
from learners.errors import LearnerError
from producers.tables.reader import CLASSES_KEY, FeatureSpec, open_table
from tests.support.command import boltzflow

ROWS = 600
SIZE = np.random.default_rng(0).random(ROWS)
KIND = np.random.default_rng(1).choice(["exe", "dll", "pdf"], ROWS)
RARE = SIZE > 0.7


@pytest.fixture
def train(tmp_path):
    def run(labels, features=None, flags={}, **options):  # noqa: B006
        columns = (features or {"size": SIZE, "kind": KIND}) | {"time": np.arange(ROWS) + 2e12}
        pq.write_table(pa.table(columns | {"label": labels}), tmp_path / "table.parquet")
        settings = load_settings(flags=flags, environment={})
        options = {"tree_share": 0.02} | options
        return train_table(tmp_path / "table.parquet", tmp_path / "models", settings, **options)

    return run


def predicted(folder):
    """[model, row]: the name of the likeliest class, by the way that a backtest takes."""
    scorer = load_scorer(folder / "models")
    wanted = FeatureSpec(scorer.width, scorer.feature_names, scorer.categories)
    with open_table(folder / "table.parquet", load_settings().table, wanted) as table:
        features = np.concatenate([chunk.features for chunk in table.chunks()])
    return np.array(scorer.class_names)[scorer.score(features)[0].argmax(axis=2).T]


def test_lightgbms_threads_spin_only_briefly_while_they_wait(monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT")
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")
    shown = subprocess.run([sys.executable, "-c", "import flows.training"], capture_output=True)
    assert set(re.findall(rb"GOMP_SPINCOUNT = '(\d+)'", shown.stderr)) == {b"1000"}


def test_the_command_trains_three_models_from_a_csv_file(tmp_path):
    lines = [f"{size};{'Bad' if rare else 'fine'}" for size, rare in zip(SIZE, RARE, strict=True)]
    (tmp_path / "table.csv").write_text("\n".join(["size;Label", *lines, "0.5;", "0.5;-1"]))
    flags = ("--out", "models", "--tree-share", 0.01, "--labels", "fine, bad")
    result = boltzflow("train", "table.csv", *flags, cwd=tmp_path)
    assert result.stdout.splitlines() == [
        "Trained on 600 labelled rows of 1 features, into models.",
        f"Classes, in order: fine ({(~RARE).sum()}), bad ({RARE.sum()}).",
    ]
    scorer = load_scorer(tmp_path / "models")
    assert (scorer.names, scorer.class_names) == (("deep", "forest", "shallow"), ("fine", "bad"))
    scores, _ = scorer.score(np.array([[0.1], [0.9]], np.float32))
    assert (scores[0, :, 1] < scores[1, :, 1]).all()


def test_several_classes_and_a_column_of_words(train, tmp_path):
    labels = np.where(KIND == "exe", "trojan", np.where(RARE, "worm", "clean"))
    steps = []
    examples = train(labels, tree_share=0.05, advance=steps.append)
    assert sum(steps) == training_rounds(0.05) == 125
    assert examples.class_names == ("clean", "trojan", "worm")
    assert (predicted(tmp_path)[0] == labels).mean() > 0.9


def test_awkward_column_names_find_their_columns_again(train, tmp_path):
    train(RARE, {"size, in kB": SIZE, 'kind: "é"': KIND}, tree_share=0.05)
    assert (predicted(tmp_path)[0] == RARE.astype(int).astype(str)).mean() > 0.9


def test_a_list_column_gives_models_without_names(train, tmp_path):
    train(RARE, {"features": [[size, 0.0] for size in SIZE]})
    scorer = load_scorer(tmp_path / "models")
    assert (scorer.width, scorer.feature_names) == (2, None)


@pytest.mark.parametrize(
    ("rare", "common", "given", "order", "guessed"),
    [
        ("0", "1", None, ("0", "1"), False),
        ("10", "2", None, ("2", "10"), False),
        ("ok", "fraud", None, ("ok", "fraud"), False),
        ("Benign", "malicious", None, ("Benign", "malicious"), False),
        ("cat", "dog", None, ("dog", "cat"), True),
        ("dog", "cat", None, ("cat", "dog"), True),
        ("Cat", "dog", ["cat", "dog"], ("cat", "dog"), False),
        ("0", "1", ["ham", "spam"], ("ham", "spam"), False),
    ],
)
def test_the_label_to_block_comes_second(train, caplog, rare, common, given, order, guessed):
    examples = train(np.where(RARE, rare, common), flags={"decisions.labels": given})
    assert examples.class_names == order
    np.testing.assert_array_equal(examples.labels, RARE if order[1] == rare else ~RARE)
    assert ("the rarer label" in caplog.text) == guessed


def test_a_listed_class_without_examples_keeps_its_place(train, tmp_path):
    labels = np.where(RARE, "c", "a")
    train(labels, flags={"decisions.labels": ["a", "b", "c"]}, tree_share=0.05)
    assert (predicted(tmp_path)[0] == labels).mean() > 0.9


def test_a_sample_is_repeatable_and_keeps_rows_with_their_labels(train, tmp_path):
    examples = train(RARE, max_rows=200)
    version = load_scorer(tmp_path / "models").version
    assert len(examples.labels) == 200
    np.testing.assert_array_equal(examples.labels, examples.features[:, 0] > 0.7)
    train(RARE, max_rows=200)
    assert load_scorer(tmp_path / "models").version == version


def test_a_model_that_learned_nothing_is_pointed_out(train, tmp_path, caplog):
    train(RARE, max_rows=80)
    assert re.findall(r"\w+\.txt", caplog.text) == ["deep.txt"]
    scores, _ = load_scorer(tmp_path / "models").score(np.array([[0, 0], [1, 1]], np.float32))
    assert scores[0, 0, 1] == scores[1, 0, 1]


@pytest.mark.parametrize(
    ("labels", "features", "flags", "message"),
    [
        ([None] * ROWS, None, {}, "no row has a label"),
        (np.where(RARE, 1, -1), None, {}, "every label is '1'"),
        (KIND, None, {"decisions.labels": ["exe", "dll"]}, "has the label 'pdf'"),
        (RARE, {"scores": SIZE}, {}, "training needs features"),
    ],
)
def test_a_table_that_cannot_train_is_named(train, tmp_path, labels, features, flags, message):
    with pytest.raises(JobError, match=message):
        train(labels, features, flags)
    assert not (tmp_path / "models").exists()


def test_a_table_larger_than_memory_points_to_a_sample(train, monkeypatch):
    real = os.sysconf
    monkeypatch.setattr(os, "sysconf", lambda name: 1 if name == "SC_PHYS_PAGES" else real(name))
    with pytest.raises(JobError, match="--max-rows"):
        train(RARE, {f"f{n}": SIZE for n in range(50)})


def test_a_failed_run_leaves_the_old_models(train, tmp_path):
    train(RARE)
    before = {path.name: path.read_bytes() for path in (tmp_path / "models").iterdir()}
    steps = iter(range(training_rounds(0.02) - 1))

    def interrupt(_):
        if next(steps, None) is None:
            raise LearnerError("interrupted")

    with pytest.raises(LearnerError, match="interrupted"):
        train(~RARE, advance=interrupt)
    assert {path.name: path.read_bytes() for path in (tmp_path / "models").iterdir()} == before


def test_a_stray_model_in_the_folder_is_pointed_out(train, tmp_path, caplog):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "old.txt").touch()
    train(RARE)
    assert "also holds old.txt" in caplog.text


@pytest.mark.parametrize(
    ("name", "values", "warned"),
    [
        ("baseline", SIZE * 100, False),
        ("baseline", RARE, True),
        ("baseline", KIND, True),
        ("Loss", RARE * 50, True),
        ("label_source", KIND, True),
    ],
)
def test_columns_named_as_roles_stay_features(train, caplog, name, values, warned):
    columns = {"size": SIZE, name: values}
    assert train(RARE, columns).feature_names == ("size", name)
    assert (f"Column {name} is a feature" in caplog.text) == warned
    caplog.clear()
    assert train(RARE, columns, {"table.ignore": [name]}).feature_names == ("size",)
    assert "is a feature" not in caplog.text


NOISY = np.random.default_rng(2).random(ROWS) < SIZE


@pytest.mark.parametrize(
    ("values", "warned"),
    [
        (np.where(NOISY, KIND, "normal"), True),
        (np.char.add(KIND, np.where(NOISY, "-bad", "")), True),
        (np.where(NOISY, SIZE, 0), True),
        (np.where(NOISY, SIZE, np.nan), True),
        (np.where(NOISY & RARE, SIZE, 0), False),
        (np.arange(ROWS).astype(str).astype(object) + "x", False),
        (np.zeros(ROWS), False),
    ],
)
def test_a_column_that_gives_the_label_away_is_named(train, caplog, values, warned):
    train(NOISY, {"size": SIZE, "after": values}, tree_share=0.001)
    assert re.findall(r"gives the label away: (.*?)\.", caplog.text) == ["after"] * warned


def test_label_weight_is_a_feature_unless_the_setting_names_it(train, caplog):
    columns = {"size": SIZE, "label_weight": SIZE - 0.5}
    examples = train(NOISY, columns, tree_share=0.001)
    assert (examples.feature_names, examples.weights) == (("size", "label_weight"), None)
    assert 'set table.label_weight = "label_weight"' in caplog.text
    flags = {"table.label_weight": "label_weight"}
    examples = train(NOISY, columns | {"label_weight": SIZE}, flags, tree_share=0.001)
    assert (examples.feature_names, examples.weights.tolist()) == (("size",), SIZE.tolist())


@pytest.mark.parametrize("weights", ["label_weight", "boltzflow_label_weight"])
def test_an_export_is_weighted(tmp_path, weights):
    columns = {"label": NOISY, "size": SIZE, "label_weight": -SIZE} | {weights: SIZE}
    table = pa.table(columns).replace_schema_metadata({CLASSES_KEY: '["0", "1"]'})
    pq.write_table(table, tmp_path / "t")
    examples = train_table(tmp_path / "t", tmp_path, load_settings(), tree_share=0.001)
    assert examples.weights.tolist() == SIZE.tolist()
    assert set(examples.feature_names) == columns.keys() - {"label", weights}

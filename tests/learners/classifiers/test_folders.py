"""Which files are taken for models: in a folder, in MLflow's, or alone."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pytest

from learners.classifiers.folder import read_folder
from learners.classifiers.scorer import load_scorer
from learners.errors import LearnerError
from tests.support.models import examples, saved, trained
from tests.support.other_models import (
    WORDS,
    assert_scores,
    catboost_classifier,
    payments,
    rows_of,
    with_categories,
    xgboost_classifier,
)

ROWS, LABELS = examples()
HERE = Path(__file__).parent
slow = pytest.mark.slow


def classifier(library):
    if library == "lightgbm":
        return lightgbm.LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1).fit(ROWS, LABELS)
    build = {"xgboost": xgboost_classifier, "catboost": catboost_classifier}[library]
    return build().fit(ROWS, LABELS)


@pytest.mark.usefixtures("no_fallback")
def test_three_libraries_share_a_folder_and_its_features(tmp_path):
    frame, labels = payments()
    frame = frame.rename(columns={"age": "age in years"})
    first, second = with_categories(frame), with_categories(frame).iloc[:, ::-1]
    second["shop"] = second.shop.cat.reorder_categories(second.shop.cat.categories[::-1])
    models = [
        (lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1), first),
        (xgboost_classifier(), second),
        (catboost_classifier(cat_features=[*WORDS, "mcc"], iterations=30), frame),
    ]
    light, extreme, cat = (model.fit(own, labels) for model, own in models)
    light.booster_.save_model(tmp_path / "a.txt")
    extreme.save_model(tmp_path / "model.ubj")
    cat.save_model(tmp_path / "model.json", format="json")
    scorer = load_scorer(tmp_path, leaf_model="model.ubj")
    assert scorer.names == ("a.txt", "model.json", "model.ubj")
    assert (scorer.width, scorer.leaves.model) == (6, 2)
    for place, (model, own) in zip((0, 2, 1), models, strict=True):
        assert_scores(scorer, rows_of(frame, scorer), model.predict_proba(own), place)


def test_the_version_of_a_lightgbm_folder_is_what_states_hold():
    assert load_scorer(HERE / "pandas_models").version == "e3b6f7a80348"


def test_what_lies_beside_the_models_changes_nothing(tmp_path, caplog):
    files = read_folder(saved(tmp_path, a=(model := trained(ROWS, LABELS))))
    model.save_model(tmp_path / "a.lgb")
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(model))
    (tmp_path / "metrics.json").write_text('{"auc": 0.9, "learner": "gbdt"}')
    (tmp_path / "categories.json").write_text("[]")
    (tmp_path / "dump.json").write_text(json.dumps(model.dump_model()))
    (tmp_path / "config.json").write_text(classifier("xgboost").get_booster().save_config())
    (tmp_path / "runs.json").mkdir()
    with caplog.at_level("INFO"):
        assert read_folder(tmp_path) == files
    assert "not loaded: model.pkl, a.lgb, config.json" in caplog.text


@pytest.mark.filterwarnings("ignore:.*UBJSON")
@pytest.mark.parametrize(
    ("library", "name"),
    [
        ("lightgbm", "model.lgb"),
        ("xgboost", "model.xgb"),
        ("xgboost", "model.json"),
        ("xgboost", "model.ubj"),
        pytest.param("catboost", "model.cb", marks=slow),
    ],
)
def test_an_mlflow_folder_or_its_model_alone_is_loaded(tmp_path, library, name):
    model = classifier(library)
    getattr(model, "booster_", model).save_model(tmp_path / name)
    for other in ("MLmodel", "requirements.txt", "conda.yaml", "serving_input_example.json"):
        (tmp_path / other).write_text("{}")
    scorer = load_scorer(tmp_path)
    assert_scores(scorer, ROWS, model.predict_proba(ROWS))
    assert load_scorer(tmp_path / name).version == scorer.version
    alone = load_scorer((tmp_path / name).rename(tmp_path / "fraud-v1.2"))
    (copy := tmp_path / "copy").mkdir()
    for own, content in alone.files.items():
        (copy / own).write_bytes(content)
    assert (load_scorer(copy).version, alone.names) == (scorer.version, ("fraud-v1.2",))


@pytest.mark.parametrize(
    "library", ["lightgbm", *(pytest.param(one, marks=slow) for one in ("xgboost", "catboost"))]
)
def test_the_line_for_a_pickle_converts_it(tmp_path, library):
    model, folder = classifier(library), tmp_path / "Ann's models"
    folder.mkdir()
    (folder / "model.pkl").write_bytes(pickle.dumps(model))
    with pytest.raises(LearnerError, match="is a pickle, which is never loaded") as refusal:
        load_scorer(folder)
    line = str(refusal.value).partition("trained: ")[2]
    path = {"PATH": str(Path(sys.executable).parent)}
    subprocess.run(line, shell=True, check=True, env=os.environ | path)
    assert_scores(load_scorer(folder), ROWS, model.predict_proba(ROWS))


class Marks:
    """Its pickle makes a folder when it is loaded."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    "name", ["a.pkl", "a.joblib", "a.txt", "a.json", "a.ubj", "a.cbm", "a.bin"]
)
def test_a_pickle_is_never_loaded(tmp_path, name):
    (tmp_path / name).write_bytes(pickle.dumps(Marks(str(tmp_path / "loaded"))))
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(LearnerError, match="is a pickle"):
            load_scorer(path)
    assert not (tmp_path / "loaded").exists()


@pytest.mark.parametrize("name", ["a.txt", "a.lgb", "a.json", "a.ubj", "a.cbm", "a.pkl"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\nsize 1234\n")
    with pytest.raises(LearnerError, match=f"{name} is a Git LFS pointer"):
        load_scorer(tmp_path)


@pytest.mark.parametrize("name", ["a.txt", "a.json"])
def test_a_dump_is_told_from_a_model(tmp_path, name):
    classifier("xgboost").get_booster().dump_model(
        tmp_path / name, dump_format={"a.txt": "text"}.get(name, "json")
    )
    with pytest.raises(LearnerError, match="is a dump"):
        load_scorer(tmp_path)


def test_json_that_an_editor_has_saved_again_gives_the_same_scores(tmp_path):
    (model := classifier("xgboost")).save_model(path := tmp_path / "a.json")
    text = json.dumps(json.loads(path.read_text()), indent=2)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    np.testing.assert_allclose(
        load_scorer(path).score(ROWS)[0][:, 0], model.predict_proba(ROWS), atol=1e-6
    )

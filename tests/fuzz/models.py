"""Damaged model files of each library, loaded and then scored."""

import re
from pathlib import Path

import numpy as np

from learners.classifiers.scorer import load_scorer
from tests.fuzz.damage import damaged_bytes, damaged_json, damaged_text, repeatedly
from tests.support.hostile import spoil
from tests.support.models import CATEGORY_COLUMNS, WIDTH, examples, saved, trained
from tests.support.other_models import (
    WORDS,
    catboost_classifier,
    payments,
    with_categories,
    xgboost_classifier,
)

_NAMES = [f"f{column}" for column in range(WIDTH)]
_PANDAS = b'pandas_categorical:[["a", "b", "c", "d"], [1, 2.5, true]]'
_OLD_XGBOOST = Path(__file__).parents[1] / "learners/classifiers/old_xgboost/1.7.6-binary.xgb"
_CBM_SHARE = 0.005
"""Each such case starts a process."""
_UNUSED = (
    rb"(?m)^(tree_sizes|split_gain|leaf_weight|leaf_count|internal_\w+|\[(?!categorical_f)).*\n"
)


def model_texts():
    small = {"rounds": 2, "num_leaves": 5}
    boosters = {
        "categories": trained(*examples(), **small, names=_NAMES, categories=CATEGORY_COLUMNS),
        "linear": trained(*examples(), **small, linear_tree=True),
        "classes": trained(*examples(classes=3), **small, zero_as_missing=True),
        "forest": trained(*examples(), **small, boosting="rf", subsample=0.5, subsample_freq=1),
        "stump": trained(*examples(), rounds=1, min_data_in_leaf=400),
    }
    texts = {name: booster.model_to_string().encode() for name, booster in boosters.items()}
    texts["categories"] = texts["categories"].replace(b"pandas_categorical:null", _PANDAS)
    return texts


def other_files(folder):
    """By name, of XGBoost and CatBoost."""
    (frame, labels), small = payments(classes=3, rows=150), {"n_estimators": 1, "max_depth": 2}
    for name, options in (
        ("a", {"booster": "dart"}),
        ("b", {"multi_strategy": "multi_output_tree"}),
    ):
        own = with_categories(frame) if name == "a" else frame[["amount", "age"]]
        model = xgboost_classifier(**small, **options).fit(own, labels)
        for suffix in ("json", "ubj"):
            model.save_model(folder / f"{name}.{suffix}")
    for name, policy in (("c", "SymmetricTree"), ("d", "Depthwise")):
        model = catboost_classifier(cat_features=WORDS, iterations=3, grow_policy=policy)
        model.fit(frame, labels if name == "d" else labels > 0)
        # Otherwise most damage would hit these, which nobody reads.
        del model.get_metadata()["output_options"], model.get_metadata()["training"]
        model.save_model(folder / f"{name}.json", format="json")
        model.save_model(folder / f"{name}.cbm")
    return {path.name: path.read_bytes() for path in [*sorted(folder.glob("*.*")), _OLD_XGBOOST]}


class Models:
    def __init__(self, folder):
        self._texts = list(model_texts().values())
        self._others = other_files(folder)
        self.read(folder / "c.json")
        self.read(saved(folder / "sound", model=trained(*examples())))

    def write(self, random, folder):
        if (draw := random.random()) > 0.5:
            return self._write_lightgbm(random, folder)
        name = random.choice(
            [one for one in self._others if one.endswith("cbm") == (draw < _CBM_SHARE)]
        )
        is_json = name.endswith("json") and random.random() < 0.8
        damage = damaged_json if is_json else damaged_bytes
        (folder / name).write_bytes(repeatedly(damage, random, self._others[name]))

    def _write_lightgbm(self, random, folder):
        text = whole = random.choice(self._texts)
        # Otherwise tree_sizes would catch most damage, and much would hit lines that nobody reads.
        if random.random() < 0.9:
            text = re.sub(_UNUSED, b"", text)
        (folder / "damaged.txt").write_bytes(repeatedly(damaged_text, random, text))
        if random.random() < 0.2:
            (folder / "sound.txt").write_bytes(whole)
        if random.random() < 0.05:
            (folder / "classes.json").write_bytes(damaged_text(random, b'["no", "yes"]'))

    def read(self, folder):
        scorer, random = load_scorer(folder), np.random.default_rng(0)
        # A whole block, and a few rows to walk.
        features = random.normal(0, 3, (258, scorer.width)).astype(np.float32)
        spoil(features, random)
        scores, leaves = scorer.score(features)
        assert scores.shape == (258, len(scorer.names), scorer.classes)
        assert not ((scores < 0) | (scores > 1)).any()
        assert (leaves < scorer.leaves.counts).all()

"""Damaged LightGBM model files, loaded and then scored."""

import re

import numpy as np

from learners.classifiers.scorer import load_scorer
from tests.fuzz.damage import damaged_text, repeatedly
from tests.support.hostile import spoil
from tests.support.models import CATEGORY_COLUMNS, WIDTH, examples, saved, trained

_NAMES = [f"f{column}" for column in range(WIDTH)]
_PANDAS = b'pandas_categorical:[["a", "b", "c", "d"], [1, 2.5, true]]'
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


class Models:
    def __init__(self, folder):
        self._texts = list(model_texts().values())
        self.read(saved(folder / "sound", model=trained(*examples())))

    def write(self, random, folder):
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

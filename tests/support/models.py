"""Small LightGBM models, really trained."""

import lightgbm
import numpy as np

WIDTH = 6
CATEGORY_COLUMNS = [4, 5]


def examples(seed=0, classes=2, rows=400):
    """Columns: plain, with NaN, mostly zero, tiny, few categories, and many with NaN."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(rows, WIDTH))
    features[:, 2] *= random.random(rows) < 0.5
    features[:, 3] *= 1e-34
    features[:, 4] = random.integers(0, 4, rows)
    features[:, 5] = random.choice([0, 1, 5, 31, 32, 33, 63, 64, 200], rows)
    signal = features[:, :3].sum(axis=1) + features[:, 3] * 1e34 + 2 * (features[:, 4:] % 2).sum(1)
    for column in (1, 5):
        missing = random.random(rows) < 0.2
        features[missing, column] = np.nan
        signal[missing] += random.normal(0, 3)
    ranks = (signal + random.normal(size=rows)).argsort().argsort()
    return features.astype(np.float32), ranks * classes // rows


def trained(features, labels, *, rounds=5, names="auto", categories="auto", **parameters):
    classes = len(set(labels))
    several = {"objective": "multiclass", "num_class": classes}
    defaults = {"min_data_in_leaf": 3, "min_data_per_group": 3, "cat_smooth": 1, "verbose": -1}
    defaults |= {"num_threads": 1} | (several if classes > 2 else {"objective": "binary"})
    data = lightgbm.Dataset(features, labels, feature_name=names, categorical_feature=categories)
    return lightgbm.train(defaults | parameters, data, rounds)


def saved(folder, **boosters):
    folder.mkdir(parents=True, exist_ok=True)
    for name, booster in boosters.items():
        booster.save_model(folder / f"{name}.txt")
    return folder


def probabilities(booster, features):
    """[row, class], from LightGBM."""
    scores = booster.predict(features, num_threads=1)
    if scores.ndim == 1:
        return np.column_stack([1 - scores, scores])
    return scores / scores.sum(axis=1, keepdims=True)

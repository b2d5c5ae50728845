"""A model that gives no score for some events."""

import lightgbm
import numpy as np

UNSCORABLE = [np.inf, -np.inf]


def linear_models(folder):
    """Linear trees on the features a and b, whose sum is NaN for UNSCORABLE."""
    features = np.random.default_rng(0).normal(size=(500, 2))
    data = lightgbm.Dataset(features, features.sum(axis=1) > 0, feature_name=["a", "b"])
    options = {"objective": "binary", "linear_tree": True, "num_leaves": 4}
    folder.mkdir()
    model = lightgbm.train(options | {"verbose": -1, "num_threads": 1}, data, 10)
    model.save_model(folder / "linear.txt")
    return folder

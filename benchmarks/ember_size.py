"""Three models and feature rows of EMBER's size, for benchmarks. They predict nothing.

Training the real ones takes hours and a download. These trees are grown on synthetic rows with
EMBER's groups of dense, rare and hashed features. A split takes a random feature and the bin edge
of a random row that reached it, so that paths are as long and as varied as in a trained model.
"""

import heapq
import os
import tempfile
from pathlib import Path

import numba
import numpy as np

from learners.arrays import Array, Floats32

WIDTH = 2381
_SAMPLE = 20_000
_SHAPES = {
    # Trees, leaves, depth.
    "deep": (1000, 1000, 15),
    "forest": (1000, 10, 5),
    "shallow": (500, 50, 10),
}
_GROUPS = (
    # Columns, the share of rows in which one is not zero, and whether it holds small counts.
    (616, 0.9, False),
    (72, 0.4, True),
    (155, 0.15, False),
    (1380, 0.06, True),
    (128, 0.02, True),
    (30, 0.4, False),
)


def ember_size(rows: int = 4096) -> tuple[Path, Floats32]:
    """The models' folder, built once into the user's cache, and rows that they have not seen."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "boltzflow"
    folder = cache / "ember-size-1"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as staging:
            _write_models(Path(staging, "models"))
            Path(staging, "models").rename(folder)
    return folder, _features(rows, seed=1)


def _features(rows: int, seed: int) -> Floats32:
    random = np.random.default_rng(seed)
    features = np.empty((rows, WIDTH), np.float32)
    first = 0
    for columns, share, counts in _GROUPS:
        values = random.standard_normal((rows, columns), np.float32)
        values = np.round(values * 2) if counts else np.exp(values)
        values *= random.random((rows, columns), np.float32) < share
        features[:, first : first + columns] = values
        first += columns
    return features


def _write_models(folder: Path) -> None:
    sample = _features(_SAMPLE, seed=0).T
    # At most 255 bins a feature, as LightGBM makes them.
    edges = [np.unique(np.sort(column)[:: _SAMPLE // 254 + 1]) for column in sample]
    bins = np.array(list(map(np.searchsorted, edges, sample)), np.uint8)
    thresholds = np.zeros((WIDTH, 256))
    for column, own in enumerate(edges):
        thresholds[column, : len(own)] = own + 1e-7
    random = np.random.default_rng(0)
    folder.mkdir()
    for name, (trees, leaves, depth) in _SHAPES.items():
        averaged = name == "forest"
        spread = 2 * trees**0.5 if averaged else 2 / trees**0.5
        blocks = [
            _tree_text(number, _grow(bins, leaves, depth, random), thresholds, spread, random)
            for number in range(trees)
        ]
        (folder / f"{name}.txt").write_text(_model_text(blocks, averaged))


@numba.njit
def _grow(bins: Array, leaves: int, depth: int, random: np.random.Generator) -> Array:
    """[split]: column, bin, left, right, and the rows on the left and on the right."""
    order = np.arange(bins.shape[1])
    splits = np.zeros((leaves - 1, 6), np.int64)
    # Larger leaves tend to be split first: priority, first row, end, depth, leaf, parent, side.
    waiting = [(0.0, 0, len(order), 0, 0, -1, 0)]
    made = 0
    while waiting and made < leaves - 1:
        _, first, end, level, leaf, parent, side = heapq.heappop(waiting)
        rows = order[first:end]
        for _ in range(20):
            column = random.integers(0, len(bins))
            edge = np.int64(bins[column, rows[random.integers(0, len(rows))]])
            left = bins[column][rows] <= edge
            if 0.02 * len(rows) <= left.sum() <= 0.98 * len(rows):
                break
        else:
            continue
        middle = first + left.sum()
        rows[:] = np.concatenate((rows[left], rows[~left]))
        splits[made] = column, edge, ~leaf, ~(made + 1), middle - first, end - middle
        if parent >= 0:
            splits[parent, 2 + side] = made
        for side, (start, stop, child) in enumerate(
            ((first, middle, leaf), (middle, end, made + 1))
        ):
            if level + 1 < depth and stop - start > 1:
                priority = -((stop - start) ** 0.5) * random.random()
                heapq.heappush(waiting, (priority, start, stop, level + 1, child, made, side))
        made += 1
    return splits[:made]


def _tree_text(
    number: int, splits: Array, thresholds: Array, spread: float, random: np.random.Generator
) -> str:
    children, sizes = splits[:, 2:4], splits[:, 4:]
    leaf_sizes = sizes[children < 0][np.argsort(~children[children < 0])]
    fields = {
        "num_leaves": [len(splits) + 1],
        "num_cat": [0],
        "split_feature": splits[:, 0],
        "threshold": thresholds[splits[:, 0], splits[:, 1]],
        "decision_type": np.full(len(splits), 2),
        "left_child": children[:, 0],
        "right_child": children[:, 1],
        "leaf_value": random.normal(0, spread, len(splits) + 1),
        "leaf_count": leaf_sizes,
        "internal_count": sizes.sum(axis=1),
        "is_linear": [0],
        "shrinkage": [1],
    }
    lines = (f"{key}={' '.join(map(str, np.array(each).tolist()))}" for key, each in fields.items())
    return "\n".join([f"Tree={number}", *lines, "\n\n"])


def _model_text(blocks: list[str], averaged: bool) -> str:
    header = [
        "tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nlabel_index=0",
        f"max_feature_idx={WIDTH - 1}",
        "objective=binary sigmoid:1" + "\naverage_output" * averaged,
        "feature_names=" + " ".join(f"Column_{column}" for column in range(WIDTH)),
        "feature_infos=" + " ".join(["[-100:100]"] * WIDTH),
        "tree_sizes=" + " ".join(str(len(block)) for block in blocks),
    ]
    return (
        "\n".join(header) + "\n\n" + "".join(blocks) + "end of trees\n\npandas_categorical:null\n"
    )

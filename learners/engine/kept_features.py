"""From an engine's settings and outcomes to its `FeatureStore`."""

from collections.abc import Mapping

import numpy as np

from learners.arrays import Array, Bools, Ints
from learners.batch import NO_LABEL
from learners.engine.config import EngineConfig
from learners.engine.hashing import name_of
from learners.engine.results import Outcomes
from learners.retraining.store import COLUMNS, EXAMPLE, FeatureStore, SavedFeatures
from learners.state.log import Log


def open_features(
    logs: Mapping[str, Log], saved: SavedFeatures | None, config: EngineConfig
) -> FeatureStore:
    limits = config.ledger
    assume_after = 0 if limits.assumed_label == NO_LABEL else limits.assume_after
    window = max(limits.label_window, assume_after)
    return FeatureStore(logs, saved, config.retention, window, assume_after)


def keep_labels(store: FeatureStore, group: Outcomes, counted: Bools, records: Ints) -> None:
    """By outcome, `counted` is False if its key was reset since, and `records` has the position."""
    table = group.table
    if not table.keys() >= COLUMNS.keys():
        return
    kept = np.flatnonzero(counted & (table["features_size"][group.rows] > 0))
    rows, matches, examples = group.rows[kept], group.matches[kept], np.zeros(len(kept), EXAMPLE)
    columns: dict[str, Array] = {
        "record": records[kept],
        "decided": table["time"][rows],
        "labelled": matches["clock"],
        "label_time": matches["time"] + table["event_time"][rows] * matches["assumed"],
        "label": np.maximum(group.costs.label[kept], NO_LABEL),
        "is_first": matches["revision"] == 0,
    }
    for name in EXAMPLE.names or ():
        if name in columns or name in table:
            examples[name] = columns[name] if name in columns else table[name][rows]
    names = [name_of(group.keys[at], group.ids[at]) for at in kept.tolist()]
    store.add_labels(examples, names, table["features_position"][rows])

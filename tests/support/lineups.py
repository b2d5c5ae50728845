"""A drifting stream with named features, and models of its past and of its later parts."""

from functools import cache

import numpy as np
import pyarrow as pa

from tests.support.drift import DRIFTING, simulate
from tests.support.engine import label
from tests.support.models import saved, trained

NAMES = [f"f{number}" for number in range(8)]


@cache
def drifting(events=12_000, seed=0, scenario=DRIFTING["drift"]):
    return simulate(scenario, events, seed)


def models_of(folder, stream, rows=None, *, columns=range(8), shuffled=False, rounds=40, count=1):
    """Trained on these rows of the stream, or else on its past."""
    features, labels = stream.past_features, stream.past_labels
    if rows is not None:
        features, labels = stream.features[rows], stream.labels[rows]
    if shuffled:
        labels = np.random.default_rng(0).permutation(labels)
    options = {"names": [NAMES[at] for at in columns], "num_leaves": 15, "min_data_in_leaf": 20}
    boosters = (
        trained(features[:, columns], labels, rounds=rounds + n, **options) for n in range(count)
    )
    return saved(folder, **dict(zip("abc", boosters, strict=False)))


def table_of(stream, **more):
    columns = {
        "id": [f"e{number}" for number in range(len(stream.times))],
        "time": pa.array(stream.times, pa.timestamp("ms")),
        "label": pa.array(stream.reported, mask=stream.reported < 0),
        "label_time": pa.array(stream.label_times, pa.timestamp("ms")),
    }
    return pa.table(columns | dict(zip(NAMES, stream.features.T.copy(), strict=True)) | more)


def messages_of(stream, keys=("default",), names=NAMES):
    """In the order of a backtest."""
    messages = []
    for number, row in enumerate(stream.features.tolist()):
        name, key, time = f"e{number}", keys[number % len(keys)], int(stream.times[number])
        features = {own: value for own, value in zip(NAMES, row, strict=True) if own in names}
        messages.append({"id": name, "key": key, "time": time, "features": features})
        if (value := int(stream.reported[number])) >= 0:
            messages.append(label(name, value, int(stream.label_times[number]), key=key))
    return sorted(messages, key=lambda message: (message["time"], "label" in message))

"""One event's features, from the rows that data frame libraries hand out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from learners.features import FeatureSet
from producers.errors import InputError
from producers.messages.formats import comparable_name


def by_name(features: Any, needed: FeatureSet | None, fields: Sequence[str]) -> Any:
    """A dict of the models' features and the costs' `fields`, if the row and the models name them.

    Read by position, a row in another order, or with categories, would score wrongly in silence.
    """
    if type(features) is np.ndarray or not (needed and needed.names):
        return features
    if (row := _named(features)) is None:
        return features
    names = (*needed.names, *fields)
    if all(name in row for name in names):
        return {name: row[name] for name in names}
    wanted = set(map(comparable_name, names))
    return {str(name): row[name] for name in row if comparable_name(str(name)) in wanted}


def _named(features: Any) -> Mapping[Any, Any] | None:
    if isinstance(features, Mapping):
        return features
    if hasattr(features, "_asdict"):
        return dict(features._asdict())
    if hasattr(features, "columns"):
        if len(features) != 1:
            raise InputError(f"features must be one row, not {len(features):,}: use decide_many")
        names = getattr(features, "column_names", features.columns)
        row = {name: _only(features[name]) for name in names}
    elif hasattr(features, "to_dict"):
        row = features.to_dict()
    else:
        return None
    return row if all(isinstance(name, str) for name in row) else None


def _only(column: Any) -> Any:
    return column.to_pylist()[0] if hasattr(column, "to_pylist") else column.to_list()[0]

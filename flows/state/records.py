"""Fixed-width records, described in plain values so that a checkpoint can store the layout."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Fields = list[tuple[str, str, tuple[int, ...]]]
"""Name, NumPy type such as "<f8", and shape."""


def describe(types: Mapping[str, np.dtype[Any]]) -> Fields:
    return [(name, kind.base.str, kind.shape) for name, kind in types.items()]


def record_type(fields: Fields) -> np.dtype[np.void]:
    return np.dtype(fields)

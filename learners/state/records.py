"""Fixed-width records, described in plain values so that a checkpoint can store the layout."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

Count = Annotated[int, Meta(ge=0, le=2**62)]
"""A stored count or position, which fits a compiled loop's integers."""
Fields = list[tuple[str, str, tuple[int, ...]]]
"""Name, NumPy type such as "<f8", and shape."""

_TYPES = {"|b1", "|i1", "|u1", *(f"<{kind}{size}" for kind in "iuf" for size in (2, 4, 8))}
_MOST_BYTES = 2**31 - 1
_MOST_AXES = 16


def describe(types: Mapping[str, np.dtype[Any]]) -> Fields:
    return [(name, kind.base.str, kind.shape) for name, kind in types.items()]


def record_type(fields: Fields) -> np.dtype[np.void]:
    return np.dtype(fields)


def is_layout(fields: Fields) -> bool:
    """Whether stored fields describe a record of plain numbers."""
    if len({name for name, _, _ in fields if name}) < len(fields):
        return False
    for _, kind, shape in fields:
        sizes_fit = len(shape) <= _MOST_AXES and all(0 <= size <= _MOST_BYTES for size in shape)
        if kind not in _TYPES or not sizes_fit or math.prod(filter(None, shape)) > _MOST_BYTES:
            return False
    return sum(int(kind[2]) * math.prod(shape) for _, kind, shape in fields) <= _MOST_BYTES

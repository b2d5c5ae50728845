"""Spark's vectors, which are structs: dense with all their values, or sparse with some."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from producers.tables.cells import BadCell

MAX_VECTOR_SIZE = 1 << 20
_FIELDS = {"type", "size", "indices", "values"}


def names_vector(names: Iterable[str]) -> bool:
    """In JSON, a dense one has no size and no indices."""
    return {"type", "values"} <= set(names) <= _FIELDS


def is_vector(kind: pa.DataType) -> bool:
    if not pa.types.is_struct(kind) or not names_vector(kind.names):
        return False
    return bool(pa.types.is_nested(kind.field("values").type))


def vector_sizes(vectors: pa.Array) -> pa.Array:
    size, _, values = _parts(vectors)
    sizes = pc.coalesce(size, pc.list_value_length(values).cast(pa.int64())).fill_null(0)
    for row in np.flatnonzero(np.clip(sizes, 0, MAX_VECTOR_SIZE) != np.array(sizes))[:1]:
        raise BadCell(int(row), f"a vector's size must be from 0 to {MAX_VECTOR_SIZE:,}")
    return sizes


def vector_items(vectors: pa.Array, width: int) -> pa.Array:
    """All numbers of vectors of this size. Those that a sparse one leaves out are zero."""
    size, indices, values = _parts(vectors)
    sparse, counts = np.array(size.is_valid()), _lengths(values)
    for row in np.flatnonzero(_lengths(indices) != counts * sparse)[:1]:
        raise BadCell(int(row), "the vector's indices do not match its values")
    rows = np.repeat(np.arange(len(vectors)), counts)
    places = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
    places[sparse[rows]] = indices.flatten().fill_null(-1)
    for row in rows[(places < 0) | (places >= width)][:1]:
        raise BadCell(int(row), f"the vector has an index outside its size of {width:,}")
    matrix = np.zeros((len(vectors), width))
    matrix[rows, places] = values.flatten().to_numpy(zero_copy_only=False)
    return pa.array(matrix.ravel())


def _parts(vectors: pa.Array) -> list[pa.Array]:
    given = dict(zip(vectors.type.names, vectors.flatten(), strict=True))
    kinds = {"size": pa.int64(), "indices": pa.list_(pa.int64()), "values": pa.list_(pa.float64())}
    return [given.get(name, pa.nulls(len(vectors))).cast(kind) for name, kind in kinds.items()]


def _lengths(lists: pa.Array) -> NDArray[np.int64]:
    return np.array(pc.list_value_length(lists).fill_null(0), np.int64)

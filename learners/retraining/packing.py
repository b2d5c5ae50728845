"""A row of features as bytes: a bit for each that is not zero, and then those as float32."""

import numpy as np

from learners.arrays import Array, Floats32, Ints


def packed_sizes(rows: Floats32) -> Ints:
    return np.asarray(-(-rows.shape[1] // 8) + 4 * np.count_nonzero(rows, axis=1))


def pack(rows: Floats32) -> bytes:
    present = rows != 0
    bits = np.packbits(present, axis=1)
    is_value = _value_bytes(bits.shape[1], present.sum(axis=1))
    data = np.empty(len(is_value), np.uint8)
    data[~is_value], data[is_value] = bits.ravel(), rows[present].astype("<f4").view(np.uint8)
    return data.tobytes()


def unpack(data: bytes, sizes: Ints, width: int) -> Floats32:
    """Of consecutive rows with these sizes. Raises ValueError if they do not add up."""
    flat, head = np.frombuffer(data, np.uint8), -(-width // 8)
    is_value = _value_bytes(head, (sizes - head) // 4)
    if len(is_value) != len(flat):
        raise ValueError("the rows have other sizes")
    present = np.unpackbits(flat[~is_value].reshape(-1, head), axis=1, count=width).view(bool)
    rows = np.zeros(present.shape, np.float32)
    rows[present] = flat[is_value].view("<f4")
    return rows


def _value_bytes(head: int, counts: Array) -> Array:
    runs = np.column_stack([np.full(len(counts), head), 4 * counts]).ravel()
    return np.tile([False, True], len(counts)).repeat(runs)

"""A row of features as bytes: a bit for each that is not zero, and then those values.

They are float32 if that holds them all, and else float64. The row's size tells which.
"""

import numpy as np

from learners.arrays import Array, Bools, Ints, Reals


def packed_sizes(rows: Reals) -> Ints:
    values = np.count_nonzero(rows, axis=1) * np.where(_are_wide(rows), 8, 4)
    return np.asarray(_head(rows.shape[1]) + values)


def pack(rows: Reals) -> bytes:
    present, wide = rows != 0, _are_wide(rows)
    bits = np.packbits(present, axis=1)
    kinds = _byte_kinds(bits.shape[1], present.sum(axis=1) * np.where(wide, 8, 4), wide)
    data = np.empty(len(kinds), np.uint8)
    data[kinds == 0] = bits.ravel()
    for size, own in _by_size(present, wide):
        data[kinds == size] = rows[own].astype(f"<f{size}").view(np.uint8)
    return data.tobytes()


def unpack(data: bytes, sizes: Ints, width: int) -> Reals:
    """Of consecutive rows with these sizes. Raises ValueError if they do not add up."""
    flat, head = np.frombuffer(data, np.uint8), _head(width)
    if sizes.sum() != len(flat) or (sizes < head).any():
        raise ValueError("the rows have other sizes")
    bits = flat[(sizes.cumsum() - sizes)[:, None] + np.arange(head)]
    present = np.unpackbits(bits, axis=1, count=width).view(bool)
    wide = sizes - head > 4 * present.sum(axis=1)
    kinds = _byte_kinds(head, sizes - head, wide)
    rows = np.zeros(present.shape, np.float64 if wide.any() else np.float32)
    for size, own in _by_size(present, wide):
        rows[own] = flat[kinds == size].view(f"<f{size}")
    return rows


def _head(width: int) -> int:
    return -(-width // 8)


def _are_wide(rows: Reals) -> Bools:
    if rows.dtype == np.float32:
        return np.zeros(len(rows), bool)
    with np.errstate(over="ignore"):
        return np.asarray(((rows.astype(np.float32) != rows) & (rows == rows)).any(axis=1))


def _by_size(present: Bools, wide: Bools) -> list[tuple[int, Bools]]:
    """Which values take how many bytes."""
    if not wide.any():
        return [(4, present)]
    return [(4, present & ~wide[:, None]), (8, present & wide[:, None])]


def _byte_kinds(head: int, value_bytes: Array, wide: Bools) -> Array:
    """By byte: zero among the bits, and else the size of its value."""
    runs = np.column_stack([np.full(len(wide), head), value_bytes]).ravel()
    return np.outer(np.where(wide, 8, 4), [0, 1]).astype(np.uint8).ravel().repeat(runs)

"""What changed in a run of bytes: the ascending numbers of its 8-byte cells, then those cells."""

import numpy as np

from learners.arrays import Array
from learners.errors import LearnerError

Bytes = bytes | bytearray | memoryview | Array
"""An array must be contiguous."""

_CELL = np.dtype("<u8")


def make_patch(before: Bytes, after: Bytes) -> bytes:
    """Empty if nothing changed. Bits are compared, so a NaN equals itself."""
    old, new = _octets(before), _octets(after)
    if len(old) != len(new):
        raise ValueError("a patch cannot change the length")
    cells = _cells(new)
    changed = np.flatnonzero(_cells(old) != cells)
    return changed.astype(_number_type(len(cells))).tobytes() + cells[changed].tobytes()


def apply_patch(before: Bytes, *patches: Bytes) -> bytes:
    """With these patches, in order. One that does not fit raises `LearnerError`."""
    octets = _octets(before)
    cells = _cells(octets).copy()
    number = _number_type(len(cells))
    for patch in map(_octets, patches):
        count, rest = divmod(len(patch), number.itemsize + _CELL.itemsize)
        numbers = np.frombuffer(patch, number, count)
        if rest or (count and numbers[-1] >= len(cells)) or (numbers[1:] <= numbers[:-1]).any():
            raise LearnerError("a stored patch does not fit its row")
        cells[numbers] = np.frombuffer(patch[numbers.nbytes :], _CELL)
    return cells.view(np.uint8)[: len(octets)].tobytes()


def _octets(data: Bytes) -> Array:
    return np.frombuffer(data, np.uint8)


def _cells(octets: Array) -> Array:
    if missing := -len(octets) % _CELL.itemsize:
        octets = np.concatenate([octets, np.zeros(missing, np.uint8)])
    return octets.view(_CELL)


def _number_type(cells: int) -> np.dtype[np.unsignedinteger]:
    return np.dtype("<u2" if cells <= 1 << 16 else "<u4")

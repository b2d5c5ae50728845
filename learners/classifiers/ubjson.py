"""Universal Binary JSON, as far as XGBoost writes it. Its own reader crashes on a damaged file."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from learners.arrays import Array
from learners.classifiers.nodes import require

_NUMBERS = {b"i": "i1", b"U": "u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}


class ByteReader:
    """Reads on through some bytes, and never past their end."""

    def __init__(self, content: bytes) -> None:
        self._content, self._at = content, 0

    def take(self, size: int) -> bytes:
        require(0 <= size <= len(self._content) - self._at, "it is cut short")
        self._at += size
        return self._content[self._at - size : self._at]

    def skip(self, mark: bytes) -> bool:
        """Takes it if it comes next."""
        return self._content.startswith(mark, self._at) and bool(self.take(len(mark)))

    def array(self, kind: DTypeLike, count: int) -> Array:
        return np.frombuffer(self.take(count * np.dtype(kind).itemsize), kind)


def parse_ubjson(content: bytes) -> Any:
    return _value(ByteReader(content))


def _value(reader: ByteReader) -> Any:
    mark = reader.take(1)
    if mark == b"{":
        items = {}
        while not reader.skip(b"}"):
            key = _text(reader)
            items[key] = _value(reader)
        return items
    if mark == b"[":
        return _list(reader)
    if mark == b"S":
        return _text(reader)
    return _CONSTANTS[mark] if mark in _CONSTANTS else _numbers(reader, mark, 1)[0]


def _list(reader: ByteReader) -> list[Any]:
    kind = reader.take(1) if reader.skip(b"$") else None
    require(reader.skip(b"#"), "a list has no length")
    count = _length(reader)
    return _numbers(reader, kind, count) if kind else [_value(reader) for _ in range(count)]


def _numbers(reader: ByteReader, mark: bytes, count: int) -> list[Any]:
    require(mark in _NUMBERS, "it is not valid UBJSON")
    return list(reader.array(_NUMBERS[mark], count).tolist())


def _length(reader: ByteReader) -> int:
    (length,) = _numbers(reader, reader.take(1), 1)
    require(isinstance(length, int), "a length is no whole number")
    return int(length)


def _text(reader: ByteReader) -> str:
    return reader.take(_length(reader)).decode()

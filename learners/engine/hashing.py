"""Fingerprints and draws: SipHash-2-4 of key and id, so that senders can predict neither."""

import hashlib
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from learners.arrays import Floats, Ints
from learners.compiled import inlined, stage, step

Words = NDArray[np.uint64]
Word = np.uint64
_ATTACHED = b"\xff"
"""Ends a stored name that has an attachment. No UTF-8 text has this byte."""


class Names(NamedTuple):
    """The messages' names, which are their keys with their ids, end to end."""

    text: bytes
    lengths: Ints


def name_of(key: str, name: str) -> bytes:
    # The key's length keeps ("a", "bc") apart from ("ab", "c").
    return f"{len(key)}:{key}{name}".encode()


def names_of(keys: list[str], ids: list[str]) -> Names:
    """As `name_of` gives them, with each key's part made once."""
    starts = {key: name_of(key, "") for key in set(keys)}
    return _joined(list(map(add, map(starts.__getitem__, keys), map(str.encode, ids))))


def stored_name(name: bytes, attachment: bytes) -> bytes:
    return name + _ATTACHED + attachment if attachment else name


def attached(keys: list[str], ids: list[str], attachments: list[bytes]) -> Names:
    """As the decision log stores them."""
    return _joined(list(map(stored_name, map(name_of, keys, ids), attachments)))


def _joined(names: list[bytes]) -> Names:
    return Names(b"".join(names), np.fromiter(map(len, names), np.int64, len(names)))


def key_and_id(name: bytes) -> tuple[str, str]:
    length, _, both = name.decode().partition(":")
    return both[: int(length)], both[int(length) :]


def parts_of(stored: bytes) -> tuple[str, str, bytes]:
    """The key, the id and the attachment."""
    name, _, attachment = stored.partition(_ATTACHED)
    return *key_and_id(name), attachment


def hash_key(secret: str) -> Words:
    return np.frombuffer(hashlib.sha256(secret.encode()).digest(), "<u8", 2)


def fingerprints(names: Names, key: Words) -> Words:
    """[name, 2]: the 128-bit hash."""
    hashes = np.empty((len(names.lengths), 2), np.uint64)
    siphash(np.frombuffer(bytearray(names.text), np.uint8), names.lengths, key, hashes)
    return hashes


def draws(names: Names, key: Words) -> Floats:
    """[name, 2]: independent uniform numbers, for the action and for the audit."""
    return np.asarray(uniform(fingerprints(names, key)))


def uniform(words: Any) -> Any:
    """Numbers in [0, 1) from an array of words, or one from an int."""
    return (words >> 11) * 2.0**-53


@inlined
def _rotated(word: Word, bits: int) -> Word:
    return (word << Word(bits)) | (word >> Word(64 - bits))


@step
def _rounds(a: Word, b: Word, c: Word, d: Word, count: np.int64) -> tuple[Word, Word, Word, Word]:
    for _ in range(count):
        a, c = a + b, c + d
        b, d = _rotated(b, 13) ^ a, _rotated(d, 16) ^ c
        a, c = _rotated(a, 32) + d, c + b
        b, d = _rotated(b, 17) ^ c, _rotated(d, 21) ^ a
        c = _rotated(c, 32)
    return a, b, c, d


@stage
def siphash(text: NDArray[np.uint8], lengths: Ints, key: Words, hashes: Words) -> None:
    start, compress, finish = 0, np.int64(2), np.int64(4)
    for row, length in enumerate(lengths):
        a, b = key[0] ^ Word(0x736F6D6570736575), key[1] ^ Word(0x646F72616E646F6D ^ 0xEE)
        c, d = key[0] ^ Word(0x6C7967656E657261), key[1] ^ Word(0x7465646279746573)
        for block in range(0, length + 1, 8):
            word = Word(0) if block + 8 <= length else Word(length) << Word(56)
            for byte in range(min(8, length - block)):
                word |= Word(text[start + block + byte]) << Word(8 * byte)
            a, b, c, d = _rounds(a, b, c, d ^ word, compress)
            a ^= word
        a, b, c, d = _rounds(a, b, c ^ Word(0xEE), d, finish)
        hashes[row, 0] = a ^ b ^ c ^ d
        a, b, c, d = _rounds(a, b ^ Word(0xDD), c, d, finish)
        hashes[row, 1] = a ^ b ^ c ^ d
        start += length

"""Records to EMBER's feature vectors, many records at a time."""

import struct
from collections.abc import Iterable, Sequence
from itertools import chain, starmap
from typing import Any

import mmh3
import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from producers.ember.records import Record

Block = NDArray[np.floating[Any]]
"""Some of the vector's columns, with a row per record."""

_DIRECTORIES = 15


def vectors(records: Sequence[Record]) -> NDArray[np.float32]:
    """A row for each of the records, which are all of one feature version."""
    # EMBER itself gives NaN for an empty histogram, and models were trained on that.
    with np.errstate(all="ignore"):
        blocks = [
            _shares([record.histogram for record in records]),
            _shares([record.byteentropy for record in records]),
            *_strings(records),
            _numbers([astuple(record.general) for record in records]),
            *_header(records),
            *_sections(records),
            *_imports(records),
            hashed(128, [record.exports for record in records]),
        ]
        if records[0].version == 2:
            blocks.append(_numbers([_directories(record) for record in records]))
        return np.concatenate(blocks, axis=1, dtype=np.float32)


def hashed(
    size: int, rows: Sequence[Sequence[str]], values: Iterable[float] | None = None
) -> Block:
    """scikit-learn's `FeatureHasher`. `values` has a number per token, row after row."""
    hashes = np.fromiter(map(mmh3.hash, chain.from_iterable(rows)), np.int64)
    return _slot_sums(size, hashes, list(map(len, rows)), values)


def _slot_sums(
    size: int, hashes: NDArray[np.int64], counts: list[int], values: Iterable[float] | None = None
) -> Block:
    signed = 1 - 2 * (hashes < 0).astype(np.float32)
    if values is not None:
        # Rounded to float32 only after summing. Plain counts are exact either way.
        signed = signed * np.fromiter(values, np.float64)
    row_starts = np.repeat(size * np.arange(len(counts)), counts)
    sums = np.zeros(size * len(counts), signed.dtype)
    np.add.at(sums, row_starts + np.abs(hashes) % size, signed)
    return sums.reshape(len(counts), size)


def _numbers(rows: Sequence[Sequence[float]]) -> Block:
    # Several times as fast as `np.array`, which inspects every item.
    pack = struct.Struct(f"{len(rows[0])}d").pack
    return np.frombuffer(b"".join(starmap(pack, rows))).reshape(len(rows), -1)


def _shares(rows: Sequence[Sequence[float]]) -> Block:
    counts = _numbers(rows).astype(np.float32)
    counts /= counts.sum(axis=1, keepdims=True)
    return counts


def _strings(records: Sequence[Record]) -> list[Block]:
    groups = [record.strings for record in records]
    printables = _numbers([(group.printables or 1.0,) for group in groups])
    return [
        _numbers([astuple(group)[:3] for group in groups]),
        _numbers([group.printabledist for group in groups]) / printables,
        _numbers([astuple(group)[4:] for group in groups]),
    ]


def _header(records: Sequence[Record]) -> list[Block]:
    coffs = [record.header.coff for record in records]
    optionals = [record.header.optional for record in records]
    return [
        _numbers([(coff.timestamp,) for coff in coffs]),
        hashed(10, [(coff.machine,) for coff in coffs]),
        hashed(10, [coff.characteristics for coff in coffs]),
        hashed(10, [(optional.subsystem,) for optional in optionals]),
        hashed(10, [optional.dll_characteristics for optional in optionals]),
        hashed(10, [(optional.magic,) for optional in optionals]),
        _numbers([astuple(optional)[3:] for optional in optionals]),
    ]


def _sections(records: Sequence[Record]) -> list[Block]:
    counts, names, entry_properties = [], [], []
    for record in records:
        entry, sections = record.section.entry, record.section.sections
        empty = unnamed = executable = writable = 0
        properties: list[str] = []
        for section in sections:
            empty += section.size == 0
            unnamed += not section.name
            executable += "MEM_EXECUTE" in section.props and "MEM_READ" in section.props
            writable += "MEM_WRITE" in section.props
            if section.name == entry:
                properties += section.props
        counts.append((len(sections), empty, unnamed, executable, writable))
        names.append([section.name for section in sections])
        entry_properties.append(properties)
    every = [section for record in records for section in record.section.sections]
    return [
        _numbers(counts),
        hashed(50, names, [section.size for section in every]),
        hashed(50, names, [section.entropy for section in every]),
        hashed(50, names, [section.vsize for section in every]),
        # By character: an accident of the original, on which models trained with it depend.
        hashed(50, [record.section.entry for record in records]),
        hashed(50, entry_properties),
    ]


def _imports(records: Sequence[Record]) -> list[Block]:
    libraries = [list(set(map(str.lower, record.imports))) for record in records]
    # Most tokens are here. Each is hashed as it is made, which is far quicker than keeping them.
    murmur = mmh3.hash
    hashes = [
        murmur(prefix + name)
        for record in records
        for library, names in record.imports.items()
        for prefix in [library.lower() + ":"]
        for name in names
    ]
    counts = [sum(map(len, record.imports.values())) for record in records]
    return [hashed(256, libraries), _slot_sums(1024, np.fromiter(hashes, np.int64), counts)]


def _directories(record: Record) -> list[float]:
    numbers: list[float] = []
    for directory in (record.datadirectories or [])[:_DIRECTORIES]:
        numbers += directory.size, directory.virtual_address
    return numbers + [0.0] * (2 * _DIRECTORIES - len(numbers))

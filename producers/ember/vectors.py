"""Records to EMBER's feature vectors.

A record is over a thousand Python objects. Each is reduced to plain numbers and hashes as soon as
it is decoded, while it is still in the processor's cache; the arithmetic is then done for all.
"""

import struct
from collections.abc import Sequence
from itertools import chain

import mmh3
import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from producers.ember.records import WIDTHS, Record

_HASHED = {
    "machine": (627, 10),
    "characteristics": (637, 10),
    "subsystem": (647, 10),
    "dll_characteristics": (657, 10),
    "magic": (667, 10),
    "entry": (843, 50),
    "entry props": (893, 50),
    "libraries": (943, 256),
    "exports": (2223, 128),
    "functions": (1199, 1024),
}
"""The first column and the size of each group of counted tokens, in the order they are added."""

_SECTION_SLOTS = 50
_SECTION_SUMS = (693, 743, 793)
"""The first columns of the sections' size, entropy and vsize, summed by hashed name."""

_NUMBERS = (slice(0, 627), slice(677, 693), slice(2351, 2381))
"""The columns that are not hashed."""
_HISTOGRAMS = (slice(0, 256), slice(256, 512))
_PRINTABLES, _PRINTABLE_COUNTS = slice(514, 515), slice(515, 611)
_DIRECTORIES = 15

_BYTE_COUNTS = struct.Struct("256d")
_OTHER_NUMBERS = struct.Struct(f"{sum(part.stop - part.start for part in _NUMBERS) - 512}d")


class Vectors:
    """Builds a feature vector for each record added. All must be of one feature version."""

    def __init__(self) -> None:
        self._records = self._width = 0
        self._numbers = bytearray()
        self._hashes = bytearray()
        self._group_lengths: list[int] = []
        self._sections: list[float] = []
        """For each section: its record, its name's hash, and its size, entropy and vsize."""

    def add(self, record: Record) -> None:
        self._add_numbers(record)
        self._add_tokens(record)
        for each in record.section.sections:
            name = mmh3.hash(each.name)
            self._sections += self._records, name, each.size, each.entropy, each.vsize
        self._records += 1
        self._width = WIDTHS[record.version]

    def rows(self) -> NDArray[np.float32]:
        rows = np.zeros((self._records, self._width), np.float32)
        # EMBER itself gives NaN for an empty histogram, and models were trained on that.
        with np.errstate(all="ignore"):
            self._write_numbers(rows)
            self._write_tokens(rows)
            self._write_sections(rows)
        return rows

    def _add_numbers(self, record: Record) -> None:
        strings, sections = astuple(record.strings), record.section.sections
        empty = unnamed = executable = writable = 0
        for section in sections:
            empty += section.size == 0
            unnamed += not section.name
            executable += "MEM_EXECUTE" in section.props and "MEM_READ" in section.props
            writable += "MEM_WRITE" in section.props
        extents: list[float] = []
        for directory in (record.datadirectories or [])[:_DIRECTORIES]:
            extents += directory.size, directory.virtual_address
        self._numbers += _BYTE_COUNTS.pack(*record.histogram)
        self._numbers += _BYTE_COUNTS.pack(*record.byteentropy)
        self._numbers += _OTHER_NUMBERS.pack(
            *strings[:3],
            *record.strings.printabledist,
            *strings[4:],
            *astuple(record.general),
            record.header.coff.timestamp,
            *astuple(record.header.optional)[3:],
            *(len(sections), empty, unnamed, executable, writable),
            *extents,
            *[0.0] * (2 * _DIRECTORIES - len(extents)),
        )

    def _add_tokens(self, record: Record) -> None:
        coff, optional, entry = record.header.coff, record.header.optional, record.section.entry
        sections, imports = record.section.sections, record.imports
        groups: Sequence[Sequence[str]] = (
            (coff.machine,),
            coff.characteristics,
            (optional.subsystem,),
            optional.dll_characteristics,
            (optional.magic,),
            # By character: an accident of the original, on which models trained with it depend.
            entry,
            [prop for section in sections if section.name == entry for prop in section.props],
            list(set(map(str.lower, imports))),
            record.exports,
        )
        murmur = mmh3.hash
        hashes = list(map(murmur, chain.from_iterable(groups)))
        # Most tokens are these. Hashing each as it is made is quicker than keeping them.
        functions = [
            murmur(prefix + name)
            for library, names in imports.items()
            for prefix in [library.lower() + ":"]
            for name in names
        ]
        self._hashes += struct.pack(f"{len(hashes) + len(functions)}i", *hashes, *functions)
        self._group_lengths += *map(len, groups), len(functions)

    def _write_numbers(self, rows: NDArray[np.float32]) -> None:
        numbers, taken = np.frombuffer(self._numbers).reshape(len(rows), -1), 0
        for part in _NUMBERS:
            # In version 1 the last part has no columns.
            columns = rows[:, part]
            columns[:] = numbers[:, taken : taken + columns.shape[1]]
            taken += columns.shape[1]
        for part in _HISTOGRAMS:
            rows[:, part] /= rows[:, part].sum(axis=1, keepdims=True)
        printables = np.where(numbers[:, _PRINTABLES], numbers[:, _PRINTABLES], 1)
        rows[:, _PRINTABLE_COUNTS] = numbers[:, _PRINTABLE_COUNTS] / printables

    def _write_tokens(self, rows: NDArray[np.float32]) -> None:
        firsts, sizes = np.array(list(_HASHED.values())).T
        starts = (self._width * np.arange(len(rows))[:, None] + firsts).ravel()
        lengths = np.array(self._group_lengths)
        token_sizes = np.tile(sizes.astype(np.uint32), len(rows)).repeat(lengths)
        slots, signs = _slots(np.frombuffer(self._hashes, np.int32), token_sizes)
        np.add.at(rows.ravel(), starts.repeat(lengths) + slots, signs)

    def _write_sections(self, rows: NDArray[np.float32]) -> None:
        owners, names, *measures = np.array(self._sections, np.float64).reshape(-1, 5).T
        slots, signs = _slots(names.astype(np.int32), np.uint32(_SECTION_SLOTS))
        places = _SECTION_SLOTS * owners.astype(np.int64) + slots
        for first, values in zip(_SECTION_SUMS, measures, strict=True):
            # Rounded to float32 only after summing.
            sums = np.bincount(places, signs * values, _SECTION_SLOTS * len(rows))
            rows[:, first : first + _SECTION_SLOTS] = sums.reshape(len(rows), -1)


def _slots(
    hashes: NDArray[np.int32], sizes: NDArray[np.uint32] | np.uint32
) -> tuple[NDArray[np.uint32], NDArray[np.float32]]:
    """Each token's slot and sign, as in scikit-learn's `FeatureHasher`."""
    # Unsigned, because the least int32 has no positive twin.
    return np.abs(hashes).view(np.uint32) % sizes, 1 - 2 * (hashes < 0).astype(np.float32)

"""A raw EMBER record. Numeric fields are declared in the order that the vector has them."""

import io
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from producers.errors import InputError

UNLABELLED = -1
WIDTHS = {1: 2351, 2: 2381}
"""The length of the vector, by feature version."""

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_ID = re.compile(r"[0-9A-Za-z]{1,64}")
_MONTH = re.compile(r"[0-9]{4}-(0[1-9]|1[0-2])")

if TYPE_CHECKING:
    ByteCounts = tuple[float, ...]
    PrintableCounts = tuple[float, ...]
else:
    # Most of a record's values are here, and tuples of a fixed length decode fastest.
    ByteCounts, PrintableCounts = tuple[(float,) * 256], tuple[(float,) * 96]


class _Strings(msgspec.Struct, gc=False):
    numstrings: float
    avlength: float
    printables: float
    printabledist: PrintableCounts
    entropy: float
    paths: float
    urls: float
    registry: float
    MZ: float


class _General(msgspec.Struct, gc=False):
    size: float
    vsize: float
    has_debug: float | bool
    exports: float
    imports: float
    has_relocations: float | bool
    has_resources: float | bool
    has_signature: float | bool
    has_tls: float | bool
    symbols: float


class _Coff(msgspec.Struct, gc=False):
    timestamp: float
    machine: str
    characteristics: list[str]


class _OptionalHeader(msgspec.Struct, gc=False):
    subsystem: str
    dll_characteristics: list[str]
    magic: str
    major_image_version: float
    minor_image_version: float
    major_linker_version: float
    minor_linker_version: float
    major_operating_system_version: float
    minor_operating_system_version: float
    major_subsystem_version: float
    minor_subsystem_version: float
    sizeof_code: float
    sizeof_headers: float
    sizeof_heap_commit: float


class _Header(msgspec.Struct, gc=False):
    coff: _Coff
    optional: _OptionalHeader


class _Section(msgspec.Struct, gc=False):
    name: str
    size: float
    entropy: float
    vsize: float
    props: list[str]


class _Sections(msgspec.Struct, gc=False):
    entry: str
    sections: list[_Section]


class _Directory(msgspec.Struct, gc=False):
    size: float
    virtual_address: float


class Record(msgspec.Struct, gc=False):
    """One file's raw features. `avclass` would leak the label, so it is not even decoded."""

    sha256: str
    appeared: str
    label: float | None
    """pandas writes 1.0 where the column has a gap."""
    histogram: ByteCounts
    byteentropy: ByteCounts
    strings: _Strings
    general: _General
    header: _Header
    section: _Sections
    imports: dict[str, list[str]]
    exports: list[str]
    datadirectories: list[_Directory] | None = None
    synthetic: bool = False
    """Set by our generator only."""

    def __post_init__(self) -> None:
        if not _ID.fullmatch(self.sha256):
            raise ValueError("`sha256` must be up to 64 ASCII letters and digits")
        if self.label not in (0, 1, UNLABELLED, None):
            raise ValueError(f"`label` is {self.label:g}, not 0, 1 or -1")
        if not _MONTH.fullmatch(self.appeared):
            raise ValueError(f"`appeared` is {self.appeared[:40]!r}, not a month such as 2018-03")

    @property
    def version(self) -> int:
        return 1 if self.datadirectories is None else 2


_DECODER = msgspec.json.Decoder(Record)


def parse_lines(text: bytes, file: str, first_line: int) -> Iterator[tuple[int, Record]]:
    """The records in `text`, each after the number of its line."""
    for number, line in enumerate(io.BytesIO(text), first_line):
        # Files joined with `cat` have the mark on later lines too.
        line = line.removeprefix(_BYTE_ORDER_MARK)
        if not line or line.isspace():
            continue
        try:
            record = _DECODER.decode(line)
        except msgspec.ValidationError as error:
            raise InputError(f"{file}, line {number}: not an EMBER record: {error}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(
                f"{file}, line {number}: broken or cut off ({error}); "
                "each line must be one whole record, as JSON in UTF-8"
            ) from None
        yield number, record

"""Which kind of table a file is, by its content."""

import bz2
import errno
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from os import PathLike
from pathlib import Path
from typing import IO, Any, TextIO

import pyarrow as pa

from producers.errors import InputError, blaming
from producers.tables.delimited import delimited_batches
from producers.tables.files import File, find_parts
from producers.tables.json_lines import json_batches
from producers.tables.parts import PartsSource
from producers.tables.settings import TableSettings
from producers.tables.sources import FrameSource, ParquetSource, Source, TextSource
from producers.tables.spool import Spool

FRAME = Path("the data frame")
"""Its name in messages and reports."""
MAX_LINE_LENGTH = 16_000_000
MAX_ZIPPED_PARQUET_BYTES = 1 << 30
_JSON_ARRAY = re.compile(r"\[\s*[\[{]")
_JSON_LINE = re.compile(r'\A\{|^\{\s*"[^"]', re.MULTILINE)
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zX": lzma.open,
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive within another archive or a folder",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"ARRO": "an Arrow file",
}
_DAMAGE = (EOFError, zlib.error, OSError, lzma.LZMAError, zipfile.BadZipFile)


def table_name(given: object) -> Path:
    return Path(given) if isinstance(given, str | PathLike) else FRAME


def open_source(given: object, settings: TableSettings, stack: ExitStack) -> Source:
    """Of a path or a data frame. It can be read until `stack` closes."""
    if (path := table_name(given)) is FRAME:
        return FrameSource(given)
    parts, spool = find_parts(path), stack.enter_context(closing(Spool()))
    if not parts[0].name:
        if not (source := _file_source(parts[0].file, str(path), settings, spool)):
            raise InputError("it is empty")
        return source
    sources = []
    for part in parts:
        with blaming(part.name):
            if source := _file_source(part.file, f"{path}: {part.name}", settings, spool):
                sources.append((part, source))
    if len({type(source) for _, source in sources}) > 1:
        raise InputError(f"it holds both Parquet and text; choose, as in '{path / '*.parquet'}'")
    return PartsSource(sources)


def _file_source(file: File, name: str, settings: TableSettings, spool: Spool) -> Source | None:
    """None if it is empty."""
    if not file.is_file():
        raise InputError("it is not a regular file")
    try:
        with _opened(file) as stream:
            mark = stream.read(4)
            stream.seek(0)
            if mark == b"PAR1":
                return ParquetSource(partial(_seekable, file))
            if mark in _OTHER_FORMATS:
                kind = _OTHER_FORMATS[mark]
                raise InputError(f"it is {kind}; save it as Parquet, CSV or JSON Lines")
            unpack = _COMPRESSIONS.get(mark[:2]) or _COMPRESSIONS.get(mark)
            return _text_source(unpack(stream) if unpack else stream, name, settings, spool)
    except UnicodeError:
        raise InputError(
            f"it is not text in {settings.encoding}: save it so, or set table.encoding, "
            'such as to "cp1252" for a file from Windows'
        ) from None
    except _DAMAGE as error:
        # bz2 raises a bare OSError, and a damaged archive can seek before its start.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise InputError(f"its compression is damaged or cut off: {error!s:.200}") from None


def _opened(file: File) -> IO[bytes]:
    try:
        return file.open("rb")
    except RuntimeError as error:
        # It is encrypted, or compressed in a way that Python lacks.
        raise InputError(f"unzip it first: {error!s:.200}") from None


def _seekable(file: File) -> pa.NativeFile:
    """Parquet is read out of order, so a zipped one is unpacked into memory."""
    if isinstance(file, Path):
        return pa.OSFile(str(file))
    if file.root.getinfo(file.at).file_size > MAX_ZIPPED_PARQUET_BYTES:
        raise InputError(f"it has over {MAX_ZIPPED_PARQUET_BYTES:,} bytes; unzip it first")
    return pa.BufferReader(file.read_bytes())


def _text_source(
    stream: IO[bytes], name: str, settings: TableSettings, spool: Spool
) -> Source | None:
    try:
        text = io.TextIOWrapper(stream, settings.encoding)
    except LookupError:
        raise InputError(f"table.encoding {settings.encoding} is unknown") from None
    with text:
        start = text.read(4096).lstrip("\ufeff \t\n")
        text.seek(0)
        if not start:
            return None
        if start[257:262] == "ustar":
            raise InputError("it is a tar archive; unpack it first")
        if _JSON_ARRAY.match(start):
            raise InputError("it is one JSON array; save it as JSON Lines, an object per line")
        if _JSON_LINE.search(start):
            return TextSource(json_batches(_lines(text)), spool)
        return TextSource(delimited_batches(_lines(text), settings, name), spool)


def _lines(text: TextIO) -> Iterator[str]:
    while line := text.readline(MAX_LINE_LENGTH):
        if len(line) == MAX_LINE_LENGTH:
            raise InputError(f"it has a line of over {MAX_LINE_LENGTH:,} characters")
        yield line.removeprefix("\ufeff")

"""Which kind of table a file is, by its content."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from producers.errors import InputError
from producers.tables.delimited import delimited_batches
from producers.tables.json_lines import json_batches
from producers.tables.settings import TableSettings
from producers.tables.sources import ParquetSource, Source, TextSource

MAX_LINE_LENGTH = 16_000_000
_GZIP = b"\x1f\x8b"
_JSON_ARRAY = re.compile(r"\[\s*[\[{]")
_JSON_LINE = re.compile(r'\A\{|^\{\s*"[^"]', re.MULTILINE)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"BZh9": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"ARRO": "an Arrow file",
}


def open_source(path: Path, settings: TableSettings) -> Source:
    if path.is_dir():
        raise InputError("it is a folder; a table is one file")
    if not path.is_file():
        raise InputError("it is not a regular file" if path.exists() else "no such file")
    with path.open("rb") as file:
        mark = file.read(4)
    if mark == b"PAR1":
        return ParquetSource(path)
    if mark in _OTHER_FORMATS:
        raise InputError(f"it is {_OTHER_FORMATS[mark]}; save it as Parquet, CSV or JSON Lines")
    try:
        return _text_source(path, mark.startswith(_GZIP), settings)
    except UnicodeError:
        raise InputError(
            f"it is not text in {settings.encoding}: save it so, or set table.encoding"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"its compression is damaged or cut off: {error}") from None


def _text_source(path: Path, zipped: bool, settings: TableSettings) -> Source:
    with gzip.open(path) if zipped else path.open("rb") as file:
        try:
            text = io.TextIOWrapper(file, settings.encoding)
        except LookupError:
            raise InputError(f"table.encoding {settings.encoding} is unknown") from None
        start = text.read(4096).lstrip("\ufeff \t\n")
        text.seek(0)
        if not start:
            raise InputError("it is empty")
        if _JSON_ARRAY.match(start):
            raise InputError("it is one JSON array; save it as JSON Lines, an object per line")
        if _JSON_LINE.search(start):
            return TextSource(json_batches(_lines(text)))
        return TextSource(delimited_batches(_lines(text), settings))


def _lines(text: TextIO) -> Iterator[str]:
    while line := text.readline(MAX_LINE_LENGTH):
        if len(line) == MAX_LINE_LENGTH:
            raise InputError(f"it has a line of over {MAX_LINE_LENGTH:,} characters")
        yield line.removeprefix("\ufeff")

"""The files that make up a table: one, or those of a folder, a pattern or a zip archive."""

import logging
import re
import zipfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from producers.errors import InputError
from producers.tables.columns import some_names

File = Path | zipfile.Path

MAX_PARTS = 100_000
_MAX_DEPTH = 16
_TABLE_NAME = re.compile(r"\.(parquet|parq|pq|csv|tsv|json|jsonl|ndjson)(\.\w+)?$|^part-", re.I)
_SPREADSHEET_MEMBERS = ("[Content_Types].xml", "mimetype")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
log = logging.getLogger(__name__)


class Part(NamedTuple):
    """One of a table's files."""

    file: File
    name: str
    """Its path within the table's folder. A lone file has none."""

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that Hive keeps in the names of folders, such as `day=1`."""
        pairs = (folder.split("=", 1) for folder in self.name.split("/")[:-1] if "=" in folder)
        return {
            unquote(name): None if text == _NULL_PARTITION else unquote(text)
            for name, text in pairs
        }


def find_parts(path: Path) -> list[Part]:
    """In the order of their names, where `day=2` comes before `day=10`."""
    place = _located(path)
    if isinstance(place, zipfile.Path) and not place.at:
        parts = _of_archive(place, path)
    elif not place.exists() and re.search(r"[*?[]", path.name) and _located(path.parent).is_dir():
        matches = [
            one for one in _listed(_located(path.parent)) if fnmatchcase(one.name, path.name)
        ]
        parts = _tables_among(_gathered(matches), path)
    elif place.is_dir():
        parts = _tables_among(_gathered(_listed(place)), path)
    elif place.is_file():
        return [Part(place, "")]
    else:
        raise InputError("it is not a regular file" if place.exists() else "no such file")
    if not parts:
        raise InputError("it holds no table's files")
    return parts


def _located(path: Path) -> File:
    """A path may lead into a zip archive, as into a folder."""
    file = next((one for one in (path, *path.parents) if one.is_file()), None)
    if file is None:
        return path
    with file.open("rb") as stream:
        if stream.read(4) != b"PK\x03\x04":
            return path
    try:
        archive = zipfile.Path(file)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError):
        raise InputError("it is a damaged or cut-off zip archive, or a spreadsheet") from None
    if any((archive / name).exists() for name in _SPREADSHEET_MEMBERS):
        raise InputError("it is a spreadsheet; save it as Parquet, CSV or JSON Lines")
    return archive.joinpath(*path.relative_to(file).parts) if path != file else archive


def _of_archive(archive: zipfile.Path, path: Path) -> list[Part]:
    """Downloads hold a training and a test set, or variants, more often than one table's parts."""
    parts = _tables_among(_gathered(_listed(archive)), path)
    if len(parts) > 1:
        raise InputError(
            f"it holds {some_names([part.name for part in parts])}. Name one, as in "
            f"'{path / parts[0].name}', or read all as one table with '{path / '*'}'"
        )
    return parts


def _listed(folder: File) -> list[File]:
    """Without the hidden entries and the bookkeeping, such as `_SUCCESS`."""
    entries: dict[str, File] = {entry.name: entry for entry in folder.iterdir()}
    if log_name := min(entries.keys() & {"_delta_log", ".hoodie"}, default=None):
        raise InputError(
            f"its {log_name} may have deleted rows that its files still hold; "
            "export the table as plain Parquet"
        )
    shown = (name for name in entries if not re.match(r"\.|_[^=]*$|.*_\$folder\$$", name))
    return [entries[name] for name in sorted(shown, key=_natural)]


def _gathered(entries: list[File]) -> list[Part]:
    parts: list[Part] = []
    for part in _walk(entries, ()):
        parts.append(part)
        if len(parts) > MAX_PARTS:
            raise InputError(f"it holds over {MAX_PARTS:,} files")
    return parts


def _walk(entries: list[File], folders: tuple[str, ...]) -> Iterator[Part]:
    if len(folders) > _MAX_DEPTH:
        raise InputError(f"its folders are nested over {_MAX_DEPTH} deep")
    for entry in entries:
        if len(entry.name.splitlines()) > 1:
            raise InputError(f"it holds {entry.name!r:.60}, whose name has a line break")
        if entry.is_dir():
            yield from _walk(_listed(entry), (*folders, entry.name))
        else:
            yield Part(entry, "/".join((*folders, entry.name)))


def _tables_among(parts: list[Part], path: Path) -> list[Part]:
    """All, unless only some are named as tables are."""
    others = {part.name: part for part in parts if not _TABLE_NAME.search(part.file.name)}
    if not 0 < len(others) < len(parts):
        return parts
    log.warning("%s: left out, as not named like tables: %s", path, some_names(list(others)))
    return [part for part in parts if part.name not in others]


def _natural(name: str) -> list[str | int]:
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"(\d+)", name))]

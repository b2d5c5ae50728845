"""Small files that a crash leaves whole, under the state's format number."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from flows.errors import JobError

FORMAT = 1

Content = TypeVar("Content")


class _Versioned(msgspec.Struct):
    format: int


def read_versioned(path: Path, kind: type[Content]) -> Content:
    text = path.read_bytes()
    try:
        if (found := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
            raise JobError(
                f"{path} has state format {found}, but this boltzflow reads up to {FORMAT}; "
                "upgrade it"
            )
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise JobError(f"{path} is damaged ({error}); restore the state from a backup") from None


def write_durably(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Only the owner can read the file: the state holds the secret behind the draws."""
    descriptor, staged = tempfile.mkstemp(prefix=".", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        if replace:
            os.replace(staged, path)
        else:
            with suppress(FileExistsError):
                os.link(staged, path)
    finally:
        Path(staged).unlink(missing_ok=True)
    sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

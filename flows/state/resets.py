"""Requests to reset a key. The job takes them up, at once if it runs, or else after recovery."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from flows.state.errors import DamagedFileError
from flows.state.files import write_durably

EVERYTHING = "\0" * 2000
"""In place of a key: all keys, and what they share. It is longer than any key can be."""
_ADVICE = "delete it, and ask again with `boltzflow state reset`"


class Reset(NamedTuple):
    """A request, under a name that tells it from others."""

    name: str
    key: str


def request(partition: Path, key: str) -> None:
    write_durably(partition / _name(key.encode()), key.encode())


def pending(partition: Path) -> list[Reset]:
    requests = []
    # Each partition looks every few seconds, and a glob costs several times as much.
    try:
        names = os.listdir(partition)
    except FileNotFoundError:
        return []
    for path in sorted(partition / name for name in names if name.startswith("reset-")):
        # A running job may have taken it up meanwhile.
        with suppress(FileNotFoundError):
            if _name(key := path.read_bytes()) != path.name:
                raise DamagedFileError(path, "it does not match the digest in its name", _ADVICE)
            requests.append(Reset(path.name, key.decode()))
    return requests


def _name(key: bytes) -> str:
    return f"reset-{hashlib.sha256(key).hexdigest()[:16]}"

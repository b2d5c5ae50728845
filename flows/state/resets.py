"""Requests to reset a key. The job takes them up, at once if it runs, or else after recovery."""

import hashlib
from pathlib import Path

from flows.state.files import write_durably


def request(partition: Path, key: str) -> None:
    name = hashlib.sha256(key.encode()).hexdigest()[:16]
    write_durably(partition / f"reset-{name}", key.encode())


def pending(partition: Path) -> list[tuple[Path, str]]:
    return [(path, path.read_bytes().decode()) for path in sorted(partition.glob("reset-*"))]

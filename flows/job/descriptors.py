"""The limit on open files, of which each partition's Kafka clients take a few dozen."""

import os
import resource
from contextlib import suppress

from flows.errors import JobError

_SPARE = 24
"""Kept free for connections that come later, since a client that gets none only falls silent."""


def raise_soft_limit() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def open_count() -> int:
    return len(os.listdir("/dev/fd"))


def check_room(more: int = 0) -> None:
    needed = open_count() + more + _SPARE
    if 0 <= resource.getrlimit(resource.RLIMIT_NOFILE)[0] < needed:
        raise JobError(too_few(needed))


def too_few(needed: int = 0) -> str:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return (
        f"this process's partitions need more than the {limit:,} open files that it may have; "
        f"raise that (ulimit -n {2 * max(needed, limit)}), or run more processes with --addresses"
    )

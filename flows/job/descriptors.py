"""The limit on open files, which Kafka's clients and each partition's state take up."""

import os
import resource
from contextlib import suppress

from flows.errors import JobError
from flows.kafka.inbox import MOST_OWN_CLIENTS
from flows.kafka.producers import MOST_PRODUCERS

_SPARE = 24
"""Kept free for connections that come later, since a client that gets none only falls silent."""
_LOG_FILES = 4
"""That a partition keeps open while it has traffic."""
_CLIENT = 8
"""With one broker. Each further one adds two or three."""


def raise_soft_limit() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def open_count() -> int:
    return len(os.listdir("/dev/fd"))


def under_load(partitions: int) -> int:
    """About how many more a worker needs on a backlog than while it is idle."""
    clients = min(2 * partitions, MOST_OWN_CLIENTS) + 2 * min(partitions, MOST_PRODUCERS)
    return _LOG_FILES * partitions + _CLIENT * clients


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

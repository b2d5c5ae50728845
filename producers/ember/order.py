"""Which records are kept, at what times, and how many of them train the classifiers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from producers.ember.packing import Index
from producers.ember.records import UNLABELLED
from producers.errors import InputError

TRAIN_SIZE = 50_000

_EARLIEST, _LATEST = np.array(["2016-01-01", "2019-01-01"], "datetime64[s]").astype(np.int64)
_GRACE_SECONDS = 30 * 86_400
_CLASSES = ("benign", "malicious")

Ints = NDArray[np.int64]


class Distinct(NamedTuple):
    """Positions in the index, split into first sightings and duplicates."""

    positions: Ints
    """Each sha256's earliest sighting, in order of sha256."""
    repeats: Ints
    """The other records, in the order read."""


class Timeline(NamedTuple):
    """The records that a protocol keeps, in order, with their event times."""

    positions: Ints
    times: Ints
    """Milliseconds, strictly rising, so that an undelayed label precedes the next record."""
    dropped: dict[str, int]
    """By filter, in the order applied."""


def distinct(index: Index) -> Distinct:
    """Within a month a labelled record is preferred, and then the one read first."""
    order = np.lexsort((index["label"] == UNLABELLED, index["appeared"]))
    order = order[np.argsort(index["id"][order], kind="stable")]
    ids = index["id"][order]
    first = np.append(True, ids[1:] != ids[:-1])
    return Distinct(order[first], np.sort(order[~first]))


def milliseconds(months: NDArray[np.datetime64]) -> Ints:
    return months.astype("datetime64[ms]").astype(np.int64)


def by_first_sighting(index: Index, positions: Ints) -> Timeline:
    """Only the month is known, so its records are spread evenly over it."""
    positions = positions[np.argsort(index["appeared"][positions], kind="stable")]
    months, counts = np.unique(index["appeared"][positions], return_counts=True)
    starts, ends = milliseconds(months), milliseconds(months + np.timedelta64(1, "M"))
    times = [
        start + np.arange(count) * (end - start) // count
        for start, end, count in zip(starts, ends, counts, strict=True)
    ]
    return Timeline(positions, np.concatenate(times), {})


def by_header_time(index: Index, positions: Ints) -> Timeline:
    """The paper's protocol, from its section 6.2."""
    seconds = index["header_seconds"]
    latest_credible = milliseconds(index["appeared"]) // 1000 + _GRACE_SECONDS
    filters = {
        "unlabelled": index["label"] == UNLABELLED,
        "header time before 2016": seconds < _EARLIEST,
        "header time after 2018": seconds > _LATEST,
        "header time over 30 days after the start of `appeared`": seconds > latest_credible,
    }
    dropped = {}
    for name, fails in filters.items():
        dropped[name] = int(fails[positions].sum())
        positions = positions[~fails[positions]]
    positions = positions[np.argsort(seconds[positions], kind="stable")]
    # Equal times are spread a millisecond apart, which may delay the records after them.
    steps = np.arange(len(positions))
    times = np.maximum.accumulate((1000 * seconds[positions]).astype(np.int64) - steps) + steps
    return Timeline(positions, times, dropped)


PROTOCOLS: dict[str, Callable[[Index, Ints], Timeline]] = {
    "first-sighting": by_first_sighting,
    "paper": by_header_time,
}


def default_train_size(labels: NDArray[np.int8], protocol: str) -> int:
    """50,000 labelled records, or half of a small download.

    By first sighting, EMBER 2018 opens with 50,000 benign files. These do not count.
    """
    known = labels[labels != UNLABELLED]
    opening = _opening_run(known) if protocol == "first-sighting" else 0
    return max(1, opening + min(TRAIN_SIZE, (len(known) - opening + 1) // 2))


def training_rows(labels: NDArray[np.int8], size: int) -> int:
    """How many of the first records hold `size` labelled ones."""
    if size == 0:
        return 0
    labelled = np.flatnonzero(labels != UNLABELLED)
    known = labels[labelled]
    opening = _opening_run(known)
    if opening == len(known):
        kind = f"every labelled record is {_CLASSES[known[0]]}" if opening else "none is labelled"
        raise InputError(
            f"cannot train on these records: {kind}, and a classifier needs both classes; "
            "add the other files, or use --train-size 0 for a stream alone"
        )
    if size <= opening:
        raise InputError(
            f"the first {size:,} labelled records are all {_CLASSES[known[0]]}, and a classifier "
            f"needs both classes; raise --train-size well above {opening:,}"
        )
    if size > len(known) or labelled[size - 1] + 1 == len(labels):
        raise InputError(
            f"training on {size:,} of the {len(known):,} labelled records leaves nothing to "
            "stream; lower --train-size"
        )
    return int(labelled[size - 1]) + 1


def _opening_run(known: NDArray[np.int8]) -> int:
    """How many labels precede the first one of the other class."""
    others = np.flatnonzero(known != known[:1])
    return int(others[0]) if len(others) else len(known)

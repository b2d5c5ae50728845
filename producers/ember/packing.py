"""The work of one process: a chunk of lines to packed vectors and an index of them.

Two thirds of a vector are zeros, so it is packed as a bit per feature and then the other values.
Every worker imports this module: it must not load pyarrow, whose memory would count each time.
"""

import os
import signal
import threading
from multiprocessing import parent_process
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from producers.ember.records import UNLABELLED, WIDTHS, parse_lines
from producers.ember.vectors import Vectors
from producers.errors import InputError

ENTRY = np.dtype(
    [
        ("id", "S64"),
        ("appeared", "datetime64[M]"),
        ("header_seconds", np.float64),
        ("label", np.int8),
        ("synthetic", np.bool_),
        ("line", np.int64),
        ("file", np.int32),
        ("bytes", np.int32),
    ]
)
Index = NDArray[np.void]
"""An ENTRY for each record."""


class Packed(NamedTuple):
    """One chunk's packed vectors, and an index entry for each."""

    file: str
    version: int
    entries: Index
    content: bytes


def start_worker() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it even if it is killed."""

    def follow_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()


def pack(file: str, first_line: int, text: bytes) -> Packed | None:
    """None if every line is blank."""
    vectors, entries, version = Vectors(), [], 0
    for line, record in parse_lines(text, file, first_line):
        version = version or record.version
        if record.version != version:
            raise mixed_versions(file, line, record.version, version)
        vectors.add(record)
        label = UNLABELLED if record.label is None else record.label
        sighting = record.sha256.lower(), record.appeared, record.header.coff.timestamp
        entries.append((*sighting, label, record.synthetic, line, 0, 0))
    if not entries:
        return None
    rows = vectors.rows()
    # By their bits, so that -0.0 comes back as it was.
    present = rows.view(np.uint32) != 0
    masks, values = np.packbits(present, axis=1), rows.take(np.flatnonzero(present)).tobytes()
    ends = (4 * np.bitwise_count(masks).sum(axis=1).cumsum()).tolist()
    packed = [
        mask.tobytes() + values[start:end]
        for mask, start, end in zip(masks, [0, *ends], ends, strict=False)
    ]
    index = np.array(entries, ENTRY)
    index["bytes"] = list(map(len, packed))
    return Packed(file, version, index, b"".join(packed))


def unpack(packed: list[bytes], width: int) -> NDArray[np.float32]:
    mask_bytes = -(-width // 8)
    masks = np.frombuffer(b"".join([row[:mask_bytes] for row in packed]), np.uint8)
    present = np.unpackbits(masks.reshape(len(packed), mask_bytes), axis=1, count=width)
    rows = np.zeros(present.size, np.float32)
    values = np.frombuffer(b"".join([row[mask_bytes:] for row in packed]), np.float32)
    rows[np.flatnonzero(present.view(np.bool_))] = values
    return rows.reshape(present.shape)


def mixed_versions(file: str, line: int, found: int, expected: int) -> InputError:
    return InputError(
        f"{file}, line {line}: feature version {found} ({WIDTHS[found]:,} features) after "
        f"version {expected} ({WIDTHS[expected]:,}); one table holds one version"
    )

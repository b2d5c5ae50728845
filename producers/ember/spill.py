"""A download's vectors on disk and their index in memory, to be read back in any order."""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from producers.ember.download import Download
from producers.ember.packing import (
    ENTRY,
    Index,
    Packed,
    mixed_versions,
    pack,
    start_worker,
    unpack,
)
from producers.ember.records import WIDTHS
from producers.errors import InputError

MAX_WORKERS = 16
"""One reader cannot feed more, and each costs memory."""

Positions = NDArray[np.int64]


@dataclass(frozen=True)
class Spill:
    """Packed vectors in a temporary file, with their index in memory."""

    index: Index
    files: list[str]
    version: int
    content: IO[bytes]
    offsets: Positions

    @property
    def width(self) -> int:
        return WIDTHS[self.version]

    def vectors(self, positions: Positions) -> NDArray[np.float32]:
        descriptor = self.content.fileno()
        sizes, offsets = self.index["bytes"][positions].tolist(), self.offsets[positions].tolist()
        rows = [os.pread(descriptor, *extent) for extent in zip(sizes, offsets, strict=True)]
        return unpack(rows, self.width)

    def place(self, position: int) -> str:
        entry = self.index[position]
        return f"{self.files[entry['file']]}, line {entry['line']}"


@contextmanager
def spilled(download: Download, folder: Path, advance: Callable[[int], None]) -> Iterator[Spill]:
    # Beside the output, as /tmp is often memory; and nameless, so that no kill leaves it behind.
    with tempfile.TemporaryFile(dir=folder) as content:
        entries, version = bytearray(), 0
        files: dict[str, int] = {}
        with closing(_packed(download, advance)) as chunks:
            for chunk in filter(None, chunks):
                version = version or chunk.version
                if chunk.version != version:
                    raise mixed_versions(
                        chunk.file, chunk.entries["line"][0], chunk.version, version
                    )
                chunk.entries["file"] = files.setdefault(chunk.file, len(files))
                entries += chunk.entries.tobytes()
                content.write(chunk.content)
        if not entries:
            raise InputError(f"{download.name} holds no EMBER records")
        content.flush()
        index = np.frombuffer(entries, ENTRY)
        offsets = np.cumsum(index["bytes"], dtype=np.int64) - index["bytes"]
        yield Spill(index, list(files), version, content, offsets)


def worker_count() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, MAX_WORKERS)


def _packed(
    download: Download, advance: Callable[[int], None]
) -> Generator[Packed | None, None, None]:
    """In file order, with only a few chunks in flight."""
    workers = worker_count()
    # Not forked: the decompressor and the progress bar have threads.
    pool = ProcessPoolExecutor(workers, get_context("spawn"), start_worker)
    waiting: deque[Future[Packed | None]] = deque()
    try:
        with closing(download.chunks(workers, advance)) as chunks:
            for chunk in chunks:
                waiting.append(pool.submit(pack, *chunk))
                if len(waiting) > 3 * workers:
                    yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    except BrokenProcessPool:
        raise OSError("a worker process was ended, perhaps for lack of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)

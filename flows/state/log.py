"""An append-only run of bytes in segment files.

A checkpoint names only a log's start and end. What lies between never changes, so a checkpoint
costs what was appended since the last, and a backup can copy a log while it grows.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from flows.errors import JobError
from learners.arrays import Array, Ints

SEGMENT_BYTES = 64 << 20
_MAX_OPEN_SEGMENTS = 16

Extent = tuple[int, int]


def segment_lengths(folder: Path, name: str, extent: Extent) -> Iterator[tuple[Path, int]]:
    """The files that hold this extent, with how many bytes of each it needs."""
    start, end = extent
    for segment in range(start // SEGMENT_BYTES, -(-end // SEGMENT_BYTES)):
        yield _path(folder, name, segment), min(SEGMENT_BYTES, end - segment * SEGMENT_BYTES)


def _path(folder: Path, name: str, segment: int) -> Path:
    return folder / f"{name}-{segment:08}.bin"


class Log:
    def __init__(self, folder: Path, name: str, extent: Extent = (0, 0)) -> None:
        self._folder, self._name = folder, name
        self.start, self.end = extent
        self._synced = self.end
        self._open: dict[int, int] = {}
        for path, length in segment_lengths(folder, name, extent):
            if not path.exists() or path.stat().st_size < length:
                raise JobError(f"{path} is missing or cut short; restore the state from a backup")

    def append(self, data: bytes | Array) -> int:
        """Returns where the data starts. It overwrites what a crash left past the end."""
        position = self.end
        rest = memoryview(data) if isinstance(data, bytes) else data.reshape(-1).view(np.uint8).data
        while rest:
            segment, offset = divmod(self.end, SEGMENT_BYTES)
            written = os.pwrite(self._file(segment, True), rest[: SEGMENT_BYTES - offset], offset)
            self.end, rest = self.end + written, rest[written:]
        return position

    def read(self, position: int, length: int) -> bytes:
        segment, offset = divmod(position, SEGMENT_BYTES)
        within = min(length, SEGMENT_BYTES - offset)
        data = os.pread(self._file(segment), within, offset)
        if len(data) < within:
            path = _path(self._folder, self._name, segment)
            raise JobError(f"{path} is cut short; restore the state from a backup")
        return data if within == length else data + self.read(position + within, length - within)

    def gather(self, positions: Ints, record: np.dtype[np.void]) -> Array:
        """The records at these positions. Neighbours share a read."""
        size, count = record.itemsize, len(positions)
        if count == 0 or size == 0:
            return np.zeros(count, record)
        cuts = [0, *(np.flatnonzero(positions[1:] - positions[:-1] != size) + 1).tolist()]
        runs = zip(positions[cuts].tolist(), cuts, [*cuts[1:], count], strict=True)
        parts = [self.read(position, (end - first) * size) for position, first, end in runs]
        return np.frombuffer(b"".join(parts), record)

    def unsynced(self) -> list[Path]:
        """The files written to since the last call."""
        extent, self._synced = (self._synced, self.end), self.end
        if extent[0] == extent[1]:
            return []
        return [path for path, _ in segment_lengths(self._folder, self._name, extent)]

    def delete_before(self, position: int) -> None:
        for path in self._folder.glob(f"{self._name}-*.bin"):
            segment = int(path.stem.rpartition("-")[2])
            if segment < position // SEGMENT_BYTES:
                self.close()
                path.unlink()

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])

    def _file(self, segment: int, writing: bool = False) -> int:
        # Reading opens a file read-only, under the segment's own number; writing under its inverse.
        slot = ~segment if writing else segment
        if slot not in self._open:
            if writing or len(self._open) >= _MAX_OPEN_SEGMENTS:
                self.close()
            flags = os.O_WRONLY | os.O_CREAT if writing else os.O_RDONLY
            self._open[slot] = os.open(_path(self._folder, self._name, segment), flags, 0o600)
        return self._open[slot]

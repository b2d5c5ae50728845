"""An append-only run of bytes in segment files, with a checksum for every block.

A checkpoint names only a log's start and end. What lies between never changes, so a checkpoint
costs what was appended since the last, and a backup can copy a log while it grows.

Beside each segment, a `.crc` file holds the checksums of its full blocks. The checkpoint holds a
checksum of each such file, so a segment is whole only in its own place and its own state.
"""

import os
from array import array
from collections.abc import Iterator
from itertools import pairwise, starmap
from pathlib import Path

import msgspec
import numpy as np
from crc32c import crc32c

from flows.state.damage import DamageError
from flows.state.records import Count
from learners.arrays import Array, Ints

SEGMENT_BYTES = 64 << 20
BLOCK_BYTES = 4096
"""A page, which is the least that the system reads for a record anyway."""
_CHUNK_BYTES = 4 << 20
_MAX_OPEN_SEGMENTS = 16

Extent = tuple[Count, Count]


class Checksums(msgspec.Struct):
    """What a checkpoint holds of a log's checksums, all CRC-32C."""

    segments: list[int]
    """Of each `.crc` file, from the segment of the log's start on."""
    tail: int
    """Of the last block, which is not full."""


class Log:
    """One log of a partition. Every read is checked; only `append` and `save` write."""

    def __init__(
        self, folder: Path, name: str, extent: Extent = (0, 0), saved: Checksums | None = None
    ) -> None:
        """Without `saved`, as in format 1, the checksums are taken from the files as they are."""
        self._folder, self._name = folder, name
        self.start, self.end = extent
        self._open: dict[int, int] = {}
        self._origin = self.start - self.start % SEGMENT_BYTES
        self._blocks = array("I")
        """Each block's checksum, from the position `_origin` on. The last block is never full."""
        self._segments: dict[int, int] = {}
        self._synced = self.end if saved else self._origin
        for segment, length in self._lengths(self.start):
            path = self._path(segment)
            if not path.exists() or path.stat().st_size < length:
                raise DamageError(path, "it is missing or cut short")
        if saved:
            self._load_checksums(saved)
        else:
            self._compute_checksums()

    def append(self, data: bytes | Array) -> int:
        """Returns where the data starts. It overwrites what a crash left past the end."""
        position = self.end
        rest = memoryview(data) if isinstance(data, bytes) else data.reshape(-1).view(np.uint8).data
        self._add_checksums(position, rest)
        while rest:
            segment, offset = divmod(self.end, SEGMENT_BYTES)
            written = os.pwrite(self._file(segment, True), rest[: SEGMENT_BYTES - offset], offset)
            self.end, rest = self.end + written, rest[written:]
        return position

    def read(self, position: int, length: int) -> bytes:
        skipped = position % BLOCK_BYTES
        return self._read_blocks(position - skipped, position + length)[skipped : skipped + length]

    def gather(self, positions: Ints, record: np.dtype[np.void]) -> Array:
        """The records at these positions. Neighbours in a block share a read."""
        size, count = record.itemsize, len(positions)
        if count == 0 or size == 0:
            return np.zeros(count, record)
        gaps = positions[1:] - positions[:-1]
        cuts = [0, *(np.flatnonzero(gaps != size) + 1).tolist()]
        runs = zip(positions[cuts].tolist(), cuts, [*cuts[1:], count], strict=True)
        parts, start, end, blocks = [], 0, 0, b""
        for position, first, last in runs:
            stop = position + (last - first) * size
            if position < start or stop > end:
                start = position - position % BLOCK_BYTES
                blocks = self._read_blocks(start, stop)
                end = start + len(blocks)
            parts.append(blocks[position - start : stop - start])
        return np.frombuffer(b"".join(parts), record)

    def chunks(self, since: int = 0) -> Iterator[tuple[int, bytes]]:
        """All that is live from this position on, in whole blocks, each with its position."""
        position = max(since, self.start)
        position -= position % BLOCK_BYTES
        while position < self.end:
            length = min(
                _CHUNK_BYTES, SEGMENT_BYTES - position % SEGMENT_BYTES, self.end - position
            )
            yield position, self.read(position, length)
            position += length

    def copy_chunk(self, folder: Path, position: int, data: bytes) -> None:
        """Write one of `chunks` to the same place of a log in another folder."""
        segment, offset = divmod(position, SEGMENT_BYTES)
        _write_at(folder / self._path(segment).name, offset, data)

    def copy_checksums(self, folder: Path) -> None:
        for segment, _ in self._lengths(self.start):
            _write_at(folder / self._path(segment, "crc").name, 0, self._full_blocks(segment))

    def save(self) -> Checksums:
        """Write the checksums of the blocks that were filled. See `unsynced` for the rest."""
        for segment, _ in self._unsynced_segments():
            content = self._full_blocks(segment)
            known = max(0, self._synced - segment * SEGMENT_BYTES) // BLOCK_BYTES
            offset = known * self._blocks.itemsize if segment in self._segments else 0
            _write_at(self._path(segment, "crc"), offset, content[offset:])
            self._segments[segment] = crc32c(content)
        # Most logs are idle until the next checkpoint, and many partitions add up.
        self.close()
        live = [self._segments[segment] for segment, _ in self._lengths(self.start)]
        return Checksums(live, self._blocks[-1])

    def unsynced(self) -> list[Path]:
        """After `save`: the files written to since the last call."""
        segments, self._synced = self._unsynced_segments(), self.end
        return [self._path(number, kind) for number, _ in segments for kind in ("bin", "crc")]

    def delete_before(self, position: int) -> None:
        origin = position - position % SEGMENT_BYTES
        for path in self._folder.glob(f"{self._name}-{'[0-9]' * 8}.*"):
            if (segment := int(path.name[len(self._name) + 1 :][:8])) * SEGMENT_BYTES < origin:
                self.close()
                path.unlink()
                self._segments.pop(segment, None)
        if origin > self._origin:
            del self._blocks[: (origin - self._origin) // BLOCK_BYTES]
            self._origin = origin

    def damage(self, position: int, problem: str) -> DamageError:
        """The error for the segment that has this position, or for the nearest."""
        nearest = max(self.start, min(position, self.end - 1))
        return DamageError(self._path(nearest // SEGMENT_BYTES), problem)

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])

    def _read_blocks(self, start: int, stop: int) -> bytes:
        """From a block's start to the end of the block that `stop` falls in, checked."""
        if not self._origin <= start <= stop <= self.end:
            raise self.damage(start, f"it has no bytes from {start:,} to {stop:,}")
        segment, offset = divmod(start, SEGMENT_BYTES)
        size = min(stop + -stop % BLOCK_BYTES, self.end) - start
        if offset + size > SEGMENT_BYTES:
            cuts = [start, *range(start - offset + SEGMENT_BYTES, stop, SEGMENT_BYTES), stop]
            return b"".join(starmap(self._read_blocks, pairwise(cuts)))
        if not size:
            return b""
        data = os.pread(self._open.get(segment) or self._file(segment), size, offset)
        block = (start - self._origin) // BLOCK_BYTES
        # Most records lie in one block, and are spared the loop.
        if size > BLOCK_BYTES or crc32c(data) != self._blocks[block]:
            view = memoryview(data)
            for number, at in enumerate(range(0, size, BLOCK_BYTES), block):
                if crc32c(view[at : at + BLOCK_BYTES]) != self._blocks[number]:
                    raise self.damage(
                        start, f"the block at byte {offset + at:,} fails its checksum"
                    )
        return data

    def _add_checksums(self, position: int, data: memoryview) -> None:
        room = BLOCK_BYTES - position % BLOCK_BYTES
        self._blocks[-1] = crc32c(data[:room], self._blocks[-1])
        for at in range(room, len(data) + 1, BLOCK_BYTES):
            self._blocks.append(crc32c(data[at : at + BLOCK_BYTES]))

    def _compute_checksums(self) -> None:
        self._blocks.append(0)
        for segment, length in self._lengths(self.start):
            with self._path(segment).open("rb") as file:
                for at in range(0, length, _CHUNK_BYTES):
                    self._add_checksums(at, memoryview(file.read(min(_CHUNK_BYTES, length - at))))

    def _load_checksums(self, saved: Checksums) -> None:
        segments = list(self._lengths(self.start))
        if len(segments) != len(saved.segments) or not 0 <= saved.tail < 1 << 32:
            raise self.damage(self.start, "the checkpoint has no checksums for it")
        for (segment, length), expected in zip(segments, saved.segments, strict=True):
            path, size = self._path(segment, "crc"), length // BLOCK_BYTES * self._blocks.itemsize
            try:
                content = path.read_bytes()[:size]
            except FileNotFoundError:
                raise DamageError(path, "it is missing") from None
            if len(content) < size or crc32c(content) != expected:
                raise DamageError(path, "it fails its checksum")
            self._blocks.frombytes(content)
            self._segments[segment] = expected
        self._blocks.append(saved.tail)

    def _full_blocks(self, segment: int) -> bytes:
        first = (segment * SEGMENT_BYTES - self._origin) // BLOCK_BYTES
        end = min(first + SEGMENT_BYTES // BLOCK_BYTES, len(self._blocks) - 1)
        return self._blocks[first:end].tobytes()

    def _unsynced_segments(self) -> list[tuple[int, int]]:
        return list(self._lengths(max(self._synced, self.start))) if self._synced < self.end else []

    def _lengths(self, start: int) -> Iterator[tuple[int, int]]:
        """The segments from this position to the end, with how many bytes each has."""
        for segment in range(start // SEGMENT_BYTES, -(-self.end // SEGMENT_BYTES)):
            yield segment, min(SEGMENT_BYTES, self.end - segment * SEGMENT_BYTES)

    def _path(self, segment: int, kind: str = "bin") -> Path:
        return self._folder / f"{self._name}-{segment:08}.{kind}"

    def _file(self, segment: int, writing: bool = False) -> int:
        # Reading opens a file read-only, under the segment's own number; writing under its inverse.
        slot = ~segment if writing else segment
        if slot not in self._open:
            if writing or len(self._open) >= _MAX_OPEN_SEGMENTS:
                self.close()
            flags = os.O_WRONLY | os.O_CREAT if writing else os.O_RDONLY
            try:
                self._open[slot] = os.open(self._path(segment), flags, 0o600)
            except FileNotFoundError:
                raise DamageError(self._path(segment), "it is missing") from None
        return self._open[slot]


def _write_at(path: Path, offset: int, content: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.seek(offset)
        file.write(content)

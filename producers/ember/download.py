"""Read a download in any of its forms as chunks of whole lines. Nothing is ever extracted."""

import gzip
import io
import lzma
import tarfile
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, cast

import indexed_bzip2

from producers.errors import InputError

MODEL_NAME = "ember_model_2018.txt"
MAX_LINE_BYTES = 32 * 2**20
MAX_MODEL_BYTES = 512 * 2**20
CHUNK_BYTES = 2**19
"""What a worker takes at a time. Larger chunks are slower, as they outgrow the cache."""

_RECORD_SUFFIXES = (".jsonl", ".jsonl.gz", ".jsonl.bz2", ".jsonl.xz")
# indexed_bzip2 raises the last two.
_DAMAGE = (
    EOFError,
    OSError,
    tarfile.TarError,
    lzma.LZMAError,
    zlib.error,
    RuntimeError,
    ValueError,
)


class Chunk(NamedTuple):
    """Whole lines of one file."""

    file: str
    first_line: int
    text: bytes


class Download:
    """An EMBER download: archives, folders and single files, each plain or compressed."""

    def __init__(self, sources: Sequence[Path]) -> None:
        self.name = ", ".join(map(str, sources))
        self.model: bytes | None = None
        """EMBER's benchmark model, once `chunks` has come across it."""
        self._files = [file for source in sources for file in _files(source)]
        self.size = sum(file.stat().st_size for file in self._files)
        self._place = ""

    def chunks(self, threads: int, advance: Callable[[int], None]) -> Generator[Chunk, None, None]:
        """`advance` is told of the bytes read from disk, which add up to `size`."""
        for path in self._files:
            self._place, told = f"{path}, line 1", 0
            with path.open("rb") as raw:
                try:
                    with _decompressed(raw, threads) as (stream, position):
                        for chunk in self._file_chunks(path, stream):
                            yield chunk
                            read = position()
                            advance(read - told)
                            told = read
                except InputError:
                    raise
                except _DAMAGE:
                    raise InputError(
                        f"{self._place}: the file is cut off or damaged at or after this point; "
                        "download it again"
                    ) from None
            advance(path.stat().st_size - told)

    def _file_chunks(self, path: Path, stream: io.BufferedReader) -> Iterator[Chunk]:
        if stream.peek(tarfile.BLOCKSIZE)[257:262] == b"ustar":
            yield from self._archive_chunks(path, stream)
        elif path.name == MODEL_NAME:
            self._keep_model(str(path), stream)
        else:
            yield from self._lines(str(path), stream)

    def _archive_chunks(self, path: Path, stream: io.BufferedReader) -> Iterator[Chunk]:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            for member in archive:
                name, place = PurePosixPath(member.name).name, f"{path}: {member.name}"
                if not (member.isreg() and _is_wanted(name)):
                    continue
                content = cast(io.BufferedReader, archive.extractfile(member))
                self._place = place
                if name == MODEL_NAME:
                    self._keep_model(place, content)
                else:
                    with _decompressed(content, 1) as (lines, _):
                        yield from self._lines(place, lines)
        # tarfile takes a cut or damaged header for the end. The real end is all zeros, and
        # reading up to it also verifies the last checksum.
        padding = stream.read(CHUNK_BYTES)
        if not padding or any(padding):
            raise EOFError

    def _keep_model(self, place: str, stream: IO[bytes]) -> None:
        self.model = stream.read(MAX_MODEL_BYTES + 1)
        if len(self.model) > MAX_MODEL_BYTES:
            raise InputError(f"{place} is over {MAX_MODEL_BYTES >> 20} MB; it is not EMBER's model")

    def _lines(self, file: str, stream: IO[bytes]) -> Iterator[Chunk]:
        line = 1
        self._place = f"{file}, line 1"
        while text := stream.read(CHUNK_BYTES):
            rest = stream.readline(MAX_LINE_BYTES)
            if len(rest) == MAX_LINE_BYTES:
                line += text.count(b"\n")
                raise InputError(
                    f"{file}, line {line}: over {MAX_LINE_BYTES >> 20} MB long; "
                    "each line must be one record"
                )
            text += rest
            yield Chunk(file, line, text)
            line += text.count(b"\n")
            self._place = f"{file}, line {line}"


def _is_wanted(name: str) -> bool:
    # macOS keeps a file's attributes in a twin named ._NAME.
    is_records = name.lower().endswith(_RECORD_SUFFIXES) and not name.startswith(".")
    return is_records or name == MODEL_NAME


def _files(source: Path) -> list[Path]:
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise InputError(f"{source} is not a file or a folder")
    files = sorted(path for path in source.rglob("*") if _is_wanted(path.name) and path.is_file())
    if not files:
        raise InputError(f"{source} holds no .jsonl files; to read an archive, name the archive")
    return files


@contextmanager
def _decompressed(
    raw: io.BufferedReader, threads: int
) -> Iterator[tuple["io.BufferedReader[Any]", Callable[[], int]]]:
    """The content, and a function that says how many bytes of `raw` have been used."""
    start = raw.peek(6)
    if start.startswith(b"BZh"):
        # On one core, bzip2 takes longer than all the rest of `prepare`.
        with indexed_bzip2.open(raw, parallelization=threads) as blocks:
            yield blocks, lambda: int(blocks.tell_compressed()) // 8
    elif start.startswith(b"\x1f\x8b"):
        with io.BufferedReader(gzip.open(raw)) as stream:
            yield stream, raw.tell
    elif start.startswith(b"\xfd7zXZ"):
        with io.BufferedReader(lzma.open(raw)) as stream:
            yield stream, raw.tell
    else:
        yield raw, raw.tell

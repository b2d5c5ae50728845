"""Temporary storage on disk for record batches."""

import tempfile
from collections.abc import Sequence

import pyarrow as pa


class Spool:
    """Record batches in an unnamed temporary file, which even a killed process cannot leak."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._extents: list[tuple[int, int]] = []

    def __len__(self) -> int:
        return len(self._extents)

    def append(self, batch: pa.RecordBatch) -> None:
        packed = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(packed, batch.schema, options=options) as writer:
            writer.write_batch(batch)
        start = self._file.seek(0, 2)
        self._extents.append((start, self._file.write(packed.getvalue())))

    def read(self, index: int, columns: Sequence[str] | None = None) -> pa.RecordBatch:
        """The batch, with those of `columns` that it has."""
        start, size = self._extents[index]
        self._file.seek(start)
        packed = self._file.read(size)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        if columns is not None:
            places = map(pa.ipc.open_stream(packed).schema.get_field_index, columns)
            options.included_fields = [place for place in places if place >= 0] or [0]
        return pa.ipc.open_stream(packed, options=options).read_next_batch()

    def close(self) -> None:
        self._file.close()

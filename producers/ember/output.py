"""Write tables, and let them appear only when whole."""

import glob
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from producers.ember.spill import Spill

ORDER_KEY = "boltzflow.ember.order"

_GROUP_ROWS = 2048
"""About 20 MB of features, which is what a reader must hold at once."""


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A hidden path to write to, which becomes `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for left_by_a_kill in target.parent.glob(f".{glob.escape(target.name)}.*.partial"):
        left_by_a_kill.unlink()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_table(
    path: Path,
    spill: Spill,
    positions: NDArray[np.int64],
    times: NDArray[np.int64],
    order: str,
    advance: Callable[[int], None],
) -> None:
    """`order` is the protocol's name, or "file"."""
    metadata = {ORDER_KEY: order}
    if spill.index["synthetic"].any():
        metadata["boltzflow.synthetic"] = "true"
    schema = pa.schema(
        [
            ("id", pa.string()),
            ("time", pa.timestamp("ms", "UTC")),
            ("label", pa.int8()),
            ("features", pa.list_(pa.float32(), spill.width)),
        ],
        metadata,
    )

    def group(start: int) -> pa.Table:
        rows = slice(start, start + _GROUP_ROWS)
        entries, flat = spill.index[positions[rows]], spill.vectors(positions[rows]).ravel()
        features = pa.FixedSizeListArray.from_arrays(flat, spill.width)
        columns = [entries["id"].astype(str), times[rows], entries["label"].copy(), features]
        return pa.table(columns, schema=schema)

    with (
        pq.ParquetWriter(
            path, schema, compression="snappy", use_dictionary=False, write_statistics=["time"]
        ) as writer,
        ThreadPoolExecutor(1) as reader,
    ):
        # The next group is read back while this one is compressed.
        coming = reader.submit(group, 0)
        for start in range(0, len(positions), _GROUP_ROWS):
            table = coming.result()
            if start + _GROUP_ROWS < len(positions):
                coming = reader.submit(group, start + _GROUP_ROWS)
            writer.write_table(table)
            advance(table.num_rows)

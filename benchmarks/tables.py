"""Peak memory and CPU time of reading a table, as the table grows.

python -m benchmarks.tables [--rows 100000 400000]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from producers.tables.reader import open_table
from producers.tables.settings import TableSettings
from producers.tables.timeline import timeline

WIDTH = 1000
GROUP_ROWS = 10_000


def write(path, times):
    values = np.random.default_rng(0).integers(16, size=GROUP_ROWS * WIDTH).astype(np.float32)
    features = pa.FixedSizeListArray.from_arrays(values, WIDTH)
    groups = [
        pa.table({"time": part, "label": part % 2, "features": features[: len(part)]})
        for part in np.split(times, range(GROUP_ROWS, len(times), GROUP_ROWS))
    ]
    pq.write_table(pa.concat_tables(groups), path, row_group_size=GROUP_ROWS)


def read(path):
    started = time.process_time()
    with open_table(path, TableSettings()) as table:
        events = sum(len(batch.events) for batch in timeline(table, "7d"))
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return events, time.process_time() - started, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 400_000])
    sizes = parser.parse_args().rows
    # A fresh process for each step, since a peak never falls.
    processes = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with processes, tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.parquet"
        for rows in sizes:
            for order, arrange in (
                ("sorted", np.arange),
                ("shuffled", np.random.default_rng(0).permutation),
            ):
                processes.apply(write, (path, 1_700_000_000_000 + 60_001 * arrange(rows)))
                events, seconds, megabytes = processes.apply(read, (path,))
                print(
                    f"{events:,} {order} rows, {rows * WIDTH * 4 / 1e6:,.0f} MB as float32: "
                    f"peak {megabytes:,.0f} MB, {seconds:.1f} CPU seconds"
                )


if __name__ == "__main__":
    main()

"""Which rows are old enough for an assumed label. Only the end of the stream can tell."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flows.backtest.policy_run import PolicyRun
from learners.engine.clock import NOW
from learners.engine.results import Decisions

_OF_A_LABEL = "label", "label_time", "cost", "baseline_cost"
_BATCH_ROWS = 16_384


def with_clocks(rows: pa.RecordBatch, run: PolicyRun, made: Decisions) -> pa.RecordBatch:
    """Adds what `matured` needs, and takes away again."""
    rows = rows.append_column("partition", pa.array(run.partitions_of(rows["key"].to_pylist())))
    return rows.append_column("clock", pa.array(made.table["time"]))


def matured(path: Path, run: PolicyRun) -> Iterator[pa.RecordBatch]:
    """The rows, without the assumed labels that the job's own clocks have not reached."""
    ends = np.array([engine.clock.save()[NOW] for engine in run.engines])
    with pq.ParquetFile(path, pre_buffer=False) as file:
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            age = ends[np.asarray(columns.pop("partition"))] - np.asarray(columns.pop("clock"))
            young = age <= run.setup.engine.ledger.assume_after
            assumed = np.asarray(columns["assumed"])
            for name in _OF_A_LABEL:
                nothing = pa.scalar(None, columns[name].type)
                columns[name] = pc.if_else(assumed & young, nothing, columns[name])
            yield pa.record_batch(columns | {"assumed": assumed & ~young, "immature": young})

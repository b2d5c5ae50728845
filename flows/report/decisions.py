"""decisions.parquet as arrays, a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flows.backtest.record import BacktestRecord
from learners.arrays import Floats, Ints

_BATCH_ROWS = 32_768


@dataclass(frozen=True)
class Decisions:
    """A batch of rows from decisions.parquet."""

    record: BacktestRecord
    batch: pa.RecordBatch

    def __len__(self) -> int:
        return len(self.batch)

    def times(self, column: str = "time") -> Ints:
        return np.asarray(self.batch[column].cast(pa.int64()).fill_null(0))

    def labels(self) -> Ints:
        """-1 where none is known."""
        return self._codes("label", self.record.labels)

    def actions(self, column: str) -> Ints:
        """-1 where there is none."""
        return self._codes(column, self.record.actions)

    def mean_scores(self) -> Floats:
        """With two labels: the models' mean probability of the second."""
        scores = np.asarray(self.batch["scores"].flatten(), np.float64).reshape(len(self), -1)
        return np.asarray(scores.mean(axis=1))

    def _codes(self, column: str, names: Sequence[str]) -> Ints:
        codes = pc.index_in(self.batch[column], pa.array(names, pa.string()))
        return np.asarray(codes.fill_null(-1), np.int64)


def read_decisions(record: BacktestRecord, columns: Sequence[str]) -> Iterator[Decisions]:
    distinct = list(dict.fromkeys(columns))
    with pq.ParquetFile(record.decisions, buffer_size=1 << 16, pre_buffer=False) as file:
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(_BATCH_ROWS, [group], distinct, use_threads=False):
                if len(batch):
                    yield Decisions(record, batch)

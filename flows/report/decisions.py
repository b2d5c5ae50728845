"""decisions.parquet as arrays, a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flows.backtest.columns import mean_beliefs
from flows.backtest.prices import action_prices
from flows.backtest.record import BacktestRecord
from learners.arrays import Bools, Floats, Ints

_BATCH_ROWS = 32_768
_FOR_PRICES = "label", "action", "amounts", "loss"


@dataclass(frozen=True)
class Decisions:
    """A batch of rows from decisions.parquet."""

    record: BacktestRecord
    batch: pa.RecordBatch

    def __len__(self) -> int:
        return len(self.batch)

    @property
    def has_own_prices(self) -> bool:
        """Whether a mistake's cost can differ from event to event."""
        return bool(self.record.costs.fields) or self.has_losses

    @property
    def has_losses(self) -> bool:
        return "loss" in self.batch.schema.names

    def where(self, rows: Bools) -> "Decisions":
        return self if rows.all() else Decisions(self.record, self.batch.filter(rows))

    def marks(self, column: str) -> Bools:
        return np.asarray(self.batch[column], bool)

    def numbers(self, column: str) -> Floats:
        return np.asarray(self.batch[column], np.float64)

    def times(self, column: str = "time") -> Ints:
        return np.asarray(self.batch[column].cast(pa.int64()).fill_null(0))

    def labels(self) -> Ints:
        """-1 where none is known."""
        return self._codes("label", self.record.labels)

    def actions(self, column: str) -> Ints:
        """-1 where there is none."""
        return self._codes(column, self.record.actions)

    def left_out(self) -> Bools:
        """With chargebacks, the rows that are too young to show their negatives."""
        blanks = self.record.blanks
        one_sided = bool(blanks and blanks.positives_only) and self.record.feedback == "chargeback"
        return self.marks("immature") & one_sided

    def compared(self) -> Bools:
        """The rows that the costs are of."""
        return (self.labels() >= 0) & ~self.left_out()

    def beliefs(self) -> Floats:
        """[event, label]: the mean over the models."""
        return mean_beliefs(self.batch["scores"], len(self.record.labels))

    def mean_scores(self) -> Floats:
        """The models' mean chance that the event is not negative."""
        return self.record.costs.risk(self.beliefs())

    def matrices(self) -> Floats:
        """As `CostModel.matrices`."""
        return self.record.costs.matrices(self._amounts())

    def prices(self) -> Floats:
        """[event, action], under its label and with its real loss. NaN without a label."""
        losses = self.numbers("loss") if self.has_losses else None
        taken = self.actions("action")
        return action_prices(self.record.engine, self.labels(), taken, self._amounts(), losses)

    def _amounts(self) -> Floats | None:
        return (
            np.column_stack(self.batch["amounts"].flatten()) if self.record.costs.fields else None
        )

    def _codes(self, column: str, names: Sequence[str]) -> Ints:
        codes = pc.index_in(self.batch[column], pa.array(names, pa.string()))
        return np.asarray(codes.fill_null(-1), np.int64)


def read_decisions(record: BacktestRecord, columns: Sequence[str]) -> Iterator[Decisions]:
    """With these columns, and those that the prices need."""
    with pq.ParquetFile(record.decisions, buffer_size=1 << 16, pre_buffer=False) as file:
        wanted = [name for name in file.schema_arrow.names if name in (*columns, *_FOR_PRICES)]
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(_BATCH_ROWS, [group], wanted, use_threads=False):
                if len(batch):
                    yield Decisions(record, batch)

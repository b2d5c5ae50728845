"""A batch's decisions as rows of decisions.parquet."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flows.backtest.batches import TableBatch
from flows.backtest.policy_run import PolicyRun
from flows.codecs.encoding import label_chances
from learners.arrays import Bools, Floats, Ints
from learners.engine.results import Decisions
from learners.engine.scoring import published_scores

_TIME = pa.timestamp("ms", "UTC")


def decision_rows(
    batch: TableBatch, runs: Sequence[PolicyRun], made: Sequence[Decisions]
) -> pa.RecordBatch:
    setup, table = runs[0].setup, made[0].table
    actions, costs, unknown = setup.vocabulary.actions, setup.problem.costs.matrix, batch.truth < 0
    audit, label_chance = label_chances(setup, table)
    columns = {
        "id": pa.array(batch.scored.events.ids, pa.string()),
        "key": pa.array(batch.scored.events.keys, pa.string()),
        "time": pa.array(batch.scored.events.times, _TIME),
        "action": _names(actions, table["action"]),
        "probability": table["probabilities"][np.arange(len(audit)), table["action"]],
        "probabilities": _lists(table["probabilities"]),
        "scores": _lists(published_scores(table["scores"])),
        "baseline": _names(actions, table["baseline"]),
        "decided_by": pa.array(made[0].decided_by, pa.string()),
        "proposed": _names(actions, table["proposed"], ~table["shadow"]),
        "audit": audit,
        "label_chance": label_chance,
        "label": _names(setup.vocabulary.labels, batch.truth, unknown),
        "label_time": pa.array(batch.label_times, _TIME, mask=unknown),
        "cost": pa.array(costs[batch.truth, table["action"]], mask=unknown),
        "baseline_cost": pa.array(costs[batch.truth, table["baseline"]], mask=unknown),
        "risk": made[0].risk,
    }
    for other, its in zip(runs[1:], made[1:], strict=True):
        columns[other.record.column] = _names(actions, its.table["action"])
    return pa.record_batch(columns)


def _names(names: Sequence[str], places: Ints, missing: Bools | None = None) -> pa.Array:
    return pa.array(names, pa.string()).take(pa.array(places, mask=missing))


def _lists(rows: Floats) -> pa.Array:
    ends = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
    return pa.ListArray.from_arrays(ends, rows.ravel())

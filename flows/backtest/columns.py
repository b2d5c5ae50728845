"""A piece's decisions as rows of decisions.parquet."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flows.backtest.contender import Contender
from flows.backtest.pieces import Piece
from flows.codecs.encoding import label_chances
from flows.engine.inputs import published_scores
from flows.engine.results import Decisions
from learners.arrays import Bools, Floats, Ints

_TIME = pa.timestamp("ms", "UTC")


def decision_rows(
    piece: Piece, contenders: Sequence[Contender], made: Sequence[Decisions]
) -> pa.RecordBatch:
    setup, table = contenders[0].setup, made[0].table
    actions, costs, unknown = setup.vocabulary.actions, setup.problem.costs.matrix, piece.truth < 0
    audit, label_chance = label_chances(setup, table)
    columns = {
        "id": pa.array(piece.events.ids, pa.string()),
        "key": pa.array(piece.events.keys, pa.string()),
        "time": pa.array(piece.events.times, _TIME),
        "action": _names(actions, table["action"]),
        "probability": table["probabilities"][np.arange(len(audit)), table["action"]],
        "probabilities": _lists(table["probabilities"]),
        "scores": _lists(published_scores(table["scores"])),
        "baseline": _names(actions, table["baseline"]),
        "decided_by": _names(contenders[0].deciders[0].deciders, made[0].decided_by),
        "proposed": _names(actions, table["proposed"], ~table["shadow"]),
        "audit": audit,
        "label_chance": label_chance,
        "label": _names(setup.vocabulary.labels, piece.truth, unknown),
        "label_time": pa.array(piece.label_times, _TIME, mask=unknown),
        "cost": pa.array(costs[piece.truth, table["action"]], mask=unknown),
        "baseline_cost": pa.array(costs[piece.truth, table["baseline"]], mask=unknown),
    }
    for other, its in zip(contenders[1:], made[1:], strict=True):
        columns[other.record.column] = _names(actions, its.table["action"])
    return pa.record_batch(columns)


def _names(names: Sequence[str], places: Ints, missing: Bools | None = None) -> pa.Array:
    return pa.array(names, pa.string()).take(pa.array(places, mask=missing))


def _lists(rows: Floats) -> pa.Array:
    ends = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
    return pa.ListArray.from_arrays(ends, rows.ravel())

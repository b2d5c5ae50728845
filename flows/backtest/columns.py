"""A batch's decisions as rows of decisions.parquet."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flows.backtest.batches import TableBatch
from flows.backtest.censoring import unguarded_baseline
from flows.backtest.policy_run import PolicyRun
from flows.backtest.prices import action_prices
from learners.arrays import Bools, Floats, Ints
from learners.engine.results import Decisions
from learners.engine.scoring import beliefs, published_scores

_TIME = pa.timestamp("ms", "UTC")


def decision_rows(
    batch: TableBatch, runs: Sequence[PolicyRun], made: Sequence[Decisions]
) -> pa.RecordBatch:
    setup, table = runs[0].setup, made[0].table
    actions, events, unknown = setup.vocabulary.actions, batch.scored.events, batch.truth < 0
    prices = action_prices(setup.engine, batch.truth, table["action"], events.amounts, batch.losses)
    each, no = np.arange(len(unknown)), np.zeros(len(unknown), bool)
    audit, label_chance = made[0].audited, table["label_chance"]
    columns = {
        "id": pa.array(events.ids, pa.string()),
        "key": pa.array(events.keys, pa.string()),
        "time": pa.array(events.times, _TIME),
        "action": _names(actions, table["action"]),
        "probability": table["probabilities"][each, table["action"]],
        "probabilities": _lists(table["probabilities"]),
        "scores": _lists(published_scores(table["scores"])),
        "baseline": _names(actions, table["baseline"]),
        "decided_by": pa.array(made[0].decided_by, pa.string()),
        "proposed": _names(actions, table["proposed"], ~table["shadow"]),
        "audit": audit,
        "label_chance": label_chance,
        "label": _names(setup.vocabulary.labels, batch.truth, unknown),
        "label_time": pa.array(batch.label_times, _TIME, mask=unknown),
        "cost": pa.array(prices[each, table["action"]], mask=unknown),
        "baseline_cost": pa.array(prices[each, table["baseline"]], mask=unknown),
        "risk": made[0].risk,
        "holdout": made[0].held_out,
        "held_back": _names(actions, made[0].held_back, ~made[0].held_out),
        "proposed_baseline": _names(actions, table["proposed_baseline"], ~table["shadow"]),
        "assumed": batch.assumed,
        "unreported": no if events.unreported is None else events.unreported,
        "immature": no,
        "unguarded_baseline": _names(actions, unguarded_baseline(setup, batch.scored)),
    }
    if events.amounts is not None:
        columns["amounts"] = pa.StructArray.from_arrays(
            list(events.amounts.T), setup.problem.costs.fields
        )
    if batch.losses is not None:
        columns["loss"] = pa.array(batch.losses, mask=np.isnan(batch.losses))
    # In shadow mode every learner takes the same actions.
    own = "proposed" if setup.engine.guards.shadow else "action"
    for other, its in zip(runs[1:], made[1:], strict=True):
        columns[other.record.column] = _names(actions, its.table[own])
    return pa.record_batch(columns)


def mean_beliefs(scores: pa.Array | pa.ChunkedArray, labels: int) -> Floats:
    """[event, label], from the column `scores`. A swap can change how many a row has."""
    widths, belief = np.asarray(pc.list_value_length(scores)), np.empty((len(scores), labels))
    for width in np.unique(widths).tolist():
        own = np.asarray(pc.list_flatten(scores.filter(widths == width)), np.float64)
        belief[widths == width] = beliefs(own.reshape(-1, width), labels)
    return belief


def _names(names: Sequence[str], places: Ints, missing: Bools | None = None) -> pa.Array:
    if missing is not None and missing.all():
        return pa.nulls(len(places), pa.string())
    return pa.array(names, pa.string()).take(pa.array(places, mask=missing))


def _lists(rows: Floats) -> pa.Array:
    ends = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
    return pa.ListArray.from_arrays(ends, rows.ravel())

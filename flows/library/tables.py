"""Decisions and outcomes as Arrow tables, with the fields of their messages."""

from collections.abc import Sequence
from operator import attrgetter

import pyarrow as pa

from flows.messages import Decision, Outcome

_TIME = pa.timestamp("ms", "UTC")
_IDENTITY = {"id": pa.string(), "key": pa.string(), "time": _TIME}
_DECISION = _IDENTITY | {
    "action": pa.string(),
    "risk": pa.float64(),
    "probabilities": pa.list_(pa.float64()),
    "scores": pa.list_(pa.float64()),
    "baseline": pa.string(),
    "decided_by": pa.string(),
    "proposed": pa.string(),
    "audit": pa.bool_(),
    "label_chance": pa.float64(),
    "holdout": pa.bool_(),
    "proposed_baseline": pa.string(),
}
_OUTCOME = _IDENTITY | {
    "label_time": _TIME,
    "status": pa.string(),
    "revision": pa.int64(),
    "label": pa.string(),
    "action": pa.string(),
    "cost": pa.float64(),
    "baseline": pa.string(),
    "baseline_cost": pa.float64(),
    "weight": pa.float64(),
    "proposed": pa.string(),
    "proposed_cost": pa.float64(),
    "risk": pa.float64(),
    "proposed_baseline_cost": pa.float64(),
    "held_back": pa.string(),
    "expected_cost": pa.float64(),
    "loss": pa.float64(),
}


def decision_table(decisions: Sequence[Decision]) -> pa.Table:
    columns = {name: list(map(attrgetter(name), decisions)) for name in _DECISION}
    # In the order of the actions, as in a backtest's table.
    columns["probabilities"] = [list(one.values()) for one in columns["probabilities"]]
    return pa.table(columns, schema=pa.schema(_DECISION))


def outcome_table(outcomes: Sequence[Outcome]) -> pa.Table:
    columns = {name: list(map(attrgetter(name), outcomes)) for name in _OUTCOME}
    return pa.table(columns, schema=pa.schema(_OUTCOME))

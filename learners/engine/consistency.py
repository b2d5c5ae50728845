"""Checks that a snapshot's values fit each other, before any is used as a size or an index.

Checksums find damage from format 2 on. Format 1 has only these.
"""

import re
from collections.abc import Iterator

import numpy as np

from learners.engine.clock import FORMAT_1_LENGTH, NOW, StreamClock
from learners.engine.config import PolicySpec
from learners.engine.decision_log import DecisionLog, SchemaRange, Table
from learners.engine.journal import SavedQueue
from learners.engine.ledger import FORMAT_1_CURSORS, FORMAT_1_FIELDS, Ledger, SavedLedger
from learners.engine.policy import SavedPolicy
from learners.engine.record_limits import RecordLimits
from learners.engine.snapshot import LOGS, EngineSnapshot
from learners.problem import MOST_DEPLOYED, ModelSet
from learners.retraining import store as features
from learners.sharing.learner import PARTS
from learners.state.records import Fields, is_layout, record_type
from learners.state.store import MANIFEST, StateStore

Checks = Iterator[tuple[str, bool]]
"""What is checked, and whether it holds. A check may rely on those before it."""

_CHECKED_BYTES = 4 << 20
_MOST_MODELS = _MOST_TREES = 10_000
_RECORD_SCALARS = (
    *("draw", "weight", "time", "event_time", "name_position", "name_length", "slot", "context"),
    *("baseline", "action", "proposed", "member", "shadow"),
)
"""With those that have a shape, the columns that every record has had since format 1."""
_ENTRY_FIELDS = {
    "journal": [field for field in FORMAT_1_FIELDS if field[0] != "kind"],
    "early": [field for field in FORMAT_1_FIELDS if field[0] in ("fingerprint", "stamp", "label")],
}


def check_snapshot(store: StateStore, saved: EngineSnapshot, labels: int, actions: int) -> None:
    for subject, holds in _checks(saved, labels, actions):
        if not holds:
            raise store.damage(MANIFEST, f"its {subject} cannot be right")


def check_logs(store: StateStore, saved: EngineSnapshot, labels: int, actions: int) -> None:
    """What an engine would refuse on opening the ledger, or only when a label comes."""
    logs = {name: saved.open_log(store, name) for name in LOGS}
    if not saved.ledger:
        return
    records = logs["records"]
    decisions = DecisionLog(records, logs["names"], saved.schemas)
    ledger = Ledger(logs["journal"], logs["early"], saved.ledger)
    ledger.check(labels, len(saved.cost_matrices), decisions.are_records)
    ends = [*(schema.start for schema in saved.schemas[1:]), records.end]
    for schema, end in zip(saved.schemas, ends, strict=True):
        size = record_type(schema.fields).itemsize
        step = size * max(1, _CHECKED_BYTES // size)
        for start in range(max(schema.start, records.start), end, step):
            table: Table = {}
            decisions.recall_into(table, 0, np.arange(start, min(start + step, end), size))
            limits = RecordLimits(table, actions)
            if outside := limits.check(table, 0, saved.slots, saved.clock[NOW])[0]:
                raise decisions.out_of_range(start + outside[0] * size, outside[1])


def _checks(saved: EngineSnapshot, labels: int, actions: int) -> Checks:
    yield "logs", saved.logs.keys() <= {*LOGS, *features.LOGS}
    yield "logs", all(start <= end for start, end in saved.logs.values())
    yield "features", not saved.features or saved.logs.keys() >= {features.EXAMPLES, features.DATA}
    yield "clock", _is_clock(saved.clock)
    yield "keys", len(set(saved.keys)) == len(saved.keys)
    yield "resets", all(slot < len(saved.keys) for slot in saved.resets)
    yield "actions", len(saved.actions) in (0, actions)
    yield "costs", all(list(map(len, one)) == [actions] * labels for one in saved.cost_matrices)
    yield "costs", saved.cost_matrix is None or saved.cost_matrix < len(saved.cost_matrices)
    yield "costs", len(saved.cost_roles) in (0, len(saved.cost_matrices))
    yield "learners", bool(saved.policies) == ("learners" in saved.logs)
    if table := saved.key_table:
        extent = saved.logs.get("learners", (0, 0))
        yield "keys", not saved.keys and table.columns.slots == table.names.slots
        yield "positions of keys", table.names.fits(*extent) and table.columns.fits(*extent)
    for policy in saved.policies:
        yield from _policy_checks(policy, saved)
    if not saved.ledger:
        yield "ledger", saved.logs.keys() <= {"learners", *features.LOGS} and not saved.schemas
        return
    yield "logs", saved.logs.keys() >= {"records", "names", "learners", *saved.ledger.queues}
    yield from _ledger_checks(saved.ledger, saved)
    starts, (first, end) = [schema.start for schema in saved.schemas], saved.logs["records"]
    yield "eras", bool(starts) and starts[0] <= first and starts == sorted(starts)
    yield "eras", starts[-1] <= end
    specs = {policy.spec.id: policy.spec for policy in saved.policies}
    shapes: dict[tuple[str, str], tuple[int, ...]] = {}
    for schema, stop in zip(saved.schemas, [*starts[1:], end], strict=True):
        yield "record layout", _is_record(schema, specs.get(schema.policy), labels, actions)
        yield "record layout", (stop - schema.start) % record_type(schema.fields).itemsize == 0
        for name, _, shape in schema.fields:
            same = shapes.setdefault((schema.policy.lstrip("-"), name), shape) == shape
            yield "record layout", same or name != "scores"


def _is_clock(clock: list[int]) -> bool:
    if clock and (len(clock) < FORMAT_1_LENGTH or not 0 < clock[NOW] <= 2**62):
        return False
    try:
        StreamClock(clock, 0)
    except (ValueError, OverflowError):
        return False
    return True


def _policy_checks(policy: SavedPolicy, saved: EngineSnapshot) -> Checks:
    spec, (start, end) = policy.spec, saved.logs["learners"]
    names = spec.models_version, spec.learner
    yield "models' version or learner", all(re.fullmatch(r"[\w-]{1,64}", name) for name in names)
    yield "number of models", 1 <= spec.models <= _MOST_MODELS
    own = [ModelSet(spec.models_version, spec.models, spec.leaves)] if spec.leaves else []
    yield "lineup", len(set(spec.versions)) == len(spec.versions) <= MOST_DEPLOYED + 1
    yield "lineup", bool(own) or not spec.lineup.others
    for one in (*own, *spec.lineup.others):
        yield "lineup", one.version.isalnum() and 1 <= one.models <= _MOST_MODELS
        yield "leaves", 0 <= one.leaves.model < one.models and len(one.leaves.counts) <= _MOST_TREES
        yield "leaves", all(1 <= count <= 2**16 for count in one.leaves.counts)
    for part in (policy.learner, policy.guards):
        yield "layout of a key", is_layout(part.fields)
        yield "keys", part.slots <= saved.slots
        yield "positions of keys", part.fits(start, end)
    if policy.parts:
        yield (
            "shared model",
            policy.parts.keys() == set(PARTS) and policy.parts[PARTS[0]].slots == 1,
        )
        yield "shared model", all(part.fits(start, end) for part in policy.parts.values())


def _ledger_checks(ledger: SavedLedger, saved: EngineSnapshot) -> Checks:
    mixed = len(ledger.queues) == 1
    yield "ledger", not mixed or len(ledger.cursors or ()) == len(FORMAT_1_CURSORS)
    for name, queue in ledger.queues.items():
        yield "ledger's cursors", _are_in_order(queue, name == "journal")
        start, end = saved.logs[name]
        positions = [start, *(position for position, _ in queue.milestones), end]
        yield "ledger's milestones", positions == sorted(positions)
        yield "ledger's layout", is_layout(queue.fields) and _has(queue.fields, _ENTRY_FIELDS[name])
        yield "ledger's layout", all(shape == () for _, _, shape in queue.fields)


def _are_in_order(queue: SavedQueue, of_decisions: bool) -> bool:
    at = queue.cursors
    if not at.keys() >= {"forgotten", "expired", "assumed", "next", "waiting"}:
        return False
    timers = (at[name] for name in ("expired", "assumed", "unmatched") if name in at)
    in_queue = all(at["forgotten"] <= cursor <= at["next"] for cursor in timers)
    return in_queue and (not of_decisions or at["expired"] <= at["assumed"])


def _is_record(schema: SchemaRange, spec: PolicySpec | None, labels: int, actions: int) -> bool:
    if not is_layout(schema.fields):
        return False
    shapes = {name: shape for name, _, shape in schema.fields}
    is_own = spec and schema.published == "scores"
    models = spec.models if spec and is_own else max(1, (*shapes.get(schema.published, ()), 0)[0])
    trees = len(spec.leaves.counts) if spec and spec.leaves else 0
    wanted: dict[str, tuple[int, ...]] = dict.fromkeys(_RECORD_SCALARS, ())
    wanted |= {schema.published: (models, labels), "belief": (labels,), "probabilities": (actions,)}
    if "costs" in shapes:
        wanted["costs"] = labels, actions
    kinds = {name: np.dtype(kind).kind for name, kind, _ in schema.fields}
    return (
        shapes.items() >= wanted.items()
        and all(kinds[name] in "iu" for name in _RECORD_SCALARS[2:-1])
        and kinds["shadow"] == kinds.get("has_leaves", "" if is_own else "b") == "b"
        and (not is_own or shapes.get("leaves") in ((0,), (trees,)))
    )


def _has(fields: Fields, wanted: Fields) -> bool:
    return {name for name, _, _ in fields} >= {name for name, _, _ in wanted}

"""Checks that a checkpoint's values fit each other, before any is used as a size or an index.

Checksums find damage in format 2. Format 1 has only these.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from flows.engine.archive import Archive, Era, Table
from flows.engine.clock import FORMAT_1_LENGTH, NOW, StreamClock
from flows.engine.journal import SavedQueue
from flows.engine.ledger import FORMAT_1_CURSORS, FORMAT_1_FIELDS, Ledger, SavedLedger
from flows.engine.lineage import Origin, SavedLineage
from flows.engine.record_limits import RecordLimits
from flows.state.damage import DamageError
from flows.state.files import CHECKPOINT_FILE
from flows.state.log import Log
from flows.state.records import Fields, is_layout, record_type

if TYPE_CHECKING:
    from flows.engine.decider import SavedDecider

Checks = Iterator[tuple[str, bool]]
"""What is checked, and whether it holds. A check may rely on those before it."""

_CHECKED_BYTES = 4 << 20
_MOST_MODELS = _MOST_TREES = 10_000
_RECORD_SCALARS = (
    *("draw", "weight", "time", "event_time", "name_position", "name_length", "slot", "context"),
    *("baseline", "action", "proposed", "member", "has_leaves", "shadow"),
)
"""With those that have a shape, the columns that every record has had since format 1."""
_ENTRY_FIELDS = {
    "journal": [field for field in FORMAT_1_FIELDS if field[0] != "kind"],
    "early": [field for field in FORMAT_1_FIELDS if field[0] in ("fingerprint", "stamp", "label")],
}


def check_saved(folder: Path, saved: "SavedDecider", labels: int, actions: int) -> None:
    for subject, holds in _checks(saved, labels, actions):
        if not holds:
            raise DamageError(folder / CHECKPOINT_FILE, f"its {subject} cannot be right")


def check_logs(folder: Path, saved: "SavedDecider", labels: int, actions: int) -> None:
    """What a decider would refuse on opening the ledger, or only when a label comes."""
    with ExitStack() as stack:
        logs = {
            name: stack.enter_context(closing(Log(folder, name, extent, saved.checksums.get(name))))
            for name, extent in ({"early": (0, 0)} | saved.logs).items()
        }
        if not saved.ledger:
            return
        records, last = logs["records"], saved.eras[-1]
        archive = Archive(records, logs["names"], saved.eras, last.lineage, last.fields)
        ledger = Ledger(logs["journal"], logs["early"], saved.ledger)
        ledger.check(labels, len(saved.pricings), archive.are_records)
        ends = [*(era.start for era in saved.eras[1:]), records.end]
        for era, end in zip(saved.eras, ends, strict=True):
            size = record_type(era.fields).itemsize
            step = size * max(1, _CHECKED_BYTES // size)
            for start in range(max(era.start, records.start), end, step):
                table: Table = {}
                archive.recall_into(table, 0, np.arange(start, min(start + step, end), size))
                limits = RecordLimits(table, actions)
                if outside := limits.check(table, 0, len(saved.keys), saved.clock[NOW])[0]:
                    problem = f"a record's {outside[1]} is out of range"
                    raise records.damage(start + outside[0] * size, problem)


def _checks(saved: "SavedDecider", labels: int, actions: int) -> Checks:
    names = {"records", "names", "journal", "early", "learners"}
    yield "logs", all(name in names and at <= end for name, (at, end) in saved.logs.items())
    yield "clock", _is_clock(saved.clock)
    yield "keys", len(set(saved.keys)) == len(saved.keys)
    yield "resets", all(slot < len(saved.keys) for slot in saved.resets)
    yield "actions", len(saved.actions) in (0, actions)
    yield "costs", all(list(map(len, one)) == [actions] * labels for one in saved.pricings)
    yield "learners", bool(saved.lineages) == ("learners" in saved.logs)
    for lineage in saved.lineages:
        yield from _lineage_checks(lineage, saved)
    if not saved.ledger:
        yield "ledger", saved.logs.keys() <= {"learners"} and not saved.eras
        return
    yield "logs", saved.logs.keys() >= {"records", "names", "learners", *saved.ledger.queues}
    yield from _ledger_checks(saved.ledger, saved)
    starts, (first, end) = [era.start for era in saved.eras], saved.logs["records"]
    yield "eras", bool(starts) and starts[0] <= first and starts == sorted(starts)
    yield "eras", starts[-1] <= end
    origins = {lineage.origin.id: lineage.origin for lineage in saved.lineages}
    shapes: dict[tuple[str, str], tuple[int, ...]] = {}
    for era, stop in zip(saved.eras, [*starts[1:], end], strict=True):
        yield "record layout", _is_record(era, origins.get(era.lineage), labels, actions)
        yield "record layout", (stop - era.start) % record_type(era.fields).itemsize == 0
        for name, _, shape in era.fields:
            same = shapes.setdefault((era.lineage.lstrip("-"), name), shape) == shape
            yield "record layout", same or name != "scores"


def _is_clock(clock: list[int]) -> bool:
    if clock and (len(clock) < FORMAT_1_LENGTH or not 0 < clock[NOW] <= 2**62):
        return False
    try:
        StreamClock(clock, 0)
    except (ValueError, OverflowError):
        return False
    return True


def _lineage_checks(lineage: SavedLineage, saved: "SavedDecider") -> Checks:
    origin, (start, end) = lineage.origin, saved.logs["learners"]
    yield "number of models", 1 <= origin.models <= _MOST_MODELS
    if leaves := origin.leaves:
        yield "leaves", 0 <= leaves.model < origin.models and len(leaves.counts) <= _MOST_TREES
        yield "leaves", all(1 <= count <= 2**16 for count in leaves.counts)
    for part in (lineage.learner, lineage.guards):
        yield "layout of a key", is_layout(part.fields)
        size, places = record_type(part.fields).itemsize, sorted(part.positions)
        yield "keys", len(places) <= len(saved.keys)
        apart = all(first + size <= second for first, second in pairwise([*places, end]))
        yield "positions of keys", apart and start <= min(places, default=start)


def _ledger_checks(ledger: SavedLedger, saved: "SavedDecider") -> Checks:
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


def _is_record(era: Era, origin: Origin | None, labels: int, actions: int) -> bool:
    if not is_layout(era.fields):
        return False
    shapes = {name: shape for name, _, shape in era.fields}
    models = origin.models if origin else max(1, (*shapes.get("scores", ()), 0)[0])
    trees = len(origin.leaves.counts) if origin and origin.leaves else 0
    wanted: dict[str, tuple[int, ...]] = dict.fromkeys(_RECORD_SCALARS, ())
    wanted |= {"scores": (models, labels), "belief": (labels,), "probabilities": (actions,)}
    kinds = {name: np.dtype(kind).kind for name, kind, _ in era.fields}
    return (
        shapes.items() >= wanted.items()
        and all(kinds[name] in "iu" for name in _RECORD_SCALARS[2:-2])
        and all(kinds[name] == "b" for name in _RECORD_SCALARS[-2:])
        and (not origin or shapes.get("leaves") in ((0,), (trees,)))
    )


def _has(fields: Fields, wanted: Fields) -> bool:
    return {name for name, _, _ in fields} >= {name for name, _, _ in wanted}

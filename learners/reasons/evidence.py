"""The labelled decisions behind the reasons, from a ledger and a decision log. It only reads."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Floats, Ints
from learners.batch import NO_LABEL
from learners.engine.config import EngineConfig
from learners.engine.decision_log import DecisionLog, Table
from learners.engine.journal import SavedQueue
from learners.engine.pricing import matrices_of, recovered_labels
from learners.problem import mean_scores
from learners.state.log import Log
from learners.state.records import record_type

MOST_LABELS = 100_000
_MOST_RECORDS, _MOST_ENTRIES = 300_000, 2_000_000
"""How much is read in the search for one key's labels."""
_BLOCK = 20_000


class Evidence(NamedTuple):
    """Labelled decisions of one key, the oldest first."""

    leaves: Array
    """[decision, tree]."""
    scores: Floats
    """[decision, label]: the mean over the models."""
    labels: Ints
    weights: Floats
    """One over the chance of being labelled."""


def labelled_entries(entries: Array, waiting_from: int, config: EngineConfig) -> Array:
    """The newest of these consecutive ledger entries that count.

    Where silence becomes a label, those from `waiting_from` on do not: only their positives are in.
    """
    if config.ledger.assumed_label != NO_LABEL:
        entries = entries[: max(waiting_from, 0)]
    entries = entries[-_MOST_ENTRIES:]
    return np.asarray(entries[np.flatnonzero(entries["label"] != NO_LABEL)[-_MOST_RECORDS:]])


def saved_entries(journal: Log, saved: SavedQueue, config: EngineConfig) -> Array:
    """As `labelled_entries`, from the end of a journal, which has those that changed last."""
    row = np.dtype([("number", "<i8"), ("entry", record_type(saved.fields))])
    end = saved.cursors["next" if config.ledger.assumed_label == NO_LABEL else "assumed"]
    first = max(journal.start, journal.end - _MOST_ENTRIES * row.itemsize)
    parts, labelled, step = [np.zeros(0, row)], 0, _BLOCK * row.itemsize
    for stop in range(journal.end, first, -step):
        start = max(first, stop - step)
        rows = np.frombuffer(journal.read(start, stop - start), row)[::-1]
        live = (rows["number"] >= saved.cursors["expired"]) & (rows["number"] < end)
        parts.append(rows[live & (rows["entry"]["outcomes"] > 0)])
        if (labelled := labelled + len(parts[-1])) >= _MOST_RECORDS:
            break
    rows = np.concatenate(parts)
    # Of several rows for one entry, the newest counts, which here is the first.
    entries = rows["entry"][np.unique(rows["number"], return_index=True)[1]]
    return labelled_entries(entries, len(entries), config)


def read_evidence(
    entries: Array, log: DecisionLog, config: EngineConfig, slot: int | None, since: int
) -> Evidence:
    """What the policy version of `config` decided for one key or all, from `since` on."""
    entries = entries[entries["position"] >= since]
    own = dict(log.by_policy(entries["position"])).get(config.policy.id, np.zeros(0, np.int64))
    parts: list[Evidence] = []
    for block, table in _newest_first(entries[own], log, config):
        labels = block["label"].astype(np.int64)
        if config.problem.feedback == "bandit":
            costs = matrices_of(config.problem.costs.matrix, table, np.arange(len(block)))
            labels = recovered_labels(costs, table["action"], labels, block["cost"])
        kept = table["has_leaves"] & (table["weight"] > 0) & (labels >= 0)
        kept &= slot is None or table["slot"] == slot
        scores = mean_scores(table["scores"][kept])
        parts.append(Evidence(table["leaves"][kept], scores, labels[kept], table["weight"][kept]))
        if sum(len(part.labels) for part in parts) >= MOST_LABELS:
            break
    return newest(parts[::-1], MOST_LABELS)


def newest(parts: list[Evidence], most: int) -> Evidence:
    return Evidence._make(np.concatenate(column)[-most:] for column in zip(*parts, strict=True))


def _newest_first(
    entries: Array, log: DecisionLog, config: EngineConfig
) -> Iterator[tuple[Array, Table]]:
    """Blocks of entries with their records: at least one, which may be empty."""
    problem = config.problem
    assert problem.leaves
    for stop in range(max(len(entries), 1), 0, -_BLOCK):
        block = entries[max(stop - _BLOCK, 0) : stop]
        count = len(block)
        table: Table = {
            "leaves": np.zeros((count, len(problem.leaves.counts)), np.uint16),
            "scores": np.zeros((count, problem.models, problem.labels)),
            "has_leaves": np.zeros(count, bool),
            "weight": np.zeros(count),
            "slot": np.zeros(count, np.int64),
            "action": np.zeros(count, np.int64),
        }
        log.recall_into(table, 0, block["position"])
        table["has_leaves"] &= (table["leaves"] < problem.leaves.counts).all(axis=1)
        yield block, table

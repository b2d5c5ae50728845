"""The largest things that a backtest's learner has learned, for its report."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any

import numpy as np

from flows.backtest.batches import TableBatch
from flows.reasons import FEW_LABELS, GATE_SHUT, without_conditions
from flows.settings.setup import Setup
from learners.arrays import Array
from learners.engine.engine import Engine
from learners.problem import mean_scores
from learners.reasons.conditions import LeafTrees
from learners.reasons.evidence import MOST_LABELS, Evidence, newest
from learners.reasons.learned import key_rules
from learners.reasons.search import FEWEST_LABELS
from learners.reasons.shifts import KeyCopy, key_state, learns_from_all

MOST_KEYS = 3


class LearnedCollector:
    """Keeps the leaves, scores and labels of a table's newest labelled rows."""

    def __init__(self, setup: Setup, most_labels: int = MOST_LABELS) -> None:
        self._setup, self._most, self._note = setup, most_labels, without_conditions(setup)
        self._parts: deque[tuple[Array, Evidence]] = deque()
        self._held = 0

    def add(self, batch: TableBatch) -> None:
        scores = batch.scored.scores
        if self._note or not len(rows := np.flatnonzero((batch.truth >= 0) & scores.has_leaves)):
            return
        mean, keys = mean_scores(scores.classes[rows]), np.array(batch.scored.events.keys, object)
        part = Evidence(scores.leaves[rows], mean, batch.truth[rows], np.ones(len(rows)))
        self._parts.append((keys[rows], part))
        self._held += len(rows)
        while self._held - len(self._parts[0][0]) >= self._most:
            self._held -= len(self._parts.popleft()[0])

    def finish(self, engines: Sequence[Engine]) -> dict[str, Any]:
        """Plain values: `keys`, the busiest first, and a `note` that says why there are none."""
        if self._note or not self._parts or not self._setup.scorer:
            return {"keys": [], "note": self._note or "no row has both features and a label"}
        keys = np.concatenate([keys for keys, _ in self._parts])[-self._most :]
        evidence = newest([part for _, part in self._parts], self._most)
        self._parts.clear()
        # Keys that were pooled or dropped have learned nothing of their own.
        by_count = (key for key, _ in Counter(keys.tolist()).most_common())
        homes = ((key, engine) for key in by_count for engine in engines if key in engine.keys)
        trees, has_shared = LeafTrees(self._setup.scorer), False
        found: list[dict[str, Any]] = []
        for key, engine in islice(homes, MOST_KEYS):
            shared = learns_from_all(engine.policy.learner, engine.keys.slot(key))
            if not (shared and has_shared):
                own = Evidence._make(column[(keys == key) | shared] for column in evidence)
                found.append({"key": key, "shared": shared} | self._of_key(trees, engine, key, own))
            has_shared |= shared
        return {"keys": found, "note": None if found else "the keys share one learner"}

    def _of_key(
        self, trees: LeafTrees, engine: Engine, key: str, evidence: Evidence
    ) -> dict[str, Any]:
        learner = KeyCopy(engine.config, key_state(engine.policy.learner, engine.keys.slot(key)))
        about = {"labels": len(evidence.labels), "conditions": [], "explained": None, "note": None}
        if learner.gate_is_shut or len(evidence.labels) <= FEWEST_LABELS:
            return about | {"note": GATE_SHUT if learner.gate_is_shut else FEW_LABELS}
        rules, explained = key_rules(trees, learner, evidence)
        if not rules:
            return about | {"note": "no short condition accounts for what it adds"}
        conditions = [
            {
                "condition": rule.condition,
                "label": self._setup.vocabulary.labels[rule.label],
                "shift": rule.shift,
                **asdict(rule.counts),
                "recent": rule.recent and asdict(rule.recent),
            }
            for rule in rules
        ]
        return about | {"conditions": conditions, "explained": explained}

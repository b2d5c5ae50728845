"""One learner in a backtest: the engines that a job with these partitions would have."""

import time
from collections import Counter
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from flows.backtest.batches import TableBatch
from flows.backtest.record import LearnerRecord
from flows.backtest.reviews import Reviews, reviewed_actions
from flows.backtest.rounds import Lockstep
from flows.settings.setup import Setup
from flows.state.checkpoint import capture, commit
from flows.state.folder import StateFolder, new_identity
from flows.state.position import Position
from flows.state.store import FolderStore
from learners.arrays import Ints
from learners.engine.counts import COUNTS
from learners.engine.decision_log import Table
from learners.engine.engine import Engine
from learners.engine.inputs import ScoredBatch
from learners.engine.results import Decisions, joined
from learners.state.log import SEGMENT_BYTES
from producers.kafka.topics import partition_of

_KEYS_SAMPLED = 8
_DEFAULT_SEED = "0"


class PolicyRun:
    """Runs one learner over the table, with an engine for each partition."""

    def __init__(self, setup: Setup, folder: Path, column: str) -> None:
        self.setup, self.state = setup, StateFolder(folder)
        identity = new_identity(setup, {}, setup.settings.topics.partitions or 1)
        identity.seed = _DEFAULT_SEED
        self.state.create(identity)
        self.engines = []
        for number in range(identity.partitions):
            self.state.partition(number).mkdir()
            store = FolderStore(self.state.partition(number))
            config = setup.engine.for_partition(number, identity.partitions)
            self.engines.append(Engine(config, store, identity.secrets))
        self._lockstep = Lockstep(self.engines)
        self._partition = lru_cache(1 << 16)(partial(partition_of, partitions=identity.partitions))
        self.record = LearnerRecord(setup.learner, column, self.engines[0].policy.learner.experts)
        self._reviews = Reviews(setup, self._decide) if reviewed_actions(setup).any() else None

    def partitions_of(self, keys: list[str]) -> Ints:
        return np.fromiter(map(self._partition, keys), np.int64, len(keys))

    def decide(self, batch: TableBatch) -> Decisions:
        started = time.thread_time()
        made = self._reviews.decide(batch) if self._reviews else self._decide(batch.scored)
        self.record.cpu_seconds += time.thread_time() - started
        for engine in self.engines:
            # Keeps the disk that a long table needs in proportion to the label window.
            if engine.logs["records"].end - engine.logs["records"].start > SEGMENT_BYTES:
                engine.release_records()
        return made

    def sample_weights(self, batch: ScoredBatch) -> None:
        weights, counts = [], []
        for key, count in Counter(batch.events.keys).most_common():
            engine = self.engines[self._partition(key)]
            # A key can be dropped in the batch that brought it, but not the last event's.
            if (slot := engine.keys.find(key)) is not None:
                weights.append(engine.policy.learner.expert_weights(slot))
                counts.append(count)
            if len(counts) == _KEYS_SAMPLED:
                break
        self.record.weight_times.append(int(batch.events.times[-1]))
        self.record.weights.append(np.average(weights, 0, counts))

    def finish(self) -> LearnerRecord:
        if self._reviews:
            self._reviews.finish()
        self._lockstep.finish()
        counts = sum(engine.counters.counts for engine in self.engines)
        self.record.counts = dict(zip(COUNTS, np.asarray(counts).tolist(), strict=True))
        for engine in self.engines:
            for key, slot in engine.keys.items():
                self.record.keys[key] = engine.policy.learner.describe(slot)
        return self.record

    def save_learners(self) -> None:
        """Leaves a state folder without a ledger, which is all that a warm start needs."""
        for number, engine in enumerate(self.engines):
            folder = self.state.partition(number)
            checkpoint, _ = capture(engine, self.setup, Position())
            saved = checkpoint.engine
            saved.logs, saved.ledger, saved.schemas = {"learners": saved.logs["learners"]}, None, []
            saved.exchange = None
            saved.checksums = {"learners": saved.checksums["learners"]}
            kept = list(folder.glob("learners-*"))
            for path in set(folder.iterdir()) - set(kept):
                path.unlink()
            commit(folder, checkpoint, [path.name for path in kept])

    def close(self) -> None:
        for engine in self.engines:
            engine.close()

    def _decide(self, batch: ScoredBatch) -> Decisions:
        if len(self.engines) == 1:
            return self.engines[0].process(batch)[0]
        return joined([self._decide_apart(part) for part in self._lockstep.parts(batch)])

    def _decide_apart(self, batch: ScoredBatch) -> Decisions:
        of_events, of_labels = map(self.partitions_of, (batch.events.keys, batch.labels.keys))
        table: Table = self.engines[0].policy.blank_table(len(of_events))
        decided_by = np.empty(len(of_events), object)
        for number in {*of_events.tolist(), *of_labels.tolist()}:
            events, labels = of_events == number, of_labels == number
            rows = np.flatnonzero(events)
            made, _ = self.engines[number].process(batch.keeping(events, labels))
            decided_by[rows] = made.decided_by
            for name, column in made.table.items():
                table[name][rows] = column
        return Decisions(table, decided_by)

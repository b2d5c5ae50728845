"""One learner in a backtest: the deciders that a job with these partitions would have."""

import time
from collections import Counter
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from flows.backtest.pieces import Piece
from flows.backtest.record import LearnerRecord
from flows.engine.archive import Table
from flows.engine.counts import COUNTS
from flows.engine.decider import Decider, SavedDecider
from flows.engine.inputs import selected, steps_among
from flows.engine.results import Decisions
from flows.settings.setup import Setup
from flows.state.checkpoint import capture, commit
from flows.state.folder import StateFolder, new_identity
from flows.state.log import SEGMENT_BYTES
from flows.state.position import Position
from producers.kafka.topics import partition_of

_KEYS_SAMPLED = 8
_DEFAULT_SEED = "0"


class Contender:
    def __init__(self, setup: Setup, folder: Path, column: str) -> None:
        self.setup, self.state = setup, StateFolder(folder)
        identity = new_identity(setup, {}, setup.settings.topics.partitions or 1)
        identity.seed = _DEFAULT_SEED
        self.state.create(identity)
        self.deciders = []
        for number in range(identity.partitions):
            self.state.partition(number).mkdir()
            folder = self.state.partition(number)
            self.deciders.append(Decider(setup, folder, identity.secrets, SavedDecider()))
        self._partition = lru_cache(1 << 16)(partial(partition_of, partitions=identity.partitions))
        self.record = LearnerRecord(setup.learner, column, self.deciders[0].lineage.learner.experts)

    def decide(self, piece: Piece) -> Decisions:
        started = time.thread_time()
        if len(self.deciders) == 1:
            made, _ = self.deciders[0].decide(*piece[:4])
        else:
            made = self._decide_by_partition(piece)
        self.record.cpu_seconds += time.thread_time() - started
        for decider in self.deciders:
            # Keeps the disk that a long table needs in proportion to the label window.
            if decider.logs["records"].end - decider.logs["records"].start > SEGMENT_BYTES:
                decider.release_records()
        return made

    def sample_weights(self, piece: Piece) -> None:
        busiest = Counter(piece.events.keys).most_common(_KEYS_SAMPLED)
        weights = []
        for key, _ in busiest:
            decider = self.deciders[self._partition(key)]
            weights.append(decider.lineage.learner.expert_weights(decider.keys.slot(key)))
        self.record.weight_times.append(int(piece.events.times[-1]))
        self.record.weights.append(np.average(weights, 0, [count for _, count in busiest]))

    def finish(self) -> LearnerRecord:
        counts = sum(decider.counts for decider in self.deciders)
        self.record.counts = dict(zip(COUNTS, np.asarray(counts).tolist(), strict=True))
        for decider in self.deciders:
            for slot, key in enumerate(decider.keys.names):
                self.record.keys[key] = decider.lineage.learner.describe(slot)
        return self.record

    def save_learners(self) -> None:
        """Leaves a state folder without a ledger, which is all that a warm start needs."""
        for number, decider in enumerate(self.deciders):
            folder = self.state.partition(number)
            checkpoint, _ = capture(decider, Position())
            saved = checkpoint.decider
            saved.logs, saved.ledger, saved.eras = {"learners": saved.logs["learners"]}, None, []
            saved.checksums = {"learners": saved.checksums["learners"]}
            kept = list(folder.glob("learners-*"))
            for path in set(folder.iterdir()) - set(kept):
                path.unlink()
            commit(folder, checkpoint, kept)

    def close(self) -> None:
        for decider in self.deciders:
            decider.close()

    def _decide_by_partition(self, piece: Piece) -> Decisions:
        of_events, of_labels = (
            np.fromiter(map(self._partition, columns.keys), np.int64, len(columns.keys))
            for columns in (piece.events, piece.labels)
        )
        table: Table = self.deciders[0].lineage.blank_table(len(of_events))
        decided_by = np.empty(len(of_events), np.int64)
        for number in {*of_events.tolist(), *of_labels.tolist()}:
            events, labels = of_events == number, of_labels == number
            rows = np.flatnonzero(events)
            made, _ = self.deciders[number].decide(
                selected(piece.events, rows),
                selected(piece.scores, rows),
                selected(piece.labels, np.flatnonzero(labels)),
                steps_among(piece.steps, events, labels),
            )
            decided_by[rows] = made.decided_by
            for name, column in made.table.items():
                table[name][rows] = column
        return Decisions(table, decided_by)

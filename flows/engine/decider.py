"""One partition's decider: it takes events and labels in order, and gives decisions and outcomes.

The job and the backtest both use it, and how a stream is cut into batches changes nothing.
"""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from flows.engine.archive import Archive, Era, Table
from flows.engine.clock import StreamClock
from flows.engine.consistency import check_saved
from flows.engine.counts import COUNTS
from flows.engine.identity import Names, draws, fingerprints, hash_key, names_of
from flows.engine.inputs import Events, Labels, Scores
from flows.engine.keys import Keys
from flows.engine.ledger import Ledger, SavedLedger
from flows.engine.lineage import SavedLineage, open_lineages
from flows.engine.matching import Rules
from flows.engine.record_limits import RecordLimits
from flows.engine.results import Decisions, Outcomes, Verdicts, earlier_verdicts, verdicts_on
from flows.engine.teaching import Round, play_round
from flows.settings.setup import Setup
from flows.state.keyed import SavedKeys
from flows.state.log import Checksums, Extent, Log
from flows.state.records import Count
from learners.arrays import Array, Bools, Floats, Ints
from learners.batch import NO_LABEL
from learners.problem import mean_scores
from producers.messages.times import duration

LOGS = ("records", "names", "journal", "early", "learners")

_log = logging.getLogger(__name__)


class Secrets(NamedTuple):
    """What keeps senders from predicting the job."""

    seed: str
    """Behind the draws."""
    salt: str
    """Behind the ledger's fingerprints, so it must not change while there is a ledger."""


class SavedDecider(msgspec.Struct):
    """What a checkpoint holds of a decider. A field that is added needs a default."""

    logs: dict[str, Extent] = {}
    clock: list[int] = []
    keys: list[str] = []
    resets: dict[Count, Count] = {}
    """By slot: decisions recorded before this position teach nothing."""
    ledger: SavedLedger | None = None
    eras: list[Era] = []
    lineages: list[SavedLineage] = []
    """The one in force comes first."""
    pricings: list[list[list[float]]] = []
    """Every cost matrix that has been in force."""
    counts: dict[str, Count] = {}
    actions: list[Count] = []
    outcomes: Count = 0
    cost: float = 0.0
    baseline_cost: float = 0.0
    checksums: dict[str, Checksums] = {}
    """By log. Format 1 has none."""


class Decider:
    """The ledger, learners and guards of one partition."""

    def __init__(self, setup: Setup, folder: Path, secrets: Secrets, saved: SavedDecider) -> None:
        check_saved(folder, saved, setup.problem.labels, setup.problem.actions)
        self.setup, limits = setup, setup.settings.ledger
        seed = setup.settings.decisions.seed
        self._seed = hash_key(f"draws {secrets.seed if seed is None else seed}")
        self._salt = hash_key(f"fingerprints {secrets.salt}")
        self.logs = {
            name: Log(folder, name, saved.logs.get(name, (0, 0)), saved.checksums.get(name))
            for name in LOGS
        }
        self.lineages, changes = open_lineages(setup, self.logs["learners"], saved.lineages)
        self.lineage = next(iter(self.lineages.values()))
        self.deciders = (*self.lineage.learner.experts, *self.lineage.guards.names)
        self.keys = Keys(saved.keys, limits.max_keys)
        self.counts = np.array([saved.counts.get(name, 0) for name in COUNTS], np.int64)
        self.actions = np.array(saved.actions or [0] * setup.problem.actions, np.int64)
        self.cost, self.baseline_cost = saved.cost, saved.baseline_cost
        self.outcomes, self._resets = saved.outcomes, dict(saved.resets)
        self.clock = StreamClock(saved.clock, duration(limits.max_clock_jump))
        costs = setup.problem.costs.matrix.tolist()
        pricings = saved.pricings + [costs] * (costs not in saved.pricings)
        self._pricings = [np.array(matrix) for matrix in pricings]
        self._rules = _rules(setup, pricings.index(costs))
        self.ledger = Ledger(self.logs["journal"], self.logs["early"], saved.ledger)
        # A lineage that starts afresh must not take back what an earlier one of its name learned.
        alive = {one.origin.id for one in saved.lineages} & self.lineages.keys()
        eras = [era if era.lineage in alive else era.orphaned() for era in saved.eras]
        records, names = self.logs["records"], self.logs["names"]
        self._archive = Archive(records, names, eras, self.lineage.id, self.lineage.fields)
        self.ledger.check(setup.problem.labels, len(saved.pricings), self._archive.are_records)
        if changes:
            _log.warning("%s %s.", folder.name.replace("-", " ").capitalize(), "; ".join(changes))

    def decide(
        self, events: Events, scores: Scores, labels: Labels, steps: Ints
    ) -> tuple[Decisions, list[Outcomes]]:
        """`steps` is the order of play: `i` for event i, `~j` for label j."""
        names, count = names_of(events.keys, events.ids), len(events.ids)
        readings = self.clock.advance(steps, events, labels)
        prints = (
            fingerprints(names, self._salt),
            fingerprints(names_of(labels.keys, labels.ids), self._salt),
        )
        first_position = self._archive.next_record[0]
        plays, matches, opened = self.ledger.match(
            self.counts, self._rules, steps, readings, prints, labels, self._archive.next_record
        )
        positions = self.ledger.field("position", matches["entry"])
        first_sequence, outcomes = self.outcomes, []
        self.outcomes += len(matches)

        for lineage_id, share in self._shares(positions):
            current = lineage_id == self.lineage.id
            decided, found = count if current else 0, matches[share]
            table, marks, rows = self._table(
                lineage_id, decided, found, positions[share], first_position
            )
            learnable = self._check_records(
                lineage_id, table, decided, rows, positions[share], readings
            )
            audit_draws = np.empty(0)
            if current:
                audit_draws = self._fill(table, events, scores, names, readings[steps >= 0])
            if lineage := self.lineages.get(lineage_id):
                lineage.touch(set(table["slot"].tolist()))
                own_steps = _steps_of(plays, share, len(matches), current)
                fresh = self._since_reset(table["slot"][rows], positions[share])
                if learnable is not None:
                    fresh &= learnable
                this = Round(table, marks, decided, own_steps, found, rows, fresh, audit_draws)
                played = play_round(self.setup, lineage, this)
                self.ledger.keep_marks(found["entry"], marks[rows])
            self.count("labels_not_learned", len(found) - (played.learned if lineage else 0))
            if current:
                self._archive.append(table, names, opened)
                decisions = self._decisions(table, played.guard)
            if len(found):
                ids, keys = self._identities(table, rows, found, events, labels)
                verdicts = self._judge(table, rows, found)
                sequence = first_sequence + share
                outcomes.append(Outcomes(sequence, ids, keys, found, table, rows, *verdicts))
        return decisions, outcomes

    def count(self, name: str, more: int) -> None:
        self.counts[COUNTS.index(name)] += more

    def named_counts(self) -> dict[str, int]:
        return dict(zip(COUNTS, self.counts.tolist(), strict=True))

    def reset_key(self, slot: int) -> None:
        self._resets[slot] = self._archive.next_record[0]
        for lineage in self.lineages.values():
            lineage.touch({slot})
            for stored in lineage.stored:
                stored.state.reset(slot)

    def release_records(self) -> None:
        """For a decider that no checkpoint can take back: delete what no label can ask for."""
        self._archive.release_before(self.ledger.oldest_position())
        for name in ("records", "names"):
            self.logs[name].delete_before(self.logs[name].start)

    def save(self) -> SavedDecider:
        """Append what changed to the logs. Making them durable is the caller's part."""
        self._archive.release_before(self.ledger.oldest_position())
        live = sum(part.live_bytes for one in self.lineages.values() for part in one.stored)
        lineages = [lineage.save(live) for lineage in self.lineages.values()]
        kept = [min(part.positions) for one in lineages for part in _written(one)]
        self.logs["learners"].start = min(kept, default=self.logs["learners"].end)
        ledger = self.ledger.save()
        return SavedDecider(
            {name: (log.start, log.end) for name, log in self.logs.items()},
            self.clock.save(),
            list(self.keys.names),
            dict(self._resets),
            ledger,
            list(self._archive.eras),
            lineages,
            [matrix.tolist() for matrix in self._pricings],
            self.named_counts(),
            self.actions.tolist(),
            self.outcomes,
            self.cost,
            self.baseline_cost,
            {name: log.save() for name, log in self.logs.items()},
        )

    def close(self) -> None:
        for log in self.logs.values():
            log.close()

    def _shares(self, positions: Ints) -> Iterator[tuple[str, Ints]]:
        """The matches of each lineage, that in force first."""
        eras = self._archive.eras
        if len(eras) == 1:
            yield self.lineage.id, np.arange(len(positions))
            return
        owners = np.array([era.lineage for era in eras])[self._archive.era_numbers(positions)]
        for lineage_id in dict.fromkeys([self.lineage.id, *owners.tolist()]):
            yield lineage_id, np.flatnonzero(owners == lineage_id)

    def _table(
        self, lineage_id: str, events: int, matches: Array, positions: Ints, first_position: int
    ) -> tuple[Table, Floats, Ints]:
        """Blank rows for the events, then the earlier decisions that these matches recall."""
        rows, earlier = matches["row"].copy(), positions < first_position
        recalled, places = np.unique(positions[earlier], return_inverse=True)
        rows[earlier] = events + places
        lineage = self.lineages.get(lineage_id)
        table = lineage.blank_table(events + len(recalled)) if lineage else {}
        self._archive.recall_into(table, events, recalled)
        marks = np.zeros(events + len(recalled))
        marks[rows] = self.ledger.field("mark", matches["entry"])
        return table, marks, rows

    def _check_records(
        self, lineage_id: str, table: Table, events: int, rows: Ints, positions: Ints, now: Ints
    ) -> Bools | None:
        """Refuses a record that is out of range. Says which matches can teach, if not all."""
        if not table or len(table["slot"]) == events:
            return None
        lineage = self.lineages.get(lineage_id)
        limits = lineage.limits if lineage else RecordLimits(table, self.setup.problem.actions)
        outside, unknown = limits.check(table, events, len(self.keys.names), int(now[0]))
        if outside:
            position = int(positions[rows == events + outside[0]][0])
            raise self.logs["records"].damage(position, f"a record's {outside[1]} is out of range")
        return None if unknown is None else ~np.isin(rows, events + np.flatnonzero(unknown))

    def _fill(
        self, table: Table, events: Events, scores: Scores, names: Names, now: Ints
    ) -> Floats:
        """Put the events into the table's first rows, and return their audit draws."""
        slots, over_limit = self.keys.slots(events.keys)
        self.count("events_over_key_limit", over_limit)
        uniform, belief = draws(names, self._seed), mean_scores(scores.classes)
        columns = {
            "slot": slots,
            "time": now,
            "event_time": events.times,
            "context": events.contexts,
            "scores": scores.classes,
            "belief": belief,
            "baseline": self.setup.problem.costs.cheapest_actions(belief),
            "draw": uniform[:, 0],
            "weight": 1.0,
            "shadow": self.setup.guards.shadow,
        }
        if table["leaves"].shape[1]:
            columns |= {"leaves": scores.leaves, "has_leaves": scores.has_leaves}
        for name, column in columns.items():
            table[name][: len(slots)] = column
        return uniform[:, 1]

    def _since_reset(self, slots: Ints, positions: Ints) -> Array:
        fresh = np.ones(len(slots), bool)
        for slot, position in self._resets.items():
            fresh &= (slots != slot) | (positions >= position)
        return fresh

    def _decisions(self, table: Table, guard: Ints) -> Decisions:
        own = {name: column[: len(guard)] for name, column in table.items()}
        self.count("events_decided", len(guard))
        self.actions += np.bincount(own["action"], minlength=len(self.actions))
        experts = len(self.lineage.learner.experts)
        return Decisions(own, np.where(guard < 0, own["member"], experts + guard))

    def _identities(
        self, table: Table, rows: Ints, matches: Array, events: Events, labels: Labels
    ) -> tuple[list[str], list[str]]:
        messages = matches["message"].tolist()
        if not matches["assumed"].any() and min(messages) >= 0:
            return [labels.ids[at] for at in messages], [labels.keys[at] for at in messages]
        pairs = [
            self._archive.identity(table, row)
            if assumed
            else (labels.keys[at], labels.ids[at])
            if at >= 0
            else (events.keys[~at], events.ids[~at])
            for row, at, assumed in zip(rows, messages, matches["assumed"], strict=True)
        ]
        return [name for _, name in pairs], [key for key, _ in pairs]

    def _judge(self, table: Table, rows: Ints, matches: Array) -> tuple[Verdicts, Verdicts | None]:
        """Work out the costs, and keep their running totals."""
        costs, weight = self.setup.problem.costs.matrix, table["weight"][rows]
        verdicts = verdicts_on(costs, table, rows, matches["label"], matches["cost"])
        self.count("labels_unsolicited", len(weight) - int(np.count_nonzero(weight)))
        self._add_costs(verdicts, weight)
        if not matches["revision"].any():
            return verdicts, None
        superseded = earlier_verdicts(self._pricings, table, rows, matches)
        self._add_costs(superseded, -weight)
        return verdicts, superseded

    def _add_costs(self, verdicts: Verdicts, weight: Floats) -> None:
        # Only where both are known, so that the two totals can be compared.
        known = ~np.isnan(verdicts.baseline_cost)
        self.cost += float(verdicts.cost[known] @ weight[known])
        self.baseline_cost += float(verdicts.baseline_cost[known] @ weight[known])


def _rules(setup: Setup, pricing: int) -> Rules:
    limits = setup.settings.ledger
    return Rules(
        label_window=duration(limits.label_window),
        early_window=duration(limits.early_window),
        assume_after=duration(limits.assume_after or "0"),
        assumed_label=NO_LABEL if setup.assumed_label is None else setup.assumed_label,
        max_entries=limits.max_entries,
        max_early_labels=limits.max_early_labels or limits.max_entries,
        teaching=not setup.settings.guards.freeze,
        pricing=pricing,
    )


def _steps_of(plays: Ints, share: Ints, matches: int, with_events: bool) -> Ints:
    """The order of play for one lineage, with its matches numbered from zero."""
    if not with_events:
        return ~np.arange(len(share))
    if len(share) == matches:
        return plays
    steps = plays[(plays >= 0) | np.isin(~plays, share)]
    steps[steps < 0] = ~np.arange(len(share))
    return steps


def _written(lineage: SavedLineage) -> list[SavedKeys]:
    return [part for part in (lineage.learner, lineage.guards) if part.positions]

"""The ledger: an entry in memory for each decision, and for each label that came before its event.

The two kinds have a queue and a limit each, so that no flood of labels can push out a decision.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from learners.arrays import Array, Bools, Ints
from learners.batch import COST_ONLY, NO_LABEL
from learners.engine import matching
from learners.engine.hashing import Words
from learners.engine.inputs import ScoredBatch
from learners.engine.journal import JournaledQueue, SavedQueue, converted, read_entries
from learners.engine.matching import ASSUMED, BASE, EXPIRED, FORGOTTEN, NEXT, WAITING, Rules
from learners.recordings import ONCE, Calls, Recordings
from learners.state.log import Log
from learners.state.records import Count, Fields

FORMAT_1_CURSORS = ("base", "next", "forgotten", "expired", "assumed", "unmatched", "waiting")
FORMAT_1_FIELDS: Fields = [
    *(("fingerprint", "<u8", ()), ("stamp", "<i8", ()), ("position", "<i8", ())),
    *(("cost", "<f8", ()), ("mark", "<f8", ()), ("check", "<u4", ()), ("outcomes", "<u4", ())),
    *(("label", "<i2", ()), ("taught", "<i2", ()), ("pricing", "<u2", ()), ("kind", "|u1", ())),
]
_DECISION, _EARLY_LABEL, _USED_LABEL = range(3)
"""The kinds of entry in format 1, whose one queue holds them all."""
_BLOCK = 1 << 18


class SavedLedger(msgspec.Struct, omit_defaults=True):
    """What a snapshot holds of the ledger: its two queues, or the cursors of format 1's one."""

    decisions: SavedQueue | None = None
    early: SavedQueue | None = None
    cursors: list[Count] | None = None
    milestones: list[tuple[Count, Count]] | None = None
    """Format 1's. Nothing reads them, but its backups must keep them for the earlier version."""

    @property
    def queues(self) -> dict[str, SavedQueue]:
        """By the name of the journal."""
        if self.decisions and self.early:
            return {"journal": self.decisions, "early": self.early}
        cursors = dict(zip(FORMAT_1_CURSORS, self.cursors or (), strict=False))
        return {"journal": SavedQueue(cursors, [], FORMAT_1_FIELDS)}

    @property
    def waiting(self) -> int:
        return self.queues["journal"].cursors["waiting"]


class Matched(NamedTuple):
    """A batch after the ledger: its events, and the labels that found a decision."""

    steps: Ints
    """`i` stands for event i, and `~j` for match j."""
    matches: Array
    """Of `matching.MATCH`."""
    opened: Ints
    """The events that got an entry. The others repeat an event that still has one."""

    @property
    def positions(self) -> Ints:
        """By match, where its decision is in the decision log."""
        return self.matches["position"]

    @property
    def events_before(self) -> Ints:
        """By match, how many of the batch's events precede it."""
        return np.flatnonzero(self.steps < 0) - np.arange(len(self.matches))

    def steps_of(self, numbers: Ints, with_events: bool) -> Ints:
        """With only these matches, numbered from zero."""
        if not with_events:
            return ~np.arange(len(numbers))
        if len(numbers) == len(self.matches):
            return self.steps
        steps = self.steps[(self.steps >= 0) | np.isin(~self.steps, numbers)]
        steps[steps < 0] = ~np.arange(len(numbers))
        return steps


class Ledger:
    """Brings each label to its decision, and runs the timers of both."""

    def __init__(self, journal: Log, early: Log, saved: SavedLedger | None) -> None:
        queues = saved.queues if saved else {}
        mixed = queues.pop("journal") if len(queues) == 1 else None
        self._decisions = JournaledQueue(journal, matching.ENTRY, queues.get("journal"))
        self._early = JournaledQueue(early, matching.EARLY_ENTRY, queues.get("early"))
        self.recordings = Recordings()
        """Of calls on its arrays. They are forgotten when those are replaced."""
        if mixed:
            self._split(journal, mixed)

    @property
    def waiting(self) -> int:
        return int(self._decisions.cursors[WAITING])

    def match(
        self,
        batch: ScoredBatch,
        clock: Ints,
        prints: tuple[Words, Words],
        priced_by: Ints,
        next_record: tuple[int, int],
        rules: Rules,
        counts: Ints,
    ) -> Matched:
        """`prints` are the events' and the labels' fingerprints, `priced_by` says what each label's
        cost is, and `next_record` is a position and a size in the decision log."""
        labels, count, due = batch.labels, len(batch.steps), 0
        self.make_room(*map(len, prints))
        ranks = np.zeros(len(labels.ids), np.int64) if labels.ranks is None else labels.ranks
        columns = *prints, labels.times, labels.values, labels.costs, priced_by, ranks
        broadcast = np.zeros(len(ranks), bool) if labels.broadcast is None else labels.broadcast
        arrivals = matching.Arrivals(batch.steps, clock, *columns, broadcast, np.array(next_record))
        if rules.limits.assumed_label != NO_LABEL:
            unassumed = self._decisions.cursors[NEXT] - self._decisions.cursors[ASSUMED]
            due = min(matching.ASSUMED_PER_STEP * count, int(unassumed) + count)
        self.match_into(out := matching.blank_output(count, due), arrivals, rules, counts)
        steps, matches, opened, _ = self.note_changes(out)
        return Matched(out.steps[:steps], out.matches[:matches], out.opened[:opened])

    def make_room(self, events: int, labels: int) -> None:
        if self._decisions.make_room(events) | self._early.make_room(labels):
            self.recordings.clear()

    def match_into(
        self,
        out: matching.Output,
        arrivals: matching.Arrivals,
        rules: Rules,
        counts: Ints,
        call: Calls = ONCE,
    ) -> None:
        """Between `make_room` and `note_changes`."""
        state = matching.State(self._decisions.queue, self._early.queue, counts, rules)
        call(matching.match, state, arrivals, out)

    def note_changes(self, out: matching.Output) -> list[int]:
        """For the next snapshot. Returns `out.used`."""
        _, matches, _, changes = used = out.used.tolist()
        if matches == 1:
            self._decisions.touch_one(out.matches["entry"].item(0))
        elif matches:
            self._decisions.touch(out.matches["entry"][:matches])
        if changes:
            changed = out.changed[:changes]
            self._decisions.touch(~changed[changed < 0])
            self._early.touch(changed[changed >= 0])
        return used  # type: ignore[no-any-return]

    def field(self, name: str, numbers: Ints) -> Array:
        return np.asarray(self._decisions.entries[name][numbers - self._decisions.cursors[BASE]])

    def live_entries(self) -> tuple[Array, int]:
        """A view of those that have not expired, and the first that the assuming timer awaits."""
        queue = self._decisions
        first, assumed = (int(queue.cursors[at] - queue.cursors[BASE]) for at in (EXPIRED, ASSUMED))
        return queue.entries[first : queue.held], assumed - first

    def waiting_labels(self) -> Words:
        """The first words of the fingerprints of the labels that wait for their events."""
        found = [one["fingerprint"][one["used"] == 0] for one in self._early.blocks(EXPIRED)]
        return np.concatenate([np.empty(0, np.uint64), *found])

    def has_decisions(self, prints: Words) -> Bools:
        """By the first word of a fingerprint, whether it remembers such a decision."""
        wanted, places = np.unique(prints, return_inverse=True)
        known = np.zeros(len(wanted), bool)
        for block in self._decisions.blocks(FORGOTTEN) if len(wanted) else ():
            nearest = np.minimum(wanted.searchsorted(block["fingerprint"]), len(wanted) - 1)
            known[nearest[wanted[nearest] == block["fingerprint"]]] = True
        return known[places]

    def note_learned(self, numbers: Ints | int, learned_at: Array) -> None:
        self._decisions.entries["mark"][numbers - self._decisions.cursors[BASE]] = learned_at

    def note_silence(self, silence: Ints) -> None:
        """Of the newest entries, once their events are decided."""
        held = self._decisions.held
        self._decisions.entries["silence"][held - len(silence) : held] = silence

    def note_last_silence(self, silence: int) -> None:
        self._decisions.entries["silence"][self._decisions.held - 1] = silence

    def complete_silence(self, actions_at: Callable[[Ints], Ints], allow: int, anew: bool) -> None:
        """Note it from the records' actions: where an earlier version did not, or else `anew`."""
        notes = [matching.UNNOTED, *[matching.ALLOWED, matching.STOPPED] * anew]
        for block in self._decisions.blocks(ASSUMED):
            if len(places := np.flatnonzero(np.isin(block["silence"], notes))):
                allowed = actions_at(block["position"][places]) == allow
                block["silence"][places] = np.where(allowed, matching.ALLOWED, matching.STOPPED)

    def rename(self, prints_at: Callable[[Ints], Words]) -> None:
        """Give the decisions that have not expired other fingerprints, before the first batch."""
        for block in self._decisions.blocks(EXPIRED):
            block["fingerprint"], block["check"] = prints_at(block["position"]).T
        self._decisions.restore(self._decisions.entries, {})

    def oldest_position(self) -> int | None:
        """Where the first record that a label can still ask for is."""
        return next((int(block["position"][0]) for block in self._decisions.blocks(EXPIRED)), None)

    def save(self) -> SavedLedger:
        return SavedLedger(self._decisions.save(), self._early.save())

    def check(self, labels: int, cost_matrices: int, are_records: Callable[[Ints], bool]) -> None:
        """Refuse stored entries whose values would lead out of an array."""
        ranges = {"label": (COST_ONLY, labels - 1), "taught": (COST_ONLY, labels - 1)}
        ranges |= {"pricing": (0, cost_matrices - 1), "stamp": (1, 2**62)}
        for queue in (self._decisions, self._early):
            journal = queue.journal
            for block in queue.blocks(FORGOTTEN):
                for name in block.dtype.names or ():
                    if name in ranges or block.dtype[name].kind == "f":
                        least, most = ranges.get(name, (-sys.float_info.max, sys.float_info.max))
                        if not (least <= block[name].min() and block[name].max() <= most):
                            raise journal.damage(journal.start, f"a {name} is out of range")
        journal, latest, waiting = self._decisions.journal, -1, 0
        for block in self._decisions.blocks(EXPIRED):
            positions = block["position"]
            if (np.diff(positions, prepend=latest) <= 0).any() or not are_records(positions):
                raise journal.damage(journal.start, "an entry points to no record")
            latest = positions[-1]
            waiting += int(np.count_nonzero(block["outcomes"] == 0))
        if waiting != self.waiting:
            raise journal.damage(journal.start, "it does not have the checkpoint's entries")

    def _split(self, journal: Log, saved: SavedQueue) -> None:
        """Deal format 1's entries out to the two queues. The decisions stay where they are."""
        cursors = {name: at - saved.cursors["forgotten"] for name, at in saved.cursors.items()}
        # The journal's length bounds this, which `read_entries` is about to check.
        kinds = np.zeros(min(cursors["next"], journal.end - journal.start), np.uint8)
        entries = read_entries(
            journal, saved, matching.ENTRY, lambda places, rows: kinds.put(places, rows["kind"])
        )
        if (kinds > _USED_LABEL).any():
            raise journal.damage(journal.start, "a kind is out of range")
        places = np.flatnonzero(kinds != _DECISION)
        early = converted(entries[places], matching.EARLY_ENTRY)
        early["time"], early["used"] = entries["position"][places], kinds[places] == _USED_LABEL
        early["next_decision"] = places - np.arange(len(places))
        held = 0
        for start in range(0, len(entries), _BLOCK):
            block = entries[start : start + _BLOCK][kinds[start : start + _BLOCK] == _DECISION]
            entries[held : held + len(block)] = block
            held += len(block)
        before = {name: int(places.searchsorted(at)) for name, at in cursors.items()}
        moved = {NEXT: "next", EXPIRED: "expired", ASSUMED: "assumed"}
        own = {cursor: cursors[name] - before[name] for cursor, name in moved.items()}
        self._decisions.restore(entries, own | {WAITING: saved.cursors["waiting"]})
        moved[EXPIRED] = "unmatched"
        self._early.restore(early, {cursor: before[name] for cursor, name in moved.items()})

"""A micro-batch's way from decoded input to encoded output, in the job and in the library."""

import numpy as np

from flows.amounts import refusals
from flows.baseline_log import BaselineLog
from flows.codecs.attachments import headers_in
from flows.codecs.codec import FILTERED, Codec, Decoded, Messages, Output
from flows.codecs.decoding import Rejection, rejection_of
from flows.losses import LossLog, without_event
from flows.settings.setup import Setup
from learners.arrays import Ints
from learners.engine.engine import Engine
from learners.engine.inputs import Events, Labels, ScoredBatch, steps_among, steps_from

_REFUSED_BEFORE = "malformed", "it was refused before a restart; it can be decided now, once resent"
_EVENT_COUNTS = {"": "events_dead", FILTERED: "events_filtered"}
_LABEL_COUNTS = {
    "": "labels_malformed",
    FILTERED: "labels_filtered",
    "unknown_label": "labels_unknown_value",
}
"""By the kind of rejection, with "" for any other."""


class MicroBatch:
    """Records of a partition's two input topics, and the order in which to process them."""

    def __init__(
        self, events: Decoded[Events], labels: Decoded[Labels], before: Ints, first_label: int
    ) -> None:
        """By event, `before` counts the labels that precede it. They start at `first_label`."""
        self.events, self.labels = events, labels
        self.label_offsets = np.concatenate(([first_label], labels.offsets + 1))[before]
        """By event, one past the offset of the last label before it."""
        self.usable_steps = steps_from(before, len(labels.values))
        if events.rejections or labels.rejections:
            self.usable_steps = steps_among(self.usable_steps, events.usable, labels.usable)


class Processor:
    """One partition's engine behind its codec. It accounts for the messages that it cannot use."""

    def __init__(self, setup: Setup, engine: Engine, job: str, partition: int) -> None:
        self.setup, self.engine, self.codec = setup, engine, Codec(setup, job, partition)
        self._job, self._partition = job, partition
        self._losses = LossLog(partition, self.counts())
        self._baseline_log = BaselineLog(setup, engine, partition)

    def swap(self, setup: Setup) -> None:
        """To other models. What was decoded for the earlier ones must be decoded again."""
        partitions = self.engine.config.problem.partitions
        self.engine.swap(setup.engine.for_partition(self._partition, partitions))
        self.engine.policies.log_changes(self.engine.store.owner)
        self.setup, self.codec = setup, Codec(setup, self._job, self._partition)

    def score(self, batch: MicroBatch) -> ScoredBatch:
        """The usable messages, with the events' scores. It changes no state."""
        events, labels = batch.events.usable_columns(), batch.labels.usable_columns()
        return ScoredBatch(events, self.setup.score(events), labels, batch.usable_steps)

    def process(self, batch: MicroBatch, scored: ScoredBatch, only: Ints | None = None) -> Output:
        """With `only`, the events at other offsets become dead letters."""
        scored, rows, dead = self._set_aside(batch.events, scored, only)
        counters = self.engine.counters
        early = without_event(counters.by_name())
        made, outcomes = self.engine.process(scored)
        for group in outcomes:
            self._baseline_log.add(group)
        counts = counters.by_name()
        astray = without_event(counts) > early and not self.setup.engine.matches_by_id
        suspects = scored.labels.keys if astray else []
        self._losses.note_keys(suspects, self.engine.keys, counts["keys_dropped"] > 0)

        offsets = batch.events.offsets[rows], batch.label_offsets[rows]
        values = self.codec.encode_decisions(scored.events, made, *offsets)
        decisions = Messages(scored.events.keys, values, headers_in(scored.events.attachments))
        if dead and self.setup.fallback is not None:
            decisions = self._with_fallbacks(batch, rows, values, dead)
        counters.add("messages_out_of_order", batch.events.out_of_order + batch.labels.out_of_order)
        encoded = Messages(*self.codec.encode_outcomes(outcomes))
        letters = self.dead_letters(batch.events, dead)
        letters += self.dead_letters(batch.labels, batch.labels.rejections)
        return Output(decisions, encoded, Messages.of(letters))

    def counts(self) -> dict[str, int]:
        return self.engine.counters.by_name() | self.engine.clock.named_counts()

    def report_losses(self, final: bool = False) -> None:
        """Log what is being lost in bulk. Call it about once a second, and at the close."""
        self._losses.report(self.counts(), final)

    def _set_aside(
        self, events: Decoded[Events], scored: ScoredBatch, only: Ints | None
    ) -> tuple[ScoredBatch, Ints, dict[int, Rejection]]:
        """What is left to decide, its rows among the events, and why the other rows are not."""
        rows, refused = (
            np.flatnonzero(events.usable),
            refusals(self.setup, scored.events, scored.scores),
        )
        if only is not None:
            others = np.flatnonzero(~np.isin(events.offsets[rows], only)).tolist()
            refused = dict.fromkeys(others, _REFUSED_BEFORE) | refused
        if not refused:
            return scored, rows, events.rejections
        dead, wanted = dict(events.rejections), np.ones(len(rows), bool)
        for place, cause in refused.items():
            why = rejection_of("event", scored.events.ids[place], *cause)
            dead[int(rows[place])] = why._replace(identified=cause is not _REFUSED_BEFORE)
            wanted[place] = False
        return scored.keeping(wanted), rows[wanted], dead

    def _with_fallbacks(
        self, batch: MicroBatch, rows: Ints, decisions: list[bytes], dead: dict[int, Rejection]
    ) -> Messages:
        events, by_row = batch.events, dict(zip(rows.tolist(), decisions, strict=True))
        for row in (row for row, why in dead.items() if why.identified):
            offsets = int(events.offsets[row]), int(batch.label_offsets[row])
            by_row[row] = self.codec.encode_fallback(events.columns, row, *offsets)
            self.engine.counters.add("events_fallback", 1)
        order = sorted(by_row)
        keys, kept = events.columns.keys, events.columns.attachments
        headers = headers_in(kept and [kept[at] for at in order])
        return Messages([keys[at] for at in order], [by_row[at] for at in order], headers)

    def dead_letters(
        self, records: Decoded[Events] | Decoded[Labels], rejections: dict[int, Rejection]
    ) -> list[tuple[str, bytes]]:
        """Counts the rejections, and gives the key and the letter of each that is a fault."""
        letters, names = [], _EVENT_COUNTS if isinstance(records.columns, Events) else _LABEL_COUNTS
        for row, why in sorted(rejections.items()):
            self.engine.counters.add(names.get(why.kind, names[""]), 1)
            if why.kind != FILTERED:
                letters.append(self.codec.encode_dead_letter(records, row, why))
        return letters

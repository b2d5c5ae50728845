"""A micro-batch's way from decoded input to encoded output, in the job and in the library."""

from functools import cached_property

import numpy as np

from flows.amounts import refusals
from flows.baseline_log import BaselineLog
from flows.codecs.attachments import headers_in
from flows.codecs.codec import FILTERED, NO_MESSAGES, Codec, Decoded, Messages, Output
from flows.codecs.decoding import Rejection, rejection_of
from flows.losses import LossLog, without_event
from flows.settings.setup import Setup
from learners.arrays import Ints
from learners.engine.engine import Engine
from learners.engine.inputs import (
    Event,
    Events,
    Label,
    Labels,
    ScoredBatch,
    Scores,
    selected,
    steps_among,
    steps_from,
)
from learners.engine.pricing import label_prices
from learners.engine.results import Labelled
from learners.engine.short_path import MOST_STEPS, Settled, ShortPath, has_short_path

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
        self.label_offsets: Ints
        """By event, one past the offset of the last label before it."""
        if not len(before):
            self.label_offsets, self.usable_steps = before, np.arange(-1, ~len(labels.values), -1)
        elif not labels.values:
            self.label_offsets, self.usable_steps = before + first_label, np.arange(len(before))
        else:
            self.label_offsets = np.concatenate(([first_label], labels.offsets + 1))[before]
            self.usable_steps = steps_from(before, len(labels.values))
        if events.rejections or labels.rejections:
            self.usable_steps = steps_among(self.usable_steps, events.usable, labels.usable)


class Processor:
    """One partition's engine behind its codec. It accounts for the messages that it cannot use."""

    def __init__(self, setup: Setup, engine: Engine, job: str, partition: int) -> None:
        self.setup, self.engine, self.codec = setup, engine, Codec(setup, job, partition)
        self._job, self._partition = job, partition
        self._no_scores: Scores | None = None
        self._losses = LossLog(partition, self.counts())
        self._baseline_log = BaselineLog(setup, engine, partition)

    def swap(self, setup: Setup) -> None:
        """To other models. What was decoded for the earlier ones must be decoded again."""
        self._baseline_log.flush()
        partitions = self.engine.config.problem.partitions
        self.engine.swap(setup.engine.for_partition(self._partition, partitions))
        self.engine.policies.log_changes(self.engine.store.owner)
        self.setup, self.codec = setup, Codec(setup, self._job, self._partition)
        self._no_scores = None
        vars(self).pop("_short_path", None)

    def score(self, batch: MicroBatch) -> ScoredBatch:
        """The usable messages, with the events' scores. It changes no state."""
        events, labels = batch.events.usable_columns(), batch.labels.usable_columns()
        if events.ids:
            scores = self.setup.score(events)
        else:
            scores = self._no_scores = self._no_scores or self.setup.score(events)
        return ScoredBatch(events, scores, labels, batch.usable_steps)

    def process(self, batch: MicroBatch, scored: ScoredBatch, only: Ints | None = None) -> Output:
        """With `only`, the events at other offsets become dead letters."""
        scored, rows, dead = self._set_aside(batch.events, scored, only)
        counters, offsets = self.engine.counters, (batch.events.offsets, batch.label_offsets)
        if dead:
            offsets = offsets[0][rows], offsets[1][rows]
        is_short = len(scored.steps) <= MOST_STEPS and self.has_short_path
        values, outcomes = (self.one_by_one if is_short else self.as_columns)(scored, *offsets)
        decisions = Messages(scored.events.keys, values, headers_in(scored.events.attachments))
        if dead and self.setup.fallback is not None:
            decisions = self._with_fallbacks(batch, rows, values, dead)
        if out_of_order := batch.events.out_of_order + batch.labels.out_of_order:
            counters.add("messages_out_of_order", out_of_order)
        if not dead and not batch.labels.rejections:
            return Output(decisions, outcomes, NO_MESSAGES)
        letters = self.dead_letters(batch.events, dead)
        letters += self.dead_letters(batch.labels, batch.labels.rejections)
        return Output(decisions, outcomes, Messages.of(letters))

    @property
    def has_short_path(self) -> bool:
        return has_short_path(self.engine)

    def one_by_one(
        self, scored: ScoredBatch, event_offsets: Ints, label_offsets: Ints
    ) -> tuple[list[bytes], Messages]:
        """The decisions and the outcomes, by the short path."""
        events, scores, labels, steps = scored
        decisions, outcomes = [], []
        if labels.ids:
            labels, priced_by, ignored = label_prices(self.engine.config, labels)
            self.engine.counters.add("labels_loss_ignored", ignored)
        for row in steps.tolist():
            if row < 0:
                outcomes.append(self.process_label(Label.at(labels, ~row, priced_by)))
                continue
            own = scores if len(events.ids) == 1 else selected(scores, slice(row, row + 1))
            offsets = event_offsets.item(row), label_offsets.item(row)
            decision, settled = self.process_event(Event.at(events, row), own, *offsets)
            decisions.append(decision)
            outcomes.append(settled)
        return decisions, Messages.joined(outcomes)

    def as_columns(
        self, scored: ScoredBatch, event_offsets: Ints, label_offsets: Ints
    ) -> tuple[list[bytes], Messages]:
        """The same by the long one."""
        early = without_event(self.engine.counters)
        made, groups = self.engine.process(scored)
        self._note_keys(scored.labels.keys, early)
        decisions = self.codec.encode_decisions(scored.events, made, event_offsets, label_offsets)
        return decisions, self._outcomes([groups])

    def process_event(
        self, event: Event, scores: Scores, offset: int, label_offset: int
    ) -> tuple[bytes, Messages]:
        """On the short path: the decision, and any outcomes."""
        decided, settled = self._short_path.event(event, scores)
        control = exchange.seen if (exchange := self.engine.exchange) else None
        decision = self.codec.encode_decision(event, decided, (offset, label_offset, control))
        self._note_keys([], 0)
        return decision, self._outcomes(settled) if settled else NO_MESSAGES

    def process_label(self, label: Label) -> Messages:
        """On the short path."""
        early = without_event(self.engine.counters)
        settled = self._short_path.label(label)
        self._note_keys([label.key], early)
        return self._outcomes(settled)

    def counts(self) -> dict[str, int]:
        return self.engine.counters.by_name() | self.engine.clock.named_counts()

    def report_losses(self, final: bool = False) -> None:
        """Log what is being lost in bulk. Call it about once a second, and at the close."""
        self._baseline_log.flush()
        self._losses.report(self.counts(), final)

    @cached_property
    def _short_path(self) -> ShortPath:
        return ShortPath(self.engine)

    def _outcomes(self, settled: Settled) -> Messages:
        parts = []
        for one in settled:
            if isinstance(one, Labelled):
                self._baseline_log.add_one(one)
                headers = headers_in([one.attachment]) if one.attachment else None
                parts.append(Messages([one.key], [self.codec.encode_outcome(one)], headers))
                continue
            for group in one:
                self._baseline_log.add(group)
            parts.append(Messages(*self.codec.encode_outcomes(one)))
        return Messages.joined(parts)

    def _note_keys(self, of_labels: list[str], early: int) -> None:
        """`early` is how many labels were without their events before these came."""
        engine = self.engine
        astray = without_event(engine.counters) > early and not engine.config.matches_by_id
        some_dropped = engine.counters["keys_dropped"] > 0
        self._losses.note_keys(of_labels if astray else [], engine.keys, some_dropped)

    def _set_aside(
        self, events: Decoded[Events], scored: ScoredBatch, only: Ints | None
    ) -> tuple[ScoredBatch, Ints, dict[int, Rejection]]:
        """What is left to decide, its rows among the events, and why the other rows are not."""
        rows = np.flatnonzero(events.usable) if events.rejections else np.arange(len(events.values))
        refused = refusals(self.setup, scored.events, scored.scores)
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

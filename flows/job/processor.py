"""A partition's batches, from scored input to encoded output."""

import msgspec
import numpy as np

from flows.codecs.decoding import Rejection, rejection_of
from flows.codecs.encoding import Encoder
from flows.engine.decider import Decider
from flows.engine.inputs import (
    NO_SCORE,
    Events,
    Labels,
    Scores,
    are_numbers,
    selected,
    steps_among,
)
from flows.job.inflow import Intake
from flows.job.side import Taken
from flows.kafka.writer import Messages, Output
from flows.losses import LossLog, without_event
from flows.messages import DEAD_LETTER_BYTES, VERSION, DeadLetter
from learners.arrays import Bools, Ints

_Taken = Taken[Events] | Taken[Labels]
_Dead = dict[int, tuple[Rejection, DeadLetter]]
"""By row."""
_REFUSED_BEFORE = "malformed", "an earlier version did not decide it; this one can, once resent"


class Processor:
    """Decides one partition's batches, and accounts for the messages that it cannot use."""

    def __init__(self, decider: Decider, job: str, partition: int) -> None:
        self.decider, self._partition = decider, partition
        self._encoder = Encoder(decider, job, partition)
        self._losses = LossLog(partition, self._counts())

    def process(self, intake: Intake, scores: Scores, only: Ints | None = None) -> Output:
        """With `only`, the events at other offsets are refused."""
        decider, events, labels = self.decider, intake.all_events, intake.all_labels
        usable, steps, rows = intake.events, intake.steps, np.flatnonzero(events.usable)
        dead = self._refused(events)
        scored = are_numbers(scores)
        wanted = scored if only is None else scored & np.isin(events.offsets[rows], only)
        if not wanted.all():
            dead |= self._set_aside(events, rows[~wanted], scored[~wanted])
            dead, kept = dict(sorted(dead.items())), np.flatnonzero(wanted)
            usable, scores, rows = selected(usable, kept), selected(scores, kept), rows[kept]
            steps = steps_among(steps, wanted, np.ones(len(intake.labels.ids), bool))

        early = without_event(decider.named_counts())
        made, outcomes = decider.decide(usable, scores, intake.labels, steps)
        suspects = intake.labels.keys if without_event(decider.named_counts()) > early else []
        self._losses.note_keys(suspects, decider.keys.names)

        offsets = events.offsets[rows], intake.stood_at[rows]
        decisions = Messages(usable.keys, self._encoder.decisions(usable, made, *offsets))
        if dead and decider.setup.fallback is not None:
            identified = [row for row, (rejection, _) in dead.items() if rejection.identified]
            decisions = self._with_fallbacks(intake, rows, decisions.values, identified)
        decider.count("messages_out_of_order", events.out_of_order + labels.out_of_order)
        decider.count("events_dead", len(dead))
        for refused in labels.refused:
            unknown = refused.rejection.kind == "unknown_label"
            decider.count("labels_unknown_value" if unknown else "labels_malformed", 1)
        refusals = [*dead.values(), *self._refused(labels).values()]
        letters = [letter for _, letter in refusals]
        return Output(
            decisions,
            Messages(*self._encoder.outcomes(outcomes)),
            Messages([one.record_key for one in letters], list(map(msgspec.json.encode, letters))),
        )

    def report_losses(self, final: bool = False) -> None:
        """Log what is being lost in bulk. Call it about once a second, and at the close."""
        self._losses.report(self._counts(), final)

    def _counts(self) -> dict[str, int]:
        return self.decider.named_counts() | self.decider.clock.named_counts()

    def _with_fallbacks(
        self, intake: Intake, decided: Ints, decisions: list[bytes], dead: list[int]
    ) -> Messages:
        events = intake.all_events
        by_row = dict(zip(decided.tolist(), decisions, strict=True))
        for row in dead:
            offsets = int(events.offsets[row]), int(intake.stood_at[row])
            by_row[row] = self._encoder.fallback(events.columns, row, *offsets)
        self.decider.count("events_fallback", len(dead))
        rows = sorted(by_row)
        return Messages([events.columns.keys[row] for row in rows], [by_row[row] for row in rows])

    def _refused(self, taken: _Taken) -> _Dead:
        dead = _Dead()
        for row, message, why in taken.refused:
            topic, key, value = message.topic() or "", message.key(), message.value() or b""
            dead[row] = why, self._letter(taken, topic, row, why, key, value)
        return dead

    def _set_aside(self, taken: Taken[Events], rows: Ints, scored: Bools) -> _Dead:
        events, topic, dead = taken.columns, self.decider.setup.settings.topics.events, _Dead()
        assert events.messages
        for row, has_score in zip(rows.tolist(), scored.tolist(), strict=True):
            cause = _REFUSED_BEFORE if has_score else ("no_score", NO_SCORE)
            why = rejection_of("event", events.ids[row], *cause)._replace(identified=not has_score)
            key, value = events.keys[row].encode(), events.messages[row]
            dead[row] = why, self._letter(taken, topic, row, why, key, value)
        return dead

    def _letter(
        self, taken: _Taken, topic: str, row: int, why: Rejection, key: bytes | None, value: bytes
    ) -> DeadLetter:
        assert taken.columns.timestamps is not None
        return DeadLetter(
            VERSION,
            why.kind,
            why.reason,
            topic,
            self._partition,
            int(taken.offsets[row]),
            int(taken.columns.timestamps[row]),
            len(value),
            key and key[:DEAD_LETTER_BYTES],
            value[:DEAD_LETTER_BYTES],
        )

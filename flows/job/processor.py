"""A partition's batches, from scored input to encoded output."""

import msgspec
import numpy as np

from flows.engine.decider import Decider
from flows.engine.encoding import Encoder
from flows.engine.inputs import Scores
from flows.job.inflow import Intake
from flows.job.side import Refused
from flows.kafka.reader import offset_of
from flows.kafka.writer import Messages, Output
from flows.messages import DEAD_LETTER_BYTES, VERSION, DeadLetter


class Processor:
    def __init__(self, decider: Decider, job: str, partition: int) -> None:
        self.decider, self._partition = decider, partition
        self._encoder = Encoder(decider, job, partition)

    def process(self, intake: Intake, scores: Scores) -> Output:
        decider, events, labels = self.decider, intake.all_events, intake.all_labels
        made, outcomes = decider.decide(intake.events, scores, intake.labels, intake.steps)
        offsets = events.offsets[events.usable], intake.stood_at[events.usable]
        decisions = Messages(
            intake.events.keys, self._encoder.decisions(intake.events, made, *offsets)
        )
        if events.refused and decider.setup.fallback is not None:
            decisions = self._with_fallbacks(intake, decisions.values)
        decider.count("messages_out_of_order", events.out_of_order + labels.out_of_order)
        decider.count("events_dead", len(events.refused))
        for refused in labels.refused:
            unknown = refused.rejection.kind == "unknown_label"
            decider.count("labels_unknown_value" if unknown else "labels_malformed", 1)
        letters = [self._dead_letter(refused) for refused in events.refused + labels.refused]
        return Output(
            decisions,
            Messages(*self._encoder.outcomes(outcomes)),
            Messages([None] * len(letters), letters),
        )

    def report_losses(self, final: bool = False) -> None:
        """Log what is being lost in bulk. Call it about once a second, and at the close."""

    def _with_fallbacks(self, intake: Intake, decisions: list[bytes]) -> Messages:
        events = intake.all_events
        by_row = dict(zip(np.flatnonzero(events.usable).tolist(), decisions, strict=True))
        for row, _, rejection in events.refused:
            if rejection.identified:
                offsets = int(events.offsets[row]), int(intake.stood_at[row])
                by_row[row] = self._encoder.fallback(events.columns, row, *offsets)
                self.decider.count("events_fallback", 1)
        rows = sorted(by_row)
        return Messages([events.columns.keys[row] for row in rows], [by_row[row] for row in rows])

    def _dead_letter(self, refused: Refused) -> bytes:
        _, message, rejection = refused
        key, value = message.key(), message.value() or b""
        letter = DeadLetter(
            VERSION,
            rejection.kind,
            rejection.reason,
            message.topic() or "",
            self._partition,
            offset_of(message),
            message.timestamp()[1],
            len(value),
            key and key[:DEAD_LETTER_BYTES],
            value[:DEAD_LETTER_BYTES],
        )
        return msgspec.json.encode(letter)

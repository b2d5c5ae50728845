"""Brings a partition from its checkpoint to where its output topics say it was.

Each decision records the offsets it stood at. The job plays its input again in that order, with
the models and settings of the time, and sends only what the topics lack.
"""

import logging
from collections.abc import Iterator
from contextlib import closing

import msgspec
import numpy as np

from flows.engine.format_1_clock import Format1Clock
from flows.engine.inputs import score
from flows.errors import JobError
from flows.job.inflow import Inflow, Intake
from flows.job.processor import Processor
from flows.job.published import Numbered, Recorded, parsed
from flows.job.startup import Job
from flows.kafka.reader import skip_advice
from flows.kafka.writer import Messages, Output, Writer
from flows.state.position import Position
from learners.arrays import Ints

_WAIT_SECONDS = 0.1
_decode = msgspec.json.Decoder(Recorded).decode

log = logging.getLogger(__name__)


class Recovery:
    """One partition's replay from its checkpoint. `last` is its last outcome on the topic."""

    def __init__(
        self, job: Job, partition: int, processor: Processor, writer: Writer, last: Numbered | None
    ) -> None:
        self._job, self._partition = job, partition
        self._processor, self._decider = processor, processor.decider
        self._writer, self._last_outcome = writer, last
        self._outcomes_sent = last.sequence + 1 if last else 0
        self._format_1 = isinstance(self._decider.clock, Format1Clock)
        self._where = f"partition {partition} of {job.settings.topics.decisions}"
        self.foreign = self._repeats = 0
        """Messages of other writers, and second decisions by a copy of this state."""

    def run(self, start: Position) -> Position:
        job, end, count = self._job, self._writer.decisions_end, 0
        ends = job.input_ends(self._partition)
        readers = job.open_inputs(self._partition, start, ends)
        with closing(Inflow(self._decider.setup, *readers)) as inflow:
            for recorded in self._tail(start, end):
                self._decide_again(inflow, recorded)
                count += len(recorded)
            self._learn_trailing_labels(inflow)
            log.info("Partition %d: recovered %s decisions.", self._partition, f"{count:,}")
            if self.foreign or self._repeats:
                counts = f"{self._repeats:,}", f"{self.foreign:,}", self._where
                log.warning("Passed over %s repeats and %s others' messages in %s.", *counts)
            return inflow.position(start, end)

    def _tail(self, start: Position, end: int) -> Iterator[list[Recorded]]:
        """This state's first decision for each event."""
        job, undecided = self._job, start.events
        topic = job.settings.topics.decisions
        for batch in job.broker.read(topic, self._partition, start.decisions, end):
            own = []
            for decision in (parsed(message.value(), Recorded) for message in batch):
                if not decision or decision.versions.job != job.identity.job:
                    self.foreign += 1
                elif decision.offsets.event < undecided:
                    self._repeats += 1
                else:
                    own.append(decision)
                    undecided = decision.offsets.event + 1
            if (self.foreign or self._repeats) and not job.settings.job.take_over:
                raise JobError(
                    f"a copy of this job's state has decided events again in {self._where}, as a "
                    "paused job does that wakes after its replacement; stop every other copy, "
                    "then start this one with --take-over, which leaves the repeats where they are"
                    if self._repeats
                    else f"something else has written to {self._where}, such as another job; "
                    "stop it, then start this one with --take-over"
                )
            yield own

    def _decide_again(self, inflow: Inflow, recorded: list[Recorded]) -> None:
        decided = np.array([decision.offsets.event for decision in recorded])
        stood_at = np.array([decision.offsets.label for decision in recorded])
        done = 0
        while done < len(recorded):
            stuck = inflow.events.reader.at_end and inflow.labels.reader.at_end
            if intake := inflow.take_recorded(decided[done:], stood_at[done:], _WAIT_SECONDS):
                # The version that wrote format 1 refused more, such as a NaN among the features.
                played = self._play(intake, decided if self._format_1 else None)
                for again in map(_decode, played):
                    # The same labels are read, but a restart may have passed markers after them.
                    again.offsets.label = recorded[done].offsets.label
                    if again != recorded[done]:
                        same = (again.id, again.key) == (recorded[done].id, recorded[done].key)
                        raise self._diverged(recorded[done], input_gone=not same)
                    done += 1
            elif stuck or inflow.events.position > decided[done]:
                raise self._diverged(recorded[done], input_gone=True)

    def _learn_trailing_labels(self, inflow: Inflow) -> None:
        """Those after the last decision whose outcomes are out. Were an event to come before
        them now, it could change what becomes of them."""
        labels = inflow.labels
        while (missing := self._outcomes_sent - self._decider.outcomes) > 0:
            labels.refill(_WAIT_SECONDS)
            if intake := inflow.take(np.empty(0, np.int64), min(missing, len(labels))):
                self._play(intake)
            elif labels.reader.at_end:
                raise self._unaccounted()

    def _play(self, intake: Intake, only: Ints | None = None) -> list[bytes]:
        self._job.stop.exit_if_asked()
        known = max(0, self._outcomes_sent - self._decider.outcomes)
        output = self._processor.process(intake, score(self._decider.setup, intake.events), only)
        # Outcomes are held back by their number, which is safe only if they are the same ones.
        reached = 0 < known <= len(output.outcomes.values) and not self._job.settings.job.take_over
        if reached and parsed(output.outcomes.values[known - 1], Numbered) != self._last_outcome:
            raise self._unaccounted()
        outcomes = Messages(output.outcomes.keys[known:], output.outcomes.values[known:])
        self._writer.send(Output(Messages([], []), outcomes, output.dead_letters))
        self._writer.poll()
        if self._writer.congested:
            self._writer.flush()
        return output.decisions.values

    def _unaccounted(self) -> JobError:
        return JobError(
            f"partition {self._partition} of {self._job.settings.topics.outcomes} has "
            f"outcomes that the labels do not account for; {skip_advice(self._partition)}"
        )

    def _diverged(self, decision: Recorded, input_gone: bool) -> JobError:
        cause = (
            "this is a backup from before a change, or another version of boltzflow made it; start "
            "the latest state, or else"
        )
        if input_gone:
            cause = "the event or its labels are gone, as after an unclean leader election;"
        elif self._repeats:
            cause = "a copy of this job's state made it, after learning otherwise;"
        return JobError(
            f"the decision on event {decision.id:.100} in {self._where} cannot be made again: "
            f"{cause} {skip_advice(self._partition)}"
        )

"""Brings a partition from its checkpoint to where its output topics say it was.

Each decision records the offsets it stood at. The job plays its input again in that order, with
the models and settings of the time, and sends only what the topics lack.
"""

import logging
from collections.abc import Iterator
from contextlib import closing

import msgspec
import numpy as np

from flows.engine.inputs import score
from flows.errors import JobError
from flows.job.inflow import Inflow, Intake
from flows.job.processor import Processor
from flows.job.startup import Job
from flows.kafka.broker import Broker
from flows.kafka.reader import Reader
from flows.kafka.writer import Messages, Output, Writer
from flows.messages import Offsets, Versions
from flows.state.position import Position
from producers.kafka.settings import TopicSettings

_BATCH = 4096
_WAIT_SECONDS = 0.1

log = logging.getLogger(__name__)


class Recorded(msgspec.Struct, gc=False):
    """What must come out the same. Probabilities may differ in a last bit on another processor."""

    id: str
    action: str
    versions: Versions
    offsets: Offsets


class _Numbered(msgspec.Struct):
    job: str
    sequence: int


_decode = msgspec.json.Decoder(Recorded).decode


def recorded_by(job: str, message: bytes) -> Recorded | None:
    try:
        decision = _decode(message)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return decision if decision.versions.job == job else None


def gone_offset(broker: Broker, topics: TopicSettings, partition: int, at: Position) -> str | None:
    """Says which of these offsets its topic does not have, if any."""
    for role in ("events", "labels", "decisions"):
        topic, offset = getattr(topics, role), getattr(at, role)
        first, end = broker.extent(topic, partition)
        if not first <= offset <= end:
            cause = "retention has passed it" if offset < first else "the topic was made anew"
            return (
                f"the state stands at offset {offset:,} in partition {partition} of {topic}, "
                f"which has {first:,} to {end:,}: {cause}"
            )
    return None


def outcomes_sent(broker: Broker, topics: TopicSettings, job: str, partition: int) -> int:
    """How many of the partition's outcomes its topic has had; 0 if that cannot be told."""
    for message in broker.last_messages(topics.outcomes, partition, 1):
        try:
            last = msgspec.json.decode(message, type=_Numbered)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            break
        if last.job == job:
            return last.sequence + 1
    return 0


class Recovery:
    def __init__(
        self, job: Job, partition: int, processor: Processor, writer: Writer, sent: int
    ) -> None:
        """`sent` is from `outcomes_sent`."""
        self._job, self._partition = job, partition
        self._processor, self._decider = processor, processor.decider
        self._writer, self._outcomes_sent = writer, sent
        self._skip_advice = f"`boltzflow state skip --partition {partition}` gives up recovery"
        self._where = f"partition {partition} of {job.settings.topics.decisions}"

    def run(self, start: Position) -> Position:
        job, end, count = self._job, self._writer.decisions_end, 0
        ends = job.input_ends(self._partition)
        readers = job.open_inputs(self._partition, start, ends)
        with closing(Inflow(self._decider.setup, *readers)) as inflow:
            for recorded in self._tail(start.decisions, end):
                self._decide_again(inflow, recorded)
                count += len(recorded)
            self._learn_trailing_labels(inflow)
            log.info("Partition %d: recovered %s decisions.", self._partition, f"{count:,}")
            return Position(inflow.events.position, inflow.labels.position, end)

    def _tail(self, start: int, end: int) -> Iterator[list[Recorded]]:
        settings = self._job.settings
        reader = Reader(settings.kafka, settings.topics.decisions, self._partition, start, end)
        with closing(reader):
            while not reader.at_end:
                messages = reader.fetch(_BATCH, _WAIT_SECONDS)
                found = (
                    recorded_by(self._job.identity.job, one.value() or b"") for one in messages
                )
                own = [decision for decision in found if decision]
                if len(own) < len(messages) and not settings.job.take_over:
                    raise JobError(
                        f"something else has written to {self._where}, such as a second copy of "
                        "the job; stop it, then start this one with --take-over"
                    )
                yield own

    def _decide_again(self, inflow: Inflow, recorded: list[Recorded]) -> None:
        decided = np.array([decision.offsets.event for decision in recorded])
        stood_at = np.array([decision.offsets.label for decision in recorded])
        done = 0
        while done < len(recorded):
            stuck = inflow.events.reader.at_end and inflow.labels.reader.at_end
            if intake := inflow.take_recorded(decided[done:], stood_at[done:], _WAIT_SECONDS):
                for again in map(_decode, self._play(intake)):
                    if again != recorded[done]:
                        raise self._diverged(recorded[done])
                    done += 1
            elif stuck or inflow.events.position > decided[done]:
                raise self._diverged(recorded[done])

    def _learn_trailing_labels(self, inflow: Inflow) -> None:
        """Those after the last decision whose outcomes are out. Were an event to come before
        them now, it could change what becomes of them."""
        labels = inflow.labels
        while (missing := self._outcomes_sent - self._decider.outcomes) > 0:
            labels.refill(_WAIT_SECONDS)
            if intake := inflow.take(np.empty(0, np.int64), min(missing, len(labels))):
                self._play(intake)
            elif labels.reader.at_end:
                raise JobError(
                    f"partition {self._partition} of {self._job.settings.topics.outcomes} has "
                    f"outcomes that the labels do not account for; {self._skip_advice}"
                )

    def _play(self, intake: Intake) -> list[bytes]:
        self._job.stop.exit_if_asked()
        known = max(0, self._outcomes_sent - self._decider.outcomes)
        output = self._processor.process(intake, score(self._decider.setup, intake.events))
        outcomes = Messages(output.outcomes.keys[known:], output.outcomes.values[known:])
        self._writer.send(Output(Messages([], []), outcomes, output.dead_letters))
        self._writer.poll()
        if self._writer.congested:
            self._writer.flush()
        return output.decisions.values

    def _diverged(self, decision: Recorded) -> JobError:
        return JobError(
            f"the decision on event {decision.id:.100} in {self._where} cannot be made again from "
            "this state: it is a backup from before a change, or another version of boltzflow "
            f"crashed on it; start that version or a later backup, or else {self._skip_advice}"
        )

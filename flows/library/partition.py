"""One partition in memory, which `Engine` and the Bytewax operator both run."""

import logging
import time
from collections.abc import Callable, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from flows.codecs.codec import FILTERED, Decoded, Messages, Output
from flows.codecs.decoding import Rejection, classifiers_behind, names_scores
from flows.codecs.mapping.batches import Decode, decode_translated
from flows.codecs.mapping.translator import Translation
from flows.lineup.changes import swapped
from flows.lineup.local import LocalReviewer
from flows.lineup.resuming import start_warm
from flows.outside_room import with_outside_room
from flows.processor import MicroBatch, Processor
from flows.settings.setup import Setup, check_streaming, load_setup
from flows.settings.tree import Settings
from flows.state.checkpoint import Checkpoint, capture
from flows.state.identity import Identity
from flows.state.position import Position
from flows.state.warm import WarmStart, classifiers_in, is_shared, state_in
from learners.arrays import Ints
from learners.classifiers.scorer import Scorer
from learners.engine.engine import Engine
from learners.engine.inputs import Event, Events, Label, Labels, ScoredBatch, Timed
from learners.engine.scoring import score_row
from learners.engine.snapshot import EngineSnapshot
from learners.state.store import MemoryStore
from producers.messages.times import now

_REPORT_SECONDS = 1.0
_MEGABYTES_IN_MEMORY = 500

log = logging.getLogger(__name__)


def prepare(settings: Settings) -> tuple[Setup, WarmStart | None]:
    if (given := settings.retrain).enabled or given.keep_features:
        megabytes = given.max_megabytes or _MEGABYTES_IN_MEMORY
        settings = replace(settings, retrain=replace(given, max_megabytes=megabytes))
    check_streaming(setup := load_setup(settings))
    for warning in setup.warnings(settings.topics.partitions or 1):
        log.warning("%s", warning)
    if not settings.job.warm_start:
        return setup, None
    source = state_in(settings.job, settings.job.warm_start)
    setup = setup.keeping(is_shared(source))
    if setup.infers_classifiers:
        setup = setup.with_precomputed(classifiers_in(source))
    warm = start_warm(source, with_outside_room(setup))
    return warm.setup, warm


class LocalPartition:
    """The job's processor without Kafka: messages count as written when they are handed over."""

    def __init__(
        self,
        setup: Setup,
        identity: Identity,
        number: int = 0,
        saved: tuple[MemoryStore, Checkpoint] | None = None,
    ) -> None:
        self.identity, self.number = identity, number
        self.store, checkpoint = saved or (MemoryStore(), None)
        self._position = checkpoint.position if checkpoint else Position()
        self._next_report, self._released_at = 0.0, 0
        self._counts_scores = setup.infers_classifiers
        setup = setup.keeping(checkpoint.engine.sharing) if checkpoint else setup
        if checkpoint and self._counts_scores:
            setup = setup.with_precomputed(checkpoint.engine.policies[0].spec.models)
        elif checkpoint:
            setup = with_outside_room(setup, [checkpoint])
        self._open(setup, checkpoint.engine if checkpoint else None)

    @property
    def setup(self) -> Setup:
        return self.processor.setup

    def expect_scores(self, classifiers: int) -> None:
        """The first event that has scores settles how many events carry."""
        if classifiers and self.setup.infers_outside:
            self.processor.swap(self.setup.with_precomputed(classifiers))
        elif self._is_unsettled and classifiers != self.setup.problem.models:
            has_labels = self._position.labels > 0
            saved = self.processor.engine.snapshot() if has_labels else None
            self.store = self.store if has_labels else MemoryStore()
            self._open(self.setup.with_precomputed(classifiers), saved)

    def swap(self, scorer: Scorer, *, alone: bool = False) -> None:
        engine = self.processor.engine
        standings, policies = engine.policy.standings(), engine.policies.specs
        self.processor.swap(swapped(self.setup, scorer, standings, alone=alone, policies=policies))

    def read(self, decode: Callable[[], MicroBatch]) -> MicroBatch:
        """A batch. If models are retired or retrained before it, it is decoded for the new ones."""
        batch = decode()
        if not self.setup.needs_reviews:
            return batch
        times = batch.events.columns.times[batch.events.usable]
        if len(times) and (changed := self._reviewer.before_event(self.setup, int(times[0]))):
            self.processor.swap(changed)
            return decode()
        return batch

    def decode(
        self,
        events: Sequence[bytes],
        labels: Sequence[bytes],
        before: Ints,
        mapped_events: Sequence[Translation] = (),
        mapped_labels: Sequence[Translation] = (),
    ) -> MicroBatch:
        """By event, `before` counts the labels that precede it. Other people's messages come
        with their translations."""
        self._look_for_scores([one.message for one in mapped_events] or events)
        codec = self.processor.codec
        own = self._decoded("label", codec.decode_labels, labels, mapped_labels)
        if mapped_labels and self.setup.engine.matches_by_id and self.identity.partitions > 1:
            # Labels without keys come to all partitions, and one dead letter is enough.
            own.columns = own.columns._replace(broadcast=np.ones(len(labels), bool))
            for row, why in own.rejections.items() if self.number else ():
                own.rejections[row] = why._replace(kind=FILTERED)
        decoded = self._decoded("event", codec.decode_events, events, mapped_events)
        return MicroBatch(decoded, own, before, self._position.labels)

    def batch_of(self, columns: Events | Labels) -> MicroBatch:
        """Of events alone or of labels alone, which never were messages."""
        count = len(columns.ids)
        empty = self.decode([], [], np.empty(0, np.int64))
        events, labels, timestamps = empty.events, empty.labels, np.full(count, now())
        if isinstance(columns, Events):
            events = self._records("events", [b""] * count, columns._replace(timestamps=timestamps))
        else:
            labels = self._records("labels", [b""] * count, columns._replace(timestamps=timestamps))
        before = np.zeros(len(events.values), np.int64)
        return MicroBatch(events, labels, before, self._position.labels)

    def process(self, batch: MicroBatch, scored: ScoredBatch) -> Output:
        output = self.processor.process(batch, scored)
        self._reviewer.note_events(len(scored.events.ids))
        self._advance(len(batch.events.values), len(batch.labels.values))
        return output

    def decide(
        self, name: str, key: str, time: int | None, features: object
    ) -> tuple[bytes, Messages] | None:
        """The decision and any outcomes, without the detour through a message, if it can tell."""
        processor, at = self.processor, self._position
        setup = processor.setup
        if not (setup.needs_only_features and processor.has_short_path):
            return None
        if (row := processor.codec.decode_row(features)) is None:
            return None
        assert setup.scorers
        if not (scores := score_row(setup.scorers, setup.problem, row)):
            return None
        written = now()
        event = Event(name, key, written if time is None else time, written, setup.no_context)
        made = processor.process_event(event, scores, at.events, at.labels)
        self._reviewer.note_events(1)
        self._advance(1, 0)
        return made

    def learn(self, name: str, key: str, time: int | None, label: object) -> Messages | None:
        """Likewise, the outcomes of a label without a cost or a source."""
        processor, setup = self.processor, self.processor.setup
        value = setup.vocabulary.label_index(label) if type(label) in (str, int, bool) else None
        if value is None or not processor.has_short_path:
            return None
        written = now()
        one = Label(name, key, written if time is None else time, written, value, setup.no_source)
        outcomes = processor.process_label(one)
        self._advance(0, 1)
        return outcomes

    def checkpoint(self) -> Checkpoint:
        """Until the next batch, `store` holds it as its manifest, and all that it points to."""
        checkpoint, _ = capture(self.processor.engine, self.setup, self._position)
        self.store.commit(msgspec.json.encode(checkpoint))
        self.processor.engine.release(checkpoint.engine)
        return checkpoint

    def _advance(self, events: int, labels: int) -> None:
        engine = self.processor.engine
        self._position.events += events
        self._position.labels += labels
        if (end := engine.logs["records"].end) > self._released_at + self.store.slack:
            self._released_at = end
            engine.release_records()
        if (seconds := time.monotonic()) >= self._next_report:
            self._next_report = seconds + _REPORT_SECONDS
            self.processor.report_losses()

    @property
    def _is_unsettled(self) -> bool:
        return self._counts_scores and not self.processor.engine.keys

    def _open(self, setup: Setup, saved: EngineSnapshot | None) -> None:
        config = setup.engine.for_partition(self.number, self.identity.partitions)
        engine = Engine(config, self.store, self.identity.secrets, saved)
        self.processor = Processor(setup, engine, self.identity.job, self.number)
        self._reviewer = LocalReviewer(setup, [engine], waits=False)

    def _look_for_scores(self, events: Sequence[bytes]) -> None:
        if not events:
            return
        if self._is_unsettled or (self.setup.infers_outside and any(map(names_scores, events))):
            self.expect_scores(classifiers_behind(events, self.setup))

    def _decoded(
        self,
        noun: str,
        decode: Decode[Timed],
        values: Sequence[bytes],
        translations: Sequence[Translation],
    ) -> Decoded[Timed]:
        written = now()
        if translations:
            decoded = decode_translated(decode, noun, translations, lambda row: written)
        else:
            decoded = decode(values, lambda row: written)
        return self._records(f"{noun}s", values, *decoded)

    def _records(
        self,
        topic: str,
        values: Sequence[bytes],
        columns: Timed,
        rejections: dict[int, Rejection] | None = None,
    ) -> Decoded[Timed]:
        first = self._position.offsets[topic]
        offsets = np.arange(first, first + len(values))
        return Decoded(topic, offsets, values, lambda row: None, columns, rejections or {})

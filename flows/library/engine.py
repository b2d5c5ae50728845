"""`boltzflow.Engine`."""

import logging
import re
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn, Self, Unpack

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from flows.amounts import other_fields, refusals
from flows.backtest.batches import events_of, labels_of
from flows.backtest.setups import check_table
from flows.codecs.codec import Messages
from flows.library import saving
from flows.library.options import (
    IN_MEMORY,
    Config,
    Location,
    Options,
    as_input_errors,
    settings_from,
)
from flows.library.partition import LocalPartition, prepare
from flows.library.reasons import key_history
from flows.library.rows import by_name
from flows.library.tables import decision_table, outcome_table
from flows.lineup.export import export_examples
from flows.lineup.resuming import KeptModels, resumed
from flows.lineup.swapping import check_features
from flows.messages import Decision, Outcome
from flows.processor import MicroBatch
from flows.reasons import Explainer, Reasons
from flows.settings.loading import Tables
from flows.settings.models import load_with
from flows.settings.setup import DEFAULT_MAX_KEYS, Setup, wanted_features
from flows.settings.tree import Settings
from flows.state.identity import check_fit, new_identity
from learners.engine.scoring import NO_SCORE, are_numbers
from learners.errors import DamageError
from learners.features import FeatureSet
from producers.errors import InputError
from producers.messages.building import Features, Message, MessageBuilder, plain
from producers.messages.formats import DEFAULT_KEY
from producers.messages.times import Time, now
from producers.tables.chunks import EventChunk
from producers.tables.frames import frame_events, frame_labels
from producers.tables.reader import FRAME, FeatureSpec

log = logging.getLogger(__name__)

_ONE_EVENT, _NO_EVENT = np.zeros(1, np.int64), np.zeros(0, np.int64)
"""By event, the labels before it."""
_decision = msgspec.json.Decoder(Decision).decode
_outcome = msgspec.json.Decoder(Outcome).decode


class Engine:
    """Decides on events and learns from their labels, in this process and in memory.

    `models` is a folder of LightGBM, XGBoost or CatBoost models, or one file; without it, events
    carry their scores. `config` is a settings file, or a dict of its tables. `warm_start` is the
    folder of a backtest, a job or a saved engine, whose learners it starts from. `on_outcome` is
    called with every outcome, also with those that no call returns: of an assumed label, or of one
    that came before its event. What it raises is logged.

    Threads may share an engine. Bad input raises `InputError`, and changes nothing.
    """

    _explainer: Explainer | None = None
    _build: MessageBuilder

    def __init__(
        self,
        models: Location | None = None,
        *,
        config: Config = None,
        learner: str | None = None,
        shards: int | None = None,
        warm_start: Location | None = None,
        on_outcome: Callable[[Outcome], object] | None = None,
        **options: Unpack[Options],
    ) -> None:
        named = {"models": models, "learner": learner, "shards": shards, "warm_start": warm_start}
        with as_input_errors():
            setup, warm = prepare(settings_from(config, options, IN_MEMORY, **named))
            partition = LocalPartition(setup, new_identity(setup, {}, 1))
            if warm:
                warm.fill(partition.processor.engine, 0, 1)
                _check_shards(partition.processor.engine.keys.names, setup.settings.table.shards)
        self._start(partition, on_outcome)

    @classmethod
    def load(
        cls,
        path: Location,
        *,
        models: Location | None = None,
        config: Config = None,
        learner: str | None = None,
        on_outcome: Callable[[Outcome], object] | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """The engine that `save` wrote, with its models and settings unless you give others.

        Other models join as after a `swap`. Another learner starts afresh, as in a job.
        """
        with as_input_errors():
            try:
                state, store, checkpoint, saved = saving.load(Path(path))
            except DamageError as error:
                raise InputError(f"{error.finding}; load another copy") from None
            named = {"models": models, "learner": learner}
            kind = {"feedback": {"kind": saved["feedback"]["kind"]}}
            _drop_replaced(saved, settings_from(config, options, kind, **named))
            settings = settings_from(config, options, saved, **named, warm_start="")
            if settings.table.shards != (shards := saved["table"]["shards"]):
                raise InputError(f"{path} was saved with {shards} shard(s), which cannot change")
            setup, _ = prepare(settings)
            check_fit(identity := state.identity(), setup, Path(path))
            setup = resumed(setup, checkpoint, KeptModels.of(state))
            partition = LocalPartition(setup, identity, saved=(store, checkpoint))
        engine = cls.__new__(cls)
        engine._start(partition, on_outcome)
        return engine

    def decide(
        self,
        id: str | int,
        features: Features | None = None,
        *,
        scores: ArrayLike | None = None,
        key: str | int = DEFAULT_KEY,
        time: Time | None = None,
        context: str | int | None = None,
        baseline: str | int | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> Decision:
        """Choose an event's action, from its features, your own classifiers' scores, or both.

        Features are a dict or a frame's row, by name, or an array in the models' order. `time` is
        a `datetime`, ISO 8601 or epoch milliseconds, and defaults to the present. `baseline` is
        what your present system did. `fields` has the amounts for the costs that are no features.
        """
        setup = self._partition.setup
        row = by_name(features, setup.features, setup.problem.costs.fields)
        if scores is None and context is None and baseline is None and fields is None:
            identity = self._build.identity(id, key, time)
            with self._lock, as_input_errors():
                made = self._partition.decide(*identity, row)
            if made:
                self._announce(made[1])
                return _decision(made[0])
        event = self._build.event(id, row, scores, key, time, context, baseline, fields).value
        return self._process(lambda: self._partition.decode([event], [], _ONE_EVENT))[0][0]

    def learn(
        self,
        id: str | int,
        label: str | float,
        *,
        key: str | int = DEFAULT_KEY,
        time: Time | None = None,
        cost: float | None = None,
        source: str | None = None,
    ) -> Outcome | None:
        """Say what an event really was, or correct that. `time` is when it became known.

        `cost` is the real loss, and `source` says who gave the label, such as "chargeback".
        Returns None if the label is a repeat, outranked or too late, or must wait for its event.
        """
        if cost is None and source is None:
            identity = self._build.identity(id, key, time)
            with self._lock, as_input_errors():
                outcomes = self._partition.learn(*identity, plain(label))
            if outcomes:
                return _own_outcome(self._announce(outcomes))
        return self._feedback(self._build.label(id, label, key, time, cost, source))

    def retract(
        self,
        id: str | int,
        *,
        key: str | int = DEFAULT_KEY,
        time: Time | None = None,
        source: str | None = None,
    ) -> Outcome | None:
        """Withdraw an event's label."""
        return self._feedback(self._build.retraction(id, key, time, source))

    def cost(
        self, id: str | int, cost: float, *, key: str | int = DEFAULT_KEY, time: Time | None = None
    ) -> Outcome | None:
        """With bandit feedback, say what the action taken cost."""
        return self._feedback(self._build.cost(id, cost, key, time))

    def decide_many(self, frame: object) -> pa.Table:
        """Decide on each row of a pandas, Polars or Arrow table, in order.

        It needs a column `id`, and the features, `scores` or both; `key`, `time` and `baseline`
        are optional. A `label` is not read. Returns a row per event. If any row is bad, none is
        decided.
        """
        setup = self._partition.setup
        events, features = _read_frame(frame, setup)
        if events is None:
            return decision_table([])

        def batch() -> MicroBatch:
            width = 0 if events.scores is None else events.scores.shape[1]
            self._partition.expect_scores(setup.classifiers_of(width))
            check_table(current := self._partition.setup, FRAME, (), width)
            return self._partition.batch_of(events_of(current, events, features))

        return decision_table(self._process(batch)[0])

    def learn_many(self, frame: object) -> pa.Table:
        """Learn from each row that has a label, in order. Returns a row per outcome.

        It needs the columns `id` and `label`; `key` and `label_time`, or else `time`, are optional.
        """
        setup = self._partition.setup
        needed, classes = _columns_needed(setup), setup.vocabulary.labels
        labels = frame_labels(frame, setup.settings.table, now(), *needed, classes=classes)
        if labels is None:
            return outcome_table([])

        def batch() -> MicroBatch:
            check_table(setup, FRAME, sorted(set(labels.values)), 0)
            return self._partition.batch_of(labels_of(setup, labels))

        return outcome_table(self._process(batch)[1])

    def explain(
        self,
        features: Features,
        *,
        key: str | int = DEFAULT_KEY,
        context: str | int | None = None,
        id: str | int = "to explain",
        scores: ArrayLike | None = None,
    ) -> Reasons:
        """What drives the models' score for these features, and what the key's learner now adds.

        It returns plain data, which prints as text, and changes nothing. It can take seconds, but
        other threads wait only while the labels are read. `id` only chooses the key's shard.
        `scores` are the event's outside scores.
        """
        setup = self._partition.setup
        if not setup.scorer:
            raise InputError("reasons in features need the models: make the Engine with them")
        event = self._build.event(
            id, by_name(features, setup.features, ()), scores, key, None, context
        )
        with self._lock, as_input_errors():
            batch = self._partition.decode([event.value], [], _ONE_EVENT)
            for rejection in batch.events.rejections.values():
                raise InputError(rejection.reason)
            scored = self._partition.processor.score(batch)
            if not are_numbers(scored.scores).all():
                raise InputError(f"event {event.id:.100}: {NO_SCORE}")
            setup = self._partition.setup
            history = key_history(setup, self._partition.processor.engine, event.key)
            if not (explainer := self._explainer) or explainer.setup is not setup:
                explainer = self._explainer = Explainer(setup)
        with as_input_errors():
            return explainer.reasons(scored, history)

    def swap(self, models: Location, *, alone: bool = False) -> None:
        """Deploy other models, or go back to earlier ones. Other threads decide while they load.

        The earlier ones go on deciding until these have done better, unless they are to be `alone`.
        """
        given = self._partition.setup.settings.models
        with as_input_errors():
            if not (old := self._partition.setup.scorer):
                raise InputError("a swap needs an Engine that was made with models")
            new = load_with(given, Path(models))
            if not alone:
                check_features(new, old, Path(models))
            with self._lock:
                self._partition.swap(new, alone=alone)

    def export(self, path: Location, *, immature: bool = False) -> int:
        """Write the kept events with their final labels as Parquet, and return how many.

        It needs `retrain` or `keep_features`. The newest are left out unless `immature` is set.
        """
        with self._lock, as_input_errors():
            engine, labels = self._partition.processor.engine, self._partition.identity.labels
            readers = [engine.examples()] if engine.features else []
            return export_examples(readers, labels, Path(path), immature=immature).events

    def counts(self) -> dict[str, int]:
        """What became of the events and labels so far, and how many decisions are `waiting`."""
        with self._lock:
            processor = self._partition.processor
            return processor.counts() | {"waiting": processor.engine.ledger.waiting}

    def save(self, path: Location) -> None:
        """Write a folder for `load`, or for a job's `--warm-start`. It replaces an earlier save."""
        with self._lock, as_input_errors():
            saving.save(self._partition, Path(path))

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Engine cannot be pickled or copied: use save and Engine.load")

    def _start(
        self, partition: LocalPartition, on_outcome: Callable[[Outcome], object] | None
    ) -> None:
        if on_outcome is not None and not callable(on_outcome):
            raise TypeError(f"on_outcome must be a function, not {on_outcome!r:.60}")
        self._partition, self._lock = partition, threading.Lock()
        self._on_outcome = on_outcome or (lambda outcome: None)
        self._build = MessageBuilder(partition.setup.settings.table.shards)

    def _feedback(self, label: Message) -> Outcome | None:
        _, outcomes = self._process(lambda: self._partition.decode([], [label.value], _NO_EVENT))
        return _own_outcome(outcomes)

    def _process(self, read: Callable[[], MicroBatch]) -> tuple[list[Decision], list[Outcome]]:
        """What would be a dead letter in the job is raised, before any state changes."""
        with self._lock, as_input_errors():
            batch = self._partition.read(read)
            for rejection in (batch.events.rejections | batch.labels.rejections).values():
                raise InputError(rejection.reason)
            scored = self._partition.processor.score(batch)
            for row, (_, cause) in sorted(
                refusals(self._partition.setup, scored.events, scored.scores).items()
            ):
                raise InputError(f"event {scored.events.ids[row]:.100}: {cause}")
            output = self._partition.process(batch, scored)
        return list(map(_decision, output.decisions.values)), self._announce(output.outcomes)

    def _announce(self, messages: Messages) -> list[Outcome]:
        """Outside the lock, so that `on_outcome` may call the engine."""
        outcomes = list(map(_outcome, messages.values))
        for outcome in outcomes:
            try:
                self._on_outcome(outcome)
            except Exception:
                # The batch has counted, so its other outcomes and its decisions must still arrive.
                log.exception("on_outcome failed for event %.100r.", outcome.id)
        return outcomes


def _own_outcome(outcomes: list[Outcome]) -> Outcome | None:
    """Assumed labels that fell due come before that of the message."""
    return outcomes[-1] if outcomes and outcomes[-1].status != "assumed" else None


def _read_frame(frame: object, setup: Setup) -> tuple[EventChunk | None, FeatureSet | None]:
    """With all the features of the lineup, or else those of any of the user's models."""
    settings, scorers, failures = setup.settings, setup.scorers, []
    own = scorers.forms if scorers else []
    for features in [setup.features, *(one for one in own if one != setup.features)]:
        wanted, fields = wanted_features(features), other_fields(setup.problem.costs, features)
        try:
            arguments = wanted, now(), fields, settings.models.score_range
            return frame_events(frame, settings.table, *arguments), features
        except InputError as error:
            failures.append(error)
    raise failures[0]


def _columns_needed(setup: Setup) -> tuple[FeatureSpec | None, list[str]]:
    """By the models, and by the costs."""
    return wanted_features(setup.features), other_fields(setup.problem.costs, setup.features)


def _drop_replaced(saved: Tables, given: Settings) -> None:
    """Saved settings that belong to what the caller replaces must not outlive it."""
    if str(given.learner.get("name", saved["learner"]["name"])).lower() != saved["learner"]["name"]:
        del saved["learner"]
    if saved["ledger"]["max_keys"] in DEFAULT_MAX_KEYS.values() and given.decisions.sharing not in (
        None,
        saved["decisions"]["sharing"],
    ):
        del saved["ledger"]["max_keys"]
    if given.costs.matrix:
        saved["costs"] = {
            name: saved["costs"][name] for name in saved["costs"].keys() & {"max_amount"}
        }
    kinds = {given.feedback.kind, saved["feedback"]["kind"]}
    if len(kinds) > 1 and "chargeback" in kinds:
        saved["feedback"] = {
            name: saved["feedback"][name] for name in saved["feedback"].keys() & {"precedence"}
        }
    if given.feedback.kind == "chargeback":
        saved["ledger"] |= {"assume_label": None, "assume_after": None}


def _check_shards(keys: list[str], shards: int) -> None:
    """A warm start does not record its shards, but its keys show them."""
    found = [int(end[1]) + 1 for key in keys if (end := re.search(r"#(\d{1,4})\Z", key))]
    learned = max(found) if found and len(found) == sum(map(bool, keys)) else 1
    if keys and learned != shards:
        log.warning(
            "The warm start seems to have %d shard(s) for each key, not %d. Give the same number "
            "as shards, or keys will start cold or get other events.",
            *(learned, shards),
        )

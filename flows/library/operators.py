"""`boltzflow.operators.decide`: the engine as a step of a user's own Bytewax dataflow."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import msgspec
import numpy as np
from bytewax import operators as op
from bytewax.dataflow import Stream, operator
from bytewax.operators import StatefulBatchLogic

from flows.codecs.decoding import identity_of, is_label
from flows.errors import JobError
from flows.library.options import (
    IN_MEMORY,
    Config,
    Location,
    Options,
    as_input_errors,
    settings_from,
)
from flows.library.partition import LocalPartition, prepare
from flows.lineup.resuming import KeptModels, resumed
from flows.messages import DeadLetter, Decision, Outcome
from flows.settings.setup import Setup
from flows.state.checkpoint import Checkpoint
from flows.state.files import FORMAT
from flows.state.folder import Identity, check_fit, new_identity
from flows.state.warm import WarmStart
from learners.classifiers.folder import models_version, read_folder
from learners.classifiers.scorers import Scorers
from learners.state.store import MANIFEST, MemoryStore
from producers.errors import InputError
from producers.kafka.topics import partition_of
from producers.messages.building import plain

Item = Mapping[str, Any] | bytes | str
"""An event or a label: its message, or the fields of its JSON."""
Snapshot = dict[str, Any]
"""Built-in values only, so that Bytewax's pickle of it opens in any later version."""

_PARTITIONS = 8
_BATCH = 4096
_DECODERS = [msgspec.json.Decoder(kind).decode for kind in (Decision, Outcome, DeadLetter)]


@dataclass(frozen=True)
class DecideOut:
    """The streams that `decide` returns. Each keeps the order of a key's messages."""

    decisions: Stream[Decision]
    outcomes: Stream[Outcome]
    dead_letters: Stream[DeadLetter]
    """The items that could not be used, each with the reason."""


def decide(
    step_id: str,
    events: Stream[Any],
    labels: Stream[Any] | None = None,
    models: Location | None = None,
    *,
    config: Config = None,
    learner: str | None = None,
    partitions: int | None = None,
    warm_start: Location | None = None,
    **options: Unpack[Options],
) -> DecideOut:
    """Decide on a stream of events, and learn from a stream of labels.

    An item is a message as bytes or text, or a dict of its fields. Without `labels`, `events`
    carries both kinds, in the order in which they are to count. Keys are spread over `partitions`
    engines (8), which are Bytewax's keyed state; the number cannot change once there is a snapshot.
    The other arguments are those of `Engine`. As in the job, it is the sender who shards a key.
    """
    named = {"models": models, "learner": learner, "warm_start": warm_start}
    with as_input_errors():
        settings = settings_from(config, options, IN_MEMORY, partitions=partitions, **named)
        setup, warm = prepare(settings)
    count = settings.topics.partitions or _PARTITIONS
    logic = partial(_DecideLogic, setup, warm, count, _SnapshotModels())
    return _decide(step_id, events, labels, count, logic)


class _SnapshotModels(KeptModels):
    """A snapshot holds its challenger, and of the user's far larger models only their folders."""

    def __init__(self) -> None:
        super().__init__(self._find)
        self.places: dict[str, str | dict[str, bytes]] = {}

    def _find(self, version: str) -> tuple[Path, dict[str, bytes]]:
        if isinstance(place := self.places.get(version), dict):
            return Path(), place
        if place is None or models_version(files := read_folder(Path(place))) != version:
            raise JobError(f"the models {version} are no longer in {place or 'a known folder'}")
        return Path(place), files


def _places(scorers: Scorers | None) -> dict[str, str | dict[str, bytes]]:
    if not scorers:
        return {}
    return {
        one.version: one.files if one is scorers.challenger else str(one.folder.resolve())
        for one in scorers.all
    }


class _Routed(NamedTuple):
    partition: int
    is_event: bool
    message: bytes


@operator
def _decide(
    step_id: str,
    events: Stream[Any],
    labels: Stream[Any] | None,
    partitions: int,
    build: Callable[[Snapshot | None], Any],
) -> DecideOut:
    route = partial(_route, partitions)
    keyed = op.map("route_events", events, partial(route, None if labels is None else True))
    if labels is not None:
        keyed = op.merge("merge", keyed, op.map("route_labels", labels, partial(route, False)))
    results = op.stateful_batch("engine", keyed, build)
    streams: list[Any] = [
        op.flat_map(name, results, partial(_decoded, place))
        for place, name in enumerate(("decisions", "outcomes", "dead_letters"))
    ]
    return DecideOut(*streams)


def _route(partitions: int, is_event: bool | None, item: Item) -> tuple[str, _Routed]:
    message = _as_message(item)
    partition = partition_of(identity_of(message)[1], partitions)
    is_event = not is_label(message) if is_event is None else is_event
    return str(partition), _Routed(partition, is_event, message)


def _as_message(item: object) -> bytes:
    """What is no message goes on to its dead letter. Python's encoder keeps NaN and infinity."""
    if isinstance(item, bytes):
        return item
    try:
        text = item if isinstance(item, str) else json.dumps(item, default=_jsonable)
    except (TypeError, ValueError, RecursionError):
        text = f"{item!a:.1000}"
    return text.encode(errors="surrogatepass")


def _jsonable(value: Any) -> Any:
    if (simple := plain(value)) is not value:
        return simple
    # The text of a date is ISO 8601, and that of a decimal is a number.
    return dict(value) if isinstance(value, Mapping) else str(value)


def _decoded(place: int, keyed: tuple[str, list[list[bytes]]]) -> Iterable[Any]:
    return map(_DECODERS[place], keyed[1][place])


class _DecideLogic(StatefulBatchLogic[_Routed, list[list[bytes]], Snapshot]):
    """One partition. Its output is a batch's messages, by stream."""

    def __init__(
        self,
        setup: Setup,
        warm: WarmStart | None,
        partitions: int,
        models: _SnapshotModels,
        saved: Snapshot | None,
    ) -> None:
        self._models = models
        self._setup, self._warm, self._partitions = setup, warm, partitions
        # A new one learns its number from its first batch.
        self._partition = self._resumed(saved) if saved else None

    def on_batch(self, values: list[_Routed]) -> tuple[Iterable[list[list[bytes]]], bool]:
        partition = self._partition = self._partition or self._begun(values[0].partition)
        outputs = []
        for start in range(0, len(values), _BATCH):
            part = values[start : start + _BATCH]
            is_event = np.array([one.is_event for one in part])
            events = [one.message for one in part if one.is_event]
            labels = [one.message for one in part if not one.is_event]
            before = (~is_event).cumsum()[is_event]
            batch = partition.read(partial(partition.decode, events, labels, before))
            output = partition.process(batch, partition.processor.score(batch))
            outputs.append([messages.values for messages in output])
        return outputs, self.RETAIN

    def on_eof(self) -> tuple[Iterable[list[list[bytes]]], bool]:
        if self._partition:
            self._partition.processor.report_losses(final=True)
        return [], self.RETAIN

    def snapshot(self) -> Snapshot:
        assert self._partition
        partition = self._partition
        partition.checkpoint()
        return {
            "format": FORMAT,
            "partition": partition.number,
            "identity": msgspec.json.encode(partition.identity),
            "models": _places(partition.setup.scorers),
            "files": [
                (name, at, bytes(data)) for name, (at, data) in partition.store.files.items()
            ],
        }

    def _begun(self, number: int) -> LocalPartition:
        identity = new_identity(self._setup, {}, self._partitions)
        partition = LocalPartition(self._setup, identity, number)
        if self._warm:
            self._warm.fill(partition.processor.engine, number, self._partitions)
        return partition

    def _resumed(self, saved: Snapshot) -> LocalPartition:
        if saved["format"] > FORMAT:
            raise InputError("the snapshot is from a later boltzflow; upgrade this one")
        identity = msgspec.json.decode(saved["identity"], type=Identity)
        if identity.partitions != self._partitions:
            raise InputError(
                f"the snapshot is for {identity.partitions} partitions, not {self._partitions}, "
                "and keys would move; go back to that number, or use a new step_id"
            )
        store = MemoryStore(saved["files"])
        manifest = store.read(MANIFEST, 0, store.size(MANIFEST))
        with as_input_errors():
            check_fit(identity, self._setup, "the snapshot")
            state = store, msgspec.json.decode(manifest, type=Checkpoint)
            self._models.places |= saved.get("models", {})
            setup = resumed(self._setup, state[1], self._models)
            return LocalPartition(setup, identity, saved["partition"], state)

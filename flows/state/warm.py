"""A warm start: a new job takes over what a backtest, the library or another job has learned."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from flows.errors import JobError
from flows.settings.setup import Setup
from flows.state.checkpoint import Checkpoint
from flows.state.folder import StateFolder, check_fit
from flows.state.store import FolderStore
from learners.engine.clock import NOW
from learners.engine.engine import Engine
from learners.engine.keys import OVERFLOW
from learners.engine.policy import SavedPolicy
from learners.errors import DamageError
from learners.state.log import Log
from producers.kafka.topics import partition_of
from producers.messages.formats import DEFAULT_KEY

BACKTEST_STATE = "state"
"""The state's name inside a backtest's output folder."""

_KEYS_AT_A_TIME = 64

_log = logging.getLogger(__name__)


class WarmStart:
    """The learners of another state, checked at once so that a refusal changes nothing."""

    def __init__(self, source: Path, setup: Setup) -> None:
        self._state = _state_in(source)
        with _as_refusal():
            identity = self._state.identity()
            check_fit(identity, setup, self._state.path)
            self._sources = {
                number: (checkpoint, _fitting_policy(checkpoint, setup, source))
                for number, checkpoint in self._state.checkpoints().items()
            }
            for number in self._sources:
                with self._learners(number) as log:
                    deque(log.chunks(), 0)
        self._partitions = identity.partitions

    def fill(self, engine: Engine, partition: int, partitions: int) -> None:
        """Each key goes where its messages will. Messages with no key can land anywhere."""
        chosen: dict[str, tuple[int, int]] = {}
        for number, (checkpoint, _) in self._sources.items():
            engine.clock.set_forward(checkpoint.engine.clock[NOW])
            for slot, key in enumerate(checkpoint.engine.keys):
                wanted = (
                    key in (DEFAULT_KEY, OVERFLOW) or partition_of(key, partitions) == partition
                )
                if wanted and (key not in chosen or partition_of(key, self._partitions) == number):
                    chosen[key] = number, slot
        for number, (_, policy) in self._sources.items():
            keys = [key for key, (source, _) in chosen.items() if source == number]
            with _as_refusal(), self._learners(number) as log:
                for start in range(0, len(keys), _KEYS_AT_A_TIME):
                    block = keys[start : start + _KEYS_AT_A_TIME]
                    _adopt(engine, log, policy, {key: chosen[key][1] for key in block})
        sources = (self._sources[number][1] for number in {number for number, _ in chosen.values()})
        if changes := {one for saved in sources for one in engine.policy.changes_from(saved)}:
            _log.warning("Partition %d starts warm, but %s.", partition, "; ".join(sorted(changes)))

    @contextmanager
    def _learners(self, number: int) -> Iterator[Log]:
        with closing(FolderStore(self._state.partition(number))) as store:
            yield self._sources[number][0].engine.open_log(store, "learners")


def classifiers_in(source: Path) -> int:
    """How many classifiers' scores the learners of a warm start have seen."""
    with _as_refusal():
        checkpoints = _state_in(source).checkpoints().values()
    return next((one.engine.policies[0].spec.models for one in checkpoints), 1)


def _state_in(source: Path) -> StateFolder:
    inner = StateFolder(source / BACKTEST_STATE)
    return inner if inner.identity_file.exists() else StateFolder(source)


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except DamageError as error:
        raise JobError(
            f"cannot start warm: {error.finding}; give --warm-start a backup or a backtest, "
            "or leave it out"
        ) from None


def _adopt(engine: Engine, log: Log, policy: SavedPolicy, slots: dict[str, int]) -> None:
    for stored, saved in zip(engine.policy.stored, (policy.learner, policy.guards), strict=True):
        # A policy version has no state yet for the keys that came while it was parked.
        known = {key: slot for key, slot in slots.items() if slot < len(saved.positions)}
        if known:
            places, _ = engine.keys.slots(list(known))
            engine.policy.touch(set(places.tolist()))
            stored.adopt(places, log, saved, np.array([*known.values()]))


def _fitting_policy(checkpoint: Checkpoint, setup: Setup, source: Path) -> SavedPolicy:
    wanted, policies = setup.engine.policy, checkpoint.engine.policies
    for policy in policies:
        if policy.spec.id == wanted.id:
            return policy
    found = policies[0].spec
    cause = "other learner options, contexts or leaf model"
    if found.models_version != wanted.models_version:
        cause = f"other models ({found.models_version}, not {wanted.models_version})"
    elif found.learner != wanted.learner:
        cause = f"the learner {found.learner}, not {wanted.learner}"
    raise JobError(f"cannot start warm from {source}: it was learned with {cause}")

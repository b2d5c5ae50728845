"""The policy version in force, and the earlier ones that are parked.

A version that keeps some of the models of the one before takes over what that has learned. Any
other starts afresh. The previous one is then parked, and goes on learning from its own decisions.
"""

import logging

from learners.arrays import Ints
from learners.engine.config import EngineConfig, PolicySpec
from learners.engine.decision_log import DecisionLog
from learners.engine.policy import PolicyVersion, SavedPolicy
from learners.engine.succession import can_succeed, renaming
from learners.errors import DamageError, LearnerError
from learners.keyed_state import KeyedState
from learners.state.keyed import StoredState
from learners.state.log import Log

PARKED_POLICIES = 2
"""How many fresh starts can be rolled back with what was learned."""

_log = logging.getLogger(__name__)


class Policies:
    """Their state shares one log. They keep the decision log in step with the one in force."""

    def __init__(
        self,
        config: EngineConfig,
        log: Log,
        saved: list[SavedPolicy],
        shared: KeyedState,
        decisions: DecisionLog,
    ) -> None:
        """`shared` is the guards' state that belongs to no key and no version."""
        self._log, self._shared, self._decisions = log, shared, decisions
        self._changes: list[str] = []
        self.by_id: dict[str, PolicyVersion] = {}
        """The one in force comes first."""
        for one in saved:
            try:
                policy = PolicyVersion(config, log, one.spec, one, shared)
            except LearnerError as error:
                if isinstance(error, DamageError) or one.spec.id == config.policy.id:
                    raise
                self._changes.append(f"drops {one.spec}, which does not fit these settings")
                continue
            self.by_id[policy.id] = policy
            self._changes += policy.changes_from(one)
        self.change(config, saved[0].spec.id if saved else None)

    def change(self, config: EngineConfig, in_force: str | None) -> None:
        """From the version with this id to that of `config`."""
        spec, before = config.policy, self.by_id.get(in_force or "")
        goes_on = before and (before.id == spec.id or can_succeed(spec, before.spec))
        source = self.by_id.pop(in_force if goes_on and in_force else spec.id, None)
        if source and source.spec == spec:
            self.current = source
        else:
            self.current = PolicyVersion(config, self._log, spec, None, self._shared)
            if source:
                self.current.succeed(source, rename := renaming(source.spec, spec))
                self._decisions.hand_over(source.id, spec.id, rename)
        if in_force and not goes_on:
            self._changes.append(
                f"resumes the parked {spec}" if source else f"starts {spec} afresh"
            )
        if before and not goes_on:
            self._changes.append(f"parks {before.spec}")
            self.current.touch(set(range(before.guards.state.slots)))
            self.current.guards.take_over(before.guards)
        parked = [one for one in self.by_id.values() if one.id != spec.id][:PARKED_POLICIES]
        dropped = (one for one in self.by_id.values() if one not in parked)
        self._changes += [f"drops the parked {one.spec}" for one in dropped]
        self.by_id = {one.id: one for one in (self.current, *parked)}
        resumed = self.by_id.keys() - ({spec.id} if source is None else set())
        self._decisions.continue_with(spec.id, self.current.fields, resumed)

    def log_changes(self, owner: str) -> None:
        """Say what is not as it was."""
        if self._changes:
            _log.warning("%s %s.", owner, "; ".join(dict.fromkeys(self._changes)))
        self._changes = []

    def reset(self, slots: Ints) -> None:
        for policy in self.by_id.values():
            policy.reset(slots)

    @property
    def specs(self) -> list[PolicySpec]:
        return [policy.spec for policy in self.by_id.values()]

    @property
    def stored(self) -> list[StoredState]:
        """All that they keep in the log."""
        return [part for policy in self.by_id.values() for part in policy.all_stored]

    def save(self, live_bytes: int) -> list[SavedPolicy]:
        """`live_bytes` is what all that shares the log needs."""
        return [policy.save(live_bytes) for policy in self.by_id.values()]

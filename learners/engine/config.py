"""All that fixes an engine's decisions, apart from its input and its secrets."""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from learners.arrays import Bools
from learners.guards.stack import GuardOptions
from learners.problem import LeafLayout, Problem


class PolicySpec(msgspec.Struct, omit_defaults=True):
    """All that is needed to build a policy version again without its models.

    Its id is stored, so a field that is added needs a default. The options are those that were
    given, so a learner can gain one.
    """

    models_version: str
    models: int
    leaves: LeafLayout | None
    contexts: list[str]
    learner: str
    options: dict[str, Any]

    @property
    def id(self) -> str:
        leaves = self.leaves and {"model": self.leaves.model, "counts": self.leaves.counts}
        return digest(msgspec.to_builtins(self) | {"leaves": leaves})

    def __str__(self) -> str:
        options = "".join(f", {name}={value}" for name, value in self.options.items())
        return f"{self.learner} (models {self.models_version}{options})"


class LedgerLimits(NamedTuple):
    """How long decisions and early labels wait, in milliseconds, and how many can."""

    label_window: int
    early_window: int
    assume_after: int
    assumed_label: int
    """NO_LABEL, unless silence is to mean a label."""
    max_entries: int
    max_early_labels: int


@dataclass(frozen=True)
class EngineConfig:
    """The settings as an engine takes them: labels and actions by index, times in milliseconds."""

    problem: Problem
    policy: PolicySpec
    guards: GuardOptions
    freeze: bool
    audit: float
    labelled_actions: Bools
    """By action: whether it gets a label without an audit."""
    ledger: LedgerLimits
    max_keys: int
    max_clock_jump: int
    seed: int | str | None
    """Behind the draws, in place of the secret one."""


class Secrets(NamedTuple):
    """What keeps senders from predicting an engine."""

    seed: str
    """Behind the draws."""
    salt: str
    """Behind the ledger's fingerprints, so it must not change while there is a ledger."""


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]

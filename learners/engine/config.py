"""All that fixes an engine's decisions, apart from its input and its secrets."""

import hashlib
import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec

from learners.arrays import Bools
from learners.guards.stack import GuardOptions
from learners.problem import LeafLayout, Lineup, Problem
from learners.retraining.store import Retention

RULES = 3
"""Rises when the same settings and input give other decisions. Recovery goes by the checkpoint's.

Under 0, events' baselines and labels' losses and sources are not read, a cost in quotes is refused,
a capacity's places go to the earliest events, and no guard applies to the baseline.
Under 0 and 1, no key is dropped.
Under 0 to 2, features are rounded to float32.
"""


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
    lineup: Lineup = Lineup()
    """It is no part of the id, so that a version goes on when its other models change."""
    outside: int = 0
    """`Problem.outside`. Nor is this, so that adding outside scores forgets nothing."""

    @property
    def id(self) -> str:
        leaves = self.leaves and {"model": self.leaves.model, "counts": self.leaves.counts}
        fields = msgspec.to_builtins(self) | {"leaves": leaves}
        fields.pop("lineup", None)
        fields.pop("outside", None)
        return digest(fields)

    @property
    def versions(self) -> list[str]:
        return self.lineup.versions(self.models_version)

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
    assumes_only_allowed: bool = False
    """Silence says nothing of an event that was not let through."""


class Sampling(NamedTuple):
    """Which decisions can get a label."""

    labelled_actions: Bools
    """By action: whether it always can."""
    share: float
    """Of the other decisions, this share is audited or, with chargebacks, allowed after all."""
    cap: tuple[int, float] | None = None
    """A field's place among the amounts, and the amount above which no event is drawn."""


@dataclass(frozen=True)
class EngineConfig:
    """The settings as an engine takes them: labels and actions by index, times in milliseconds."""

    problem: Problem
    policy: PolicySpec
    guards: GuardOptions
    freeze: bool
    sampling: Sampling
    ledger: LedgerLimits
    max_keys: int
    min_key_idle: int
    """At `max_keys`, a key that has had no event for this long makes way for a new one."""
    max_clock_jump: int
    seed: int | str | None
    """Behind the draws, in place of the secret one."""
    baseline_threshold: float | None = None
    """The user's cut on the risk. Without one, the baseline takes the cheapest action."""
    max_amount: float = math.inf
    rules: int = RULES
    retention: Retention = field(default_factory=Retention)
    matches_by_id: bool = False
    """Labels do not know their events' keys, so an id alone names an event."""

    def for_partition(self, number: int, partitions: int) -> "EngineConfig":
        """As one of these, with its share of the capacity and the disk that all have together."""
        shares = {
            action: total // partitions + (number < total % partitions)
            for action, total in self.guards.shared_capacity_per_hour.items()
        }
        guards = replace(self.guards, shared_capacity_per_hour=shares)
        retention = self.retention._replace(max_bytes=self.retention.max_bytes // partitions)
        problem = replace(self.problem, partitions=partitions)
        return replace(self, guards=guards, problem=problem, retention=retention)

    def under_rules(self, rules: int) -> "EngineConfig":
        guards = replace(self.guards, first_come=rules < 1, bare_baseline=rules < 1)
        return replace(self, rules=rules, guards=guards)


class Secrets(NamedTuple):
    """What keeps senders from predicting an engine."""

    seed: str
    """Behind the draws."""
    salt: str
    """Behind the ledger's fingerprints, so it must not change while there is a ledger."""


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]

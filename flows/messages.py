"""The messages that the job writes. Their formats are kept forever; fields may be added."""

from typing import Any, Literal

import msgspec

VERSION = 1
CERTAIN = 1.0
"""A field is left out only if it holds its default's very object."""
DEAD_LETTER_BYTES = 64 * 1024
"""How much of a message its dead letter keeps, so that the letter always fits."""
PROGRESS_BYTES = 4096
"""Kafka's default for `offset.metadata.max.bytes`."""
NOTABLE_LAG = 100
"""With no more unread events than this, a partition is never behind."""


class Versions(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The models, settings and job that made a decision."""

    models: str
    settings: str
    job: str
    """Names the state folder that made the decision."""
    challenger: str | None = None
    """The retrained model that took part."""


class Offsets(msgspec.Struct, omit_defaults=True, gc=False):
    """How far the job had read its input at a decision."""

    partition: int
    event: int
    label: int
    """Exactly the labels below this offset had been read."""
    control: int | None = None
    """Where partitions share: the control records below this offset had been learned."""


class Decision(msgspec.Struct, omit_defaults=True, gc=False):
    """The action for one event, and how it was chosen."""

    version: int
    id: str
    key: str
    time: int
    action: str
    probabilities: Any
    """An object with the probability of each action, after any guard."""
    scores: list[float]
    baseline: str
    """What the baseline does, within the same guards as `action`."""
    decided_by: str
    """The learner's leading expert, or a guard."""
    versions: Versions
    offsets: Offsets
    risk: float | None = None
    """The learner's chance that the event is not negative. A fallback has none."""
    proposed: str | None = None
    """In shadow mode, what would have been done."""
    audit: bool = False
    label_chance: float = CERTAIN
    holdout: bool = False
    """It would have been blocked, and is allowed so that its label can come."""
    proposed_baseline: str | None = None
    """In shadow mode, where it differs: the baseline within the same guards as `proposed`."""
    amounts: dict[str, float] | None = None
    """Those that the costs depend on."""
    model_weights: dict[str, float] | None = None
    """Where several versions of models decide together: each one's share."""
    pass_through: dict[str, Any] | None = None
    """By their paths, the event's fields that `events.pass_through` names."""


class Superseded(msgspec.Struct, omit_defaults=True, gc=False):
    """An outcome's previous revision, so that a stateless reader can subtract it."""

    label: str | None
    cost: float | None
    baseline_cost: float | None
    proposed_cost: float | None
    proposed_baseline_cost: float | None = None
    expected_cost: float | None = None
    challenger_saving: float | None = None


class Outcome(msgspec.Struct, omit_defaults=True, gc=False):
    """A decision joined with its label, and what it cost."""

    version: int
    id: str
    key: str
    time: int
    label_time: int
    revision: int
    """0 at first, and one more with each correction."""
    job: str
    sequence: int
    """Counts the partition's outcomes. It steps back where a restart repeats some."""
    status: Literal["labelled", "assumed", "corrected", "retracted"]
    label: str | None
    """None after a retraction, or when only a cost came."""
    action: str
    probabilities: Any
    scores: list[float]
    cost: float | None
    baseline: str
    baseline_cost: float | None
    """None when the feedback does not reveal it."""
    weight: float
    """One over the chance of being labelled; 0 for a label that nobody asked for."""
    proposed: str | None = None
    proposed_cost: float | None = None
    previous: Superseded | None = None
    risk: float | None = None
    """As the decision had it."""
    proposed_baseline_cost: float | None = None
    """Where the decision has a `proposed_baseline`: what `proposed_cost` is to be compared with."""
    held_back: str | None = None
    """The action that the holdout replaced."""
    expected_cost: float | None = None
    """Of a held-out event: the mean over the holdout's draw. It takes `cost`'s place in a sum."""
    loss: float | None = None
    """The real loss that came with the label, even if neither side made the mistake."""
    challenger_saving: float | None = None
    """What the decision would have cost more without the retrained model, if one took part."""
    pass_through: dict[str, Any] | None = None
    """As the decision had it."""


class DeadLetter(msgspec.Struct, gc=False):
    """An input message that the job could not use, and why."""

    version: int
    kind: str
    """One of a few fixed words, for counting."""
    reason: str
    topic: str
    partition: int
    offset: int
    timestamp: int
    """Of the record, which is the message's time unless it carries its own."""
    length: int
    key: bytes | None
    message: bytes
    """The first DEAD_LETTER_BYTES. Like `key`, it travels as base64."""

    @property
    def source(self) -> str:
        return f"{self.topic}/{self.partition}@{self.offset}"

    @property
    def record_key(self) -> str:
        """Compaction keeps one letter of each. The timestamp tells apart a topic made anew."""
        return f"{self.topic}:{self.partition}:{self.offset}:{self.timestamp}"


class Names(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a job calls its labels, actions and deployed models, each in their order."""

    labels: tuple[str, ...]
    actions: tuple[str, ...]
    harmless: str | None = None
    flagging: tuple[str, ...] | None = None
    """These two are the settings of their names."""
    models: tuple[str, ...] = ()


class Limits(msgspec.Struct, frozen=True, omit_defaults=True):
    """The settings of these names in `[guards]`."""

    max_fpr: float | None = None
    capacity_per_hour: dict[str, int] = {}
    shared_capacity_per_hour: dict[str, int] = {}


class JobDescription(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a monitor needs of a job's settings."""

    id: str
    """As in its decisions' `versions.job`."""
    decisions_topic: str
    models_version: str
    shadow: bool
    frozen: bool
    feedback: str
    checkpoint_interval: int
    """In milliseconds."""
    baseline_threshold: float | None = None
    currency: str | None = None
    names: Names | None = None
    limits: Limits | None = None
    """These last three are left out if they are too long for Kafka."""


class Start(msgspec.Struct, frozen=True, omit_defaults=True):
    """One start of the job on a partition."""

    time: int
    """By the wall clock."""
    stream_time: int | None
    """The time that the partition's messages had reached, if it had read any."""
    settings: str
    """Their version, as in its decisions."""
    shadow: bool = False
    frozen: bool = False
    changed: bool = False
    """It brought other settings or models."""


class Progress(msgspec.Struct):
    """How a partition does, kept as the metadata of the group's offset in the events topic."""

    version: int
    time: int
    """The wall clock at the last checkpoint."""
    waiting: int
    """Decisions without a label."""
    keys: int
    counts: dict[str, int]
    """By the names in `learners.engine.counts`."""
    job: JobDescription | None = None
    """Version 0.1.0 has neither this nor what follows."""
    sent: int | None = None
    """By the wall clock."""
    interval: int | None = None
    """The milliseconds until the next is to be expected."""
    phase: str = "running"
    """It is `starting` until its process has done a batch, and `stopped` after a clean stop."""
    event_lag: int = 0
    label_lag: int = 0
    behind: int = 0
    """The milliseconds of work that the unread events are."""
    recent_events: dict[str, int] = {}
    recent_labels: dict[str, int] = {}
    """What `counts` have gained in ten minutes for events and an hour for labels, or else since
    the start."""
    starts: list[Start] = []
    """The latest few, oldest first."""

"""What an engine returns: columns, or from its short path plain values."""

from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Bools, Floats, Ints
from learners.engine.decision_log import Published, Table
from learners.engine.record_limits import held_back


class Decisions(NamedTuple):
    """A batch's decisions, a row per event."""

    table: Table
    """Holds the columns of `policy.record_types`, `label_chance` and `audit`. Under a lineup, also
    `model_weights`: [event, models], in the order of `PolicySpec.versions`."""
    decided_by: Array
    """The name of an expert or a guard."""
    control: int | None = None
    """The offset up to which the control log was behind all of them, if there is one."""

    @property
    def risk(self) -> Floats:
        """The learner's chance that the event is not negative."""
        return self.table["risk"]

    @property
    def held_out(self) -> Bools:
        """By event: the holdout let it through."""
        return held_back(self.table)[0]

    @property
    def held_back(self) -> Ints:
        """Where `held_out`, the action that the holdout replaced."""
        return held_back(self.table)[1]

    @property
    def audited(self) -> Bools:
        return self.table["audit"]


def joined(parts: list[Decisions]) -> Decisions:
    """Only the columns that all have: a part can have more, for its labels or its models."""
    if len(parts) == 1:
        return parts[0]
    shapes = [{(name, column.shape[1:]) for name, column in one.table.items()} for one in parts]
    names = [name for name, _ in set.intersection(*shapes)]
    table = {name: np.concatenate([one.table[name] for one in parts]) for name in names}
    return Decisions(table, np.concatenate([one.decided_by for one in parts]))


class OutcomeCosts(NamedTuple):
    """By match, its label and what each action cost. NaN where that cannot be known."""

    label: Ints
    cost: Floats
    baseline_cost: Floats
    proposed_cost: Floats
    proposed_baseline_cost: Floats
    expected_cost: Floats
    """The mean over the holdout's draw, which is what a weighted sum needs. Otherwise `cost`."""
    challenger_saving: Floats
    """What the proposal would have cost more without the challenger, if there was one."""


class Outcomes(NamedTuple):
    """The outcomes of one policy version's decisions."""

    sequence: Ints
    ids: list[str]
    keys: list[str]
    matches: Array
    table: Table
    rows: Ints
    costs: OutcomeCosts
    superseded: OutcomeCosts | None
    """What the outcomes before said, unless none of these is a revision."""
    published: Published
    attachments: list[bytes] | None = None
    """The events', if any has one."""


class Decided(NamedTuple):
    """One decision of the short path, as plain values. Actions are indices."""

    action: int
    probabilities: list[float]
    scores: list[float]
    """As they are published."""
    baseline: int
    decided_by: str
    risk: float
    proposed: int | None
    """In shadow mode."""
    audit: bool
    label_chance: float
    held_out: bool
    proposed_baseline: int | None
    """Where it is not `baseline`."""
    model_weights: Floats | None
    """[1, models], under a lineup."""


class Labelled(NamedTuple):
    """One outcome of the short path: a decision with its first label."""

    key: str
    id: str
    attachment: bytes
    sequence: int
    time: int
    label_time: int
    assumed: bool
    label: int
    matrix: list[list[float]]
    """The decision's costs, by label and action."""
    action: int
    baseline: int
    proposed: int
    proposed_baseline: int
    shadow: bool
    probabilities: list[float]
    scores: list[float]
    weight: float
    risk: float

"""The labels, the actions and what each action costs for each label."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flows.errors import JobError
from flows.settings.tree import CostSettings, Settings
from learners.arrays import Floats

MAX_NAMES = 1000
"""Of labels, and of actions."""


@dataclass(frozen=True)
class Vocabulary:
    """The names behind the indices of labels and actions."""

    labels: tuple[str, ...]
    actions: tuple[str, ...]
    costs: Floats

    @cached_property
    def _spellings(self) -> dict[object, int]:
        spellings: dict[object, int] = {}
        if not any(name.isdecimal() for name in self.labels):
            spellings |= {str(index): index for index in range(len(self.labels))}
        spellings |= {name.casefold(): index for index, name in enumerate(self.labels)}
        # A key of 1 also answers to 1.0 and True.
        numbers = {int(text): at for text, at in spellings.items() if str(text).isdecimal()}  # type: ignore[call-overload]
        truths = {str(bool(value)).lower(): numbers[value] for value in (0, 1) if value in numbers}
        return truths | spellings | numbers

    def label_index(self, value: object) -> int | None:
        """By name in any letter case, or by position where the names are not numbers."""
        return self._spellings.get(value.strip().casefold() if isinstance(value, str) else value)

    def action_index(self, name: str, setting: str) -> int:
        if name not in self.actions:
            known = ", ".join(self.actions)
            raise JobError(f"setting {setting}: no action is named {name!r}; there are {known}")
        return self.actions.index(name)


def load_vocabulary(settings: Settings, classes: Sequence[str] | None) -> Vocabulary:
    """`classes` are those of the models, where there are any."""
    given, matrix = settings.decisions, settings.costs.matrix
    labels = tuple(map(str, given.labels or classes or range(len(matrix) if matrix else 2)))
    if classes and len(labels) != len(classes):
        raise JobError(
            f"setting decisions.labels has {len(labels)} labels, "
            f"but the models have {len(classes)} classes"
        )
    if classes and labels != tuple(classes) and sorted(labels) == sorted(classes):
        raise JobError(f"setting decisions.labels: the models' order is {', '.join(classes)}")
    actions = given.actions or (("allow", "block") if len(labels) == 2 else labels)
    for setting, names in (("labels", labels), ("actions", actions)):
        distinct = {name.casefold() for name in names if name}
        if len(distinct) != len(names) or not 2 <= len(names) <= MAX_NAMES:
            raise JobError(f"setting decisions.{setting} needs 2 to {MAX_NAMES} different names")
    return Vocabulary(labels, actions, _cost_matrix(settings.costs, len(labels), len(actions)))


def _cost_matrix(given: CostSettings, labels: int, actions: int) -> Floats:
    if given.matrix is None and labels == actions:
        costs = 1 - np.eye(labels)
    elif given.matrix and [len(row) for row in given.matrix] == [actions] * labels:
        costs = np.array(given.matrix, np.float64)
    else:
        raise JobError(
            f"setting costs.matrix needs {labels} rows, one per label, "
            f"of {actions} costs, one per action"
        )
    for cell, cost in (((0, 1), given.false_positive), ((1, 0), given.false_negative)):
        if cost is not None:
            if labels != 2:
                raise JobError(f"with {labels} labels, give the costs as the setting costs.matrix")
            costs[cell] = cost
    return costs

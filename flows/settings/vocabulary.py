"""The labels, the actions and what each action costs for each label."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from flows.errors import JobError
from flows.settings.formula_syntax import Formula, terms_of
from flows.settings.formulas import cost_model
from flows.settings.tree import CostSettings, Settings
from learners.costs import ALLOW, CostModel

MAX_NAMES = 1000
"""Of labels, and of actions."""


@dataclass(frozen=True)
class Vocabulary:
    """The names behind the indices of labels and actions."""

    labels: tuple[str, ...]
    actions: tuple[str, ...]
    costs: CostModel
    capped_field: str | None = None
    """The one of the costs' fields that the holdout's cap is on."""

    @cached_property
    def _labels(self) -> dict[object, int]:
        return _spellings(self.labels)

    @cached_property
    def _actions(self) -> dict[object, int]:
        return _spellings(self.actions)

    def label_index(self, value: object) -> int | None:
        """By name in any letter case, or by position where the names are not numbers."""
        return self._labels.get(value.strip().casefold() if isinstance(value, str) else value)

    def find_action(self, value: object) -> int | None:
        """As `label_index`, for any value that an event may give as its baseline."""
        if not isinstance(value, str | int | float):
            return None
        return self._actions.get(value.strip().casefold() if isinstance(value, str) else value)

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
    cells = _cost_cells(settings.costs, len(labels), len(actions))
    capped = _capped_field(settings, cells)
    return Vocabulary(labels, actions, cost_model(cells, capped), capped)


def _spellings(names: Sequence[str]) -> dict[object, int]:
    spellings: dict[object, int] = {}
    if not any(name.isdecimal() for name in names):
        spellings |= {str(index): index for index in range(len(names))}
    spellings |= {name.casefold(): index for index, name in enumerate(names)}
    # A key of 1 also answers to 1.0 and True.
    numbers = {int(text): at for text, at in spellings.items() if str(text).isdecimal()}  # type: ignore[call-overload]
    truths = {str(bool(value)).lower(): numbers[value] for value in (0, 1) if value in numbers}
    return truths | spellings | numbers


def _capped_field(settings: Settings, cells: list[list[Formula]]) -> str | None:
    if settings.feedback.holdout_cap is None:
        return None
    of_a_miss = [field for field in terms_of(cells[-1][ALLOW], "costs.matrix") if field]
    return settings.feedback.holdout_field or [*of_a_miss, "amount"][0]


def _cost_cells(given: CostSettings, labels: int, actions: int) -> list[list[Formula]]:
    costs: list[list[Formula]]
    if given.matrix is None and labels == actions:
        costs = [[float(label != action) for action in range(actions)] for label in range(labels)]
    elif given.matrix and [len(row) for row in given.matrix] == [actions] * labels:
        costs = [list(row) for row in given.matrix]
    else:
        raise JobError(
            f"setting costs.matrix needs {labels} rows, one per label, "
            f"of {actions} costs, one per action"
        )
    for label, cost in enumerate((given.false_positive, given.false_negative)):
        if cost is not None:
            if labels != 2:
                raise JobError(f"with {labels} labels, give the costs as the setting costs.matrix")
            costs[label][1 - label] = cost
    return costs

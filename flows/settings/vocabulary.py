"""The labels, the actions and what each action costs for each label."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from flows.errors import JobError
from flows.settings.formula_syntax import Formula, terms_of
from flows.settings.formulas import cost_model
from flows.settings.roles import Roles, read_roles
from flows.settings.tree import CostSettings, DecisionSettings, Settings
from learners.costs import CostModel, RoleIndices

if TYPE_CHECKING:
    from producers.tables.labels import Labelling

MAX_NAMES = 1000
"""Of labels, and of actions."""
_MOST_SHOWN = 50
_WHOLE = re.compile(r"[-+]?\d+")


@dataclass(frozen=True)
class Vocabulary:
    """The names behind the indices of labels and actions."""

    labels: tuple[str, ...]
    actions: tuple[str, ...]
    costs: CostModel
    capped_field: str | None = None
    """The one of the costs' fields that the holdout's cap is on."""
    harmless: str | None = None
    flagging: tuple[str, ...] | None = None
    """What the user named, spelled as in `labels` and `actions`."""

    @cached_property
    def roles(self) -> Roles:
        """For showing rates. If none is named, an engine goes by position: see `costs.roles`."""
        return read_roles(self.labels, self.actions, self.harmless, self.flagging)

    @property
    def has_named_roles(self) -> bool:
        return bool(self.harmless or self.flagging)

    @cached_property
    def _labels(self) -> dict[object, int]:
        return _spellings(self.labels)

    @cached_property
    def _actions(self) -> dict[object, int]:
        return _spellings(self.actions)

    def label_index(self, value: object) -> int | None:
        """By name in any letter case, or by position where the names are not numbers."""
        return self._labels.get(value.strip().casefold() if isinstance(value, str) else value)

    def unknown_label(self, value: str, found: Iterable[str]) -> str:
        """What to do about one of the labels `found` in a table that is none of these."""
        known = {one: self.label_index(one) is not None for one in found}
        problem = f"the label {value!r:.60}, which is none of {', '.join(self.labels)}"
        meaning = 'in table.label_values say which label it means, or "" for none'
        if not any(known.values()):
            return (
                f"{problem}; list the labels in the models' order as the setting "
                f"decisions.labels, or {meaning}"
            )
        every = [*self.labels, *(one for one, is_known in known.items() if not is_known)]
        listed = json.dumps(every, ensure_ascii=False) if len(every) <= _MOST_SHOWN else "all"
        return (
            f"{problem}; either {meaning}, or, for a class that the models never saw, "
            f"set decisions.labels to {listed} with the models' classes first"
        )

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
    """`classes` are the models', where there are any. Further labels may follow them."""
    given, matrix = settings.decisions, settings.costs.matrix
    labels = tuple(map(str, given.labels or classes or range(len(matrix) if matrix else 2)))
    if classes and len(labels) != len(classes) and not _extends(labels, classes):
        raise JobError(
            f"setting decisions.labels has {len(labels)} labels, but the models have "
            f"{len(classes)} classes; list those first, in their order: {', '.join(classes):.300}"
        )
    if classes and labels != tuple(classes) and sorted(labels) == sorted(classes):
        raise JobError(f"setting decisions.labels: the models' order is {', '.join(classes)}")
    actions = given.actions or (("allow", "block") if len(labels) == 2 else labels)
    for setting, names in (("labels", labels), ("actions", actions)):
        distinct = {name.casefold() for name in names if name}
        if len(distinct) != len(names) or not 2 <= len(names) <= MAX_NAMES:
            raise JobError(f"setting decisions.{setting} needs 2 to {MAX_NAMES} different names")
    named, roles = _named_roles(given, labels, actions), None
    if named != (None, None):
        read = read_roles(labels, actions, *named)
        if not (roles := read.indices):
            raise JobError(f"the names do not say what a false positive is: also {read.advice}")
    cells = _cost_cells(settings.costs, len(labels), len(actions), roles)
    capped = _capped_field(settings, cells, roles)
    return Vocabulary(labels, actions, cost_model(cells, capped, roles), capped, *named)


def labelling(
    settings: Settings, classes: Sequence[str] | None = None, table: object = None
) -> "Labelling":
    """How to read a table's labels, given the models' `classes` and any `table` of labels."""
    from producers.tables.labels import Labelling

    feedback, labels = settings.feedback, settings.decisions.labels or classes or ()
    unnamed = "chargeback" if feedback.kind == "chargeback" else ""
    return Labelling(tuple(map(str, labels)), feedback.precedence, unnamed, table)


def _named_roles(
    given: DecisionSettings, labels: Sequence[str], actions: Sequence[str]
) -> tuple[str | None, tuple[str, ...] | None]:
    def spelled(name: str | int, setting: str, listed: str, names: Sequence[str]) -> str:
        if (place := _spellings(names).get(str(name).strip().casefold())) is None:
            raise JobError(
                f"setting decisions.{setting}: {name!r:.60} is none of the {listed}, which are "
                f"{', '.join(names):.300}; decisions.{listed} gives them other names"
            )
        return names[place]

    harmless = flagging = None
    if given.harmless is not None:
        harmless = spelled(given.harmless, "harmless", "labels", labels)
    if given.flagging:
        found = {spelled(name, "flagging", "actions", actions) for name in given.flagging}
        if len(found) == len(actions):
            raise JobError("setting decisions.flagging: leave out the action that allows")
        flagging = tuple(filter(found.__contains__, actions))
    return harmless, flagging


def _extends(labels: Sequence[str], classes: Sequence[str]) -> bool:
    """Several classes that are only numbered go by any names. Two may well be the wrong models."""
    first, own = (
        [name.casefold() for name in names] for names in (labels[: len(classes)], classes)
    )
    numbered = own == [str(place) for place in range(len(own))]
    return first == own or (numbered and 2 < len(own) < len(labels))


def _spellings(names: Sequence[str]) -> dict[object, int]:
    spellings: dict[object, int] = {}
    if not any(name.isdecimal() for name in names):
        spellings |= {str(index): index for index in range(len(names))}
    spellings |= {name.casefold(): index for index, name in enumerate(names)}
    # A key of 1 also answers to 1.0 and True.
    whole = {str(text): at for text, at in spellings.items() if _WHOLE.fullmatch(str(text))}
    numbers = {int(text): at for text, at in whole.items()}
    signed = {form: at for number, at in numbers.items() for form in (f"{number:+}", str(number))}
    truths = {str(bool(value)).lower(): numbers[value] for value in (0, 1) if value in numbers}
    return signed | truths | spellings | numbers


def _capped_field(
    settings: Settings, cells: list[list[Formula]], roles: RoleIndices | None
) -> str | None:
    if settings.feedback.holdout_cap is None:
        return None
    harmless, allow, *_ = roles or RoleIndices.by_position(len(cells), len(cells[0]))
    misses = [row[allow] for label, row in enumerate(cells) if label != harmless]
    of_a_miss = [field for field in terms_of(misses[-1], "costs.matrix") if field]
    return settings.feedback.holdout_field or [*of_a_miss, "amount"][0]


def _cost_cells(
    given: CostSettings, labels: int, actions: int, named: RoleIndices | None
) -> list[list[Formula]]:
    harmless, allow, _, blocking = named or RoleIndices.by_position(labels, actions)
    costs: list[list[Formula]]
    if given.matrix is None and named and actions == 2:
        costs = [
            [float((label == harmless) != (action == allow)) for action in range(actions)]
            for label in range(labels)
        ]
    elif given.matrix is None and labels == actions and harmless == allow:
        costs = [[float(label != action) for action in range(actions)] for label in range(labels)]
    elif given.matrix and [len(row) for row in given.matrix] == [actions] * labels:
        costs = [list(row) for row in given.matrix]
    else:
        raise JobError(
            f"setting costs.matrix needs {labels} rows, one per label, "
            f"of {actions} costs, one per action"
        )
    alarms = [(harmless, action) for action in blocking]
    misses = [(label, allow) for label in range(labels) if label != harmless]
    for cost, cells in ((given.false_positive, alarms), (given.false_negative, misses)):
        if cost is not None:
            if labels != 2 and not named:
                raise JobError(
                    f"with {labels} labels, give the costs as the setting costs.matrix, "
                    "or name the negative label with --harmless"
                )
            for label, action in cells:
                costs[label][action] = cost
    return costs

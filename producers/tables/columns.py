"""Match a table's columns to their roles: id, time, label, features and so on."""

import difflib
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from producers.errors import InputError
from producers.messages.formats import comparable_name
from producers.tables.chunks import FeatureSpec
from producers.tables.settings import TableSettings

ROLES = ("id", "time", "label", "key", "label_time", "label_weight", "context", "scores")
OPTIONAL_ROLES = ("baseline", "loss", "label_source")
"""Tables may use these words for other things. So a column that only has the default name takes
the role if it has no other use, and if it can be read in that role."""
LABEL_ROLES = ("label", "label_time", "label_source", "loss")
_LIKE_A_LABEL = re.compile(r"fraud|attack|malicious|^(class|target|outcome|verdict|y)(es)?$")
_SAVED_INDEX = re.compile(r"__index_level_\d+__|Unnamed: \d+|")


@dataclass(frozen=True)
class Columns:
    """A table's column names, by role."""

    roles: dict[str, str]
    """The column for each role that the table has."""
    features: tuple[str, ...] = ()
    categories: frozenset[str] = frozenset()
    """The features that `table.categories` declares categorical."""
    amounts: tuple[str, ...] = ()
    """The column for each field of the cost formulas."""
    displaced: dict[str, str] = field(default_factory=dict)
    """By optional role, the column of its name that is a feature or an amount instead."""
    spare: tuple[str, ...] = ()
    """Those that have no use, and that `table.ignore` does not list."""
    outside_scores: str | None = None
    """The column of scores, where the models' features are read too."""


def loose_name(name: str) -> str:
    """`Label Time`, `label-time` and `labelTime` are all `label_time`."""
    return re.sub(r"[-_\s]", "", name.casefold())


def named_roles(settings: TableSettings) -> set[str]:
    """The roles whose columns the settings call by another name than the default."""
    usual = {
        role: (None,) if role == "context" else (None, role) for role in ROLES + OPTIONAL_ROLES
    }
    return {role for role, names in usual.items() if getattr(settings, role) not in names}


def assign_roles(
    names: Sequence[str], settings: TableSettings, required: Collection[str] | None = None
) -> tuple[dict[str, str], set[str]]:
    """The column for each role, and the ignored columns.

    A whole table must have its label, and all that the settings name. A frame of new events or of
    labels alone need only have the `required` roles.
    """
    header, whole, named = _Header(names), required is None, named_roles(settings)
    if required is None:
        required = {"label", *named}
    ignored = {
        name if name in names else header.require(name, "table.ignore")
        for name in settings.ignore
        if whole or name in names or header.find(name)
    }
    roles: dict[str, str] = {}
    # Those that the settings name choose first.
    for role in (*ROLES, *sorted(OPTIONAL_ROLES, key=lambda role: role not in named)):
        if not (name := getattr(settings, role)):
            continue
        if role in required:
            roles[role] = header.require(name, f"table.{role}")
        elif role in OPTIONAL_ROLES and role not in named:
            # Two columns may share the name, and then neither has the role.
            with suppress(InputError):
                if (found := header.find(name)) and found not in {*ignored, *roles.values()}:
                    roles[role] = found
        elif (found := header.find(name)) and found not in ignored:
            roles[role] = found
    return roles, ignored


def assign_columns(
    names: Sequence[str],
    settings: TableSettings,
    wanted: FeatureSpec | None,
    required: Collection[str] | None = None,
    fields: Sequence[str] = (),
) -> Columns:
    """`fields` are the names in the cost formulas."""
    header = _Header(names)
    roles, ignored = assign_roles(names, settings, required)
    amounts = tuple(map(header.field, fields))
    inferred = _inferred_roles(roles, settings)
    taken = ignored | {name for role, name in roles.items() if role not in inferred}
    free = [name for name in names if not (name in taken or _SAVED_INDEX.fullmatch(name))]
    if settings.features is not None:
        features = [header.require(name, "table.features") for name in settings.features]
    elif "scores" in roles and wanted is None:
        features = []
    elif (packed := header.find("features")) and packed not in taken:
        features = [packed]
    else:
        features = _fitted(free, wanted, {roles[role] for role in inferred}, set(amounts))
    scores = roles.pop("scores", None) if wanted or features else None
    if wanted and wanted.names and (len(features) != 1 or header.find(wanted.names[0])):
        features = header.models_features(wanted.names)
    used = {*features, *amounts}
    displaced = {role: roles.pop(role) for role in inferred if roles[role] in used}
    for name in features:
        header.find(name)
        for role in ("label", "loss"):
            if name == roles.get(role):
                raise InputError(f"column {name} cannot be both the {role} and a feature")
    if not features and "scores" not in roles:
        raise InputError(
            f"it has neither features nor a column of scores, only {some_names(names)}"
        )
    declared = frozenset(header.require(name, "table.categories") for name in settings.categories)
    used.update(roles.values())
    spare = tuple(name for name in free if name not in used)
    outside = scores if wanted and scores not in used else None
    return Columns(roles, tuple(features), declared, amounts, displaced, spare, outside)


def assign_label_columns(
    names: Sequence[str],
    settings: TableSettings,
    wanted: FeatureSpec | None,
    required: Collection[str],
    fields: Sequence[str],
) -> Columns:
    """For a frame of labels, which may hold its events' features too, or some, or none."""
    with suppress(InputError):
        whole = assign_columns(names, settings, wanted, required, fields)
        if wanted and len(whole.features) == wanted.width:
            return Columns(whole.roles)
    roles, _ = assign_roles(names, settings, required)
    features = (wanted.names if wanted else None) or settings.features or ()
    used = set(map(loose_name, (*features, *fields)))
    for role in _inferred_roles(roles, settings):
        if loose_name(roles[role]) in used:
            del roles[role]
    return Columns(roles)


def _inferred_roles(roles: dict[str, str], settings: TableSettings) -> list[str]:
    named = named_roles(settings)
    return [role for role in OPTIONAL_ROLES if role in roles and role not in named]


def _fitted(
    free: list[str], wanted: FeatureSpec | None, inferred: set[str], amounts: set[str]
) -> list[str]:
    """Columns with another use are features only if there are no models, or their width says so."""
    if wanted is None:
        return free
    for left_out in () if wanted.names else (set(), inferred - amounts, amounts):
        if len(features := [name for name in free if name not in left_out]) == wanted.width:
            return features
    return [name for name in free if name not in inferred and name not in amounts] or free


class _Header:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._spellings: dict[str, list[str]] = {}
        for name in names:
            self._spellings.setdefault(loose_name(name), []).append(name)

    def find(self, name: str) -> str | None:
        """The closest spelling wins."""
        candidates = self._spellings.get(loose_name(name), [])
        for form in (str, comparable_name, loose_name):
            matches = [other for other in candidates if form(other) == form(name)]
            if len(matches) > 1:
                raise InputError(f"{len(matches)} columns are called {name}; rename all but one")
            if matches:
                return matches[0]
        return None

    def require(self, name: str, setting: str) -> str:
        if found := self.find(name):
            return found
        if setting != "table.label":
            raise InputError(f"{self._lacks(name)} Set {setting} to its name")
        usual = [other for other in self._names if _LIKE_A_LABEL.search(loose_name(other))]
        raise InputError(
            f'{self._lacks(name, sorted(usual, key=len))} Set table.label to its name, or to "" '
            "if there are no labels. If they are in a second file, give --labels FILE"
        )

    def field(self, name: str) -> str:
        if found := self.find(name):
            return found
        raise InputError(
            f"{self._lacks(name)} A cost formula reads it: correct --fp-cost, --fn-cost "
            "or costs.matrix"
        )

    def _lacks(self, name: str, usual: Sequence[str] = ()) -> str:
        # `label_time` is no misspelling of `label`.
        roles = {loose_name(role) for role in ROLES + OPTIONAL_ROLES if role.startswith("label_")}
        others = [other for other in self._names if loose_name(other) not in roles]
        nearest = difflib.get_close_matches(name, others, n=1) or usual
        hint = f"did you mean {nearest[0]}?" if nearest else f"it has {some_names(self._names)}."
        return f"no column is called {name}; {hint}"

    def models_features(self, names: Sequence[str]) -> list[str]:
        found = {name: self.find(name) for name in names}
        if missing := [name for name, column in found.items() if column is None]:
            raise InputError(
                f"it lacks {len(missing):,} of the {len(names):,} columns "
                f"that the models need: {some_names(missing)}"
            )
        return [column for column in found.values() if column]


def some_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - 6:,} more" if len(names) > 6 else ""
    return ", ".join(name[:40] for name in names[:6]) + more

"""Match a table's columns to their roles: id, time, label, features and so on."""

import difflib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from producers.errors import InputError
from producers.messages.formats import comparable_name
from producers.tables.chunks import FeatureSpec
from producers.tables.settings import TableSettings

ROLES = ("id", "time", "label", "key", "label_time", "context", "scores")
_SAVED_INDEX = re.compile(r"__index_level_\d+__|Unnamed: \d+|")
_DEFAULTS = TableSettings()


@dataclass(frozen=True)
class Columns:
    """A table's column names, by role."""

    roles: dict[str, str]
    """The column for each of `ROLES` that the table has."""
    features: tuple[str, ...]
    categories: frozenset[str]
    """The features that `table.categories` declares categorical."""


def loose_name(name: str) -> str:
    """`Label Time`, `label-time` and `labelTime` are all `label_time`."""
    return re.sub(r"[-_\s]", "", name.casefold())


def named_roles(settings: TableSettings) -> set[str]:
    """The roles whose columns the settings call by another name than the default."""
    return {role for role in ROLES if getattr(settings, role) != getattr(_DEFAULTS, role)}


def assign_roles(
    names: Sequence[str], settings: TableSettings, required: Collection[str] | None = None
) -> tuple[dict[str, str], set[str]]:
    """The column for each role, and the ignored columns.

    A whole table must have its label, and all that the settings name. A frame of new events or of
    labels alone need only have the `required` roles.
    """
    header, whole = _Header(names), required is None
    if required is None:
        required = {"label", *named_roles(settings)}
    ignored = {
        header.require(name, "table.ignore")
        for name in settings.ignore
        if whole or header.find(name)
    }
    roles = {}
    for role in ROLES:
        if not (name := getattr(settings, role)):
            continue
        if role in required:
            roles[role] = header.require(name, f"table.{role}")
        elif (found := header.find(name)) and found not in ignored:
            roles[role] = found
    return roles, ignored


def assign_columns(
    names: Sequence[str],
    settings: TableSettings,
    wanted: FeatureSpec | None,
    required: Collection[str] | None = None,
) -> Columns:
    header = _Header(names)
    roles, ignored = assign_roles(names, settings, required)
    taken = ignored | set(roles.values())
    if settings.features is not None:
        features = [header.require(name, "table.features") for name in settings.features]
    elif "scores" in roles and wanted is None:
        features = []
    elif (packed := header.find("features")) and packed not in taken:
        features = [packed]
    else:
        features = [name for name in names if not (name in taken or _SAVED_INDEX.fullmatch(name))]
    if wanted or features:
        roles.pop("scores", None)
    if wanted and wanted.names and (len(features) != 1 or header.find(wanted.names[0])):
        features = header.models_features(wanted.names)
    for name in features:
        header.find(name)
        if name == roles.get("label"):
            raise InputError(f"column {name} cannot be both the label and a feature")
    if not features and "scores" not in roles:
        raise InputError(f"it has neither features nor a column of scores, only {_some(names)}")
    declared = frozenset(header.require(name, "table.categories") for name in settings.categories)
    return Columns(roles, tuple(features), declared)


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
        nearest = difflib.get_close_matches(name, self._names, n=1)
        hint = f"did you mean {nearest[0]}?" if nearest else f"it has {_some(self._names)}."
        none = ', or to "" if there are no labels' if setting == "table.label" else ""
        raise InputError(f"no column is called {name}; {hint} Set {setting} to its name{none}")

    def models_features(self, names: Sequence[str]) -> list[str]:
        found = {name: self.find(name) for name in names}
        if missing := [name for name, column in found.items() if column is None]:
            raise InputError(
                f"it lacks {len(missing):,} of the {len(names):,} columns "
                f"that the models need: {_some(missing)}"
            )
        return [column for column in found.values() if column]


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 6:,} more" if len(names) > 6 else ""
    return ", ".join(name[:40] for name in names[:6]) + more

"""After a swap: the names that a policy version's arrays and columns have in its successor.

The deployed models' names have no prefix, and any others' begin with their version. So a swap
renames what was learned, and copies nothing.
"""

import re
from collections.abc import Callable

from learners.adaptive import contest, member
from learners.adaptive.learner import CHALLENGERS
from learners.engine.config import PolicySpec
from learners.problem import ModelSet

Rename = Callable[[str], str | None]
"""Gives None for what belongs to models that are retired."""

_NAME = re.compile(r"((?:memo_(?:shared_)?)?)(\w+/|)(.*)", re.DOTALL)
_OF_MODELS = member.NAMES | contest.NAMES


def can_succeed(new: PolicySpec, old: PolicySpec) -> bool:
    """Whether they have the same learner, and some of the same models."""
    same = (new.learner, new.options, new.contexts) == (old.learner, old.options, old.contexts)
    return same and bool(_prefixes(new).keys() & _prefixes(old).keys())


def renaming(old: PolicySpec, new: PolicySpec) -> Rename:
    now = _prefixes(new)
    # Models without leaves have no entry, and are only ever succeeded by themselves.
    prefixes = {"": ""} | {prefix: now.get(models) for models, prefix in _prefixes(old).items()}
    prefixes[CHALLENGERS] = CHALLENGERS if new.lineup.challenger else None

    def rename(name: str) -> str | None:
        head, prefix, rest = _NAME.match(name).groups()  # type: ignore[union-attr]
        if rest not in _OF_MODELS:
            return name
        return None if (own := prefixes.get(prefix)) is None else head + own + rest

    return rename


def _prefixes(spec: PolicySpec) -> dict[ModelSet, str]:
    others = {one: one.version + "/" for one in spec.lineup.others}
    if not spec.leaves:
        return others
    return others | {ModelSet(spec.models_version, spec.models, spec.leaves): ""}

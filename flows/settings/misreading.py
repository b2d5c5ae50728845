"""Warns where an engine goes by the order of labels or actions, and their names say otherwise."""

import json
from collections.abc import Iterator
from functools import partial

from flows.settings.tree import Settings
from flows.settings.vocabulary import Vocabulary

_toml = partial(json.dumps, ensure_ascii=False)


def misreading(vocabulary: Vocabulary, uses: str) -> Iterator[str]:
    """At most one warning. `uses` says what depends on the roles, if anything does."""
    readings, advice = misread_roles(vocabulary)
    if readings and uses:
        more = f"; also {vocabulary.roles.advice}" if vocabulary.roles.advice else ""
        yield (
            f"For {uses}, roles go by position: {readings}. "
            f"The names say otherwise. If they are right, set {advice}{more}."
        )


def misread_roles(vocabulary: Vocabulary) -> tuple[str, str]:
    """What an engine takes against the names, and the settings that mend it. Empty if nothing."""
    read, taken = vocabulary.roles, vocabulary.costs.roles
    labels, actions = vocabulary.labels, vocabulary.actions
    readings, advice = [], []
    if read.harmless is not None and read.harmless != taken.harmless:
        readings.append(f"{labels[taken.harmless]} is harmless")
        advice.append(f"decisions.harmless = {_toml(labels[read.harmless])}")
    if read.flagging and (read.allow, read.flagging) != (taken.allow, taken.flagging):
        flagging = " or ".join(actions[at] for at in taken.flagging)
        readings.append(f"the action {actions[taken.allow]} allows, and {flagging:.200} flags")
        advice.append(f"decisions.flagging = {_toml([actions[at] for at in read.flagging])}")
    return ", ".join(readings), " and ".join(advice)


def uses_of_roles(settings: Settings, vocabulary: Vocabulary) -> str:
    guards, costs, roles = settings.guards, settings.costs, vocabulary.roles
    kind = settings.feedback.kind
    given = {
        "guards.allow_below": guards.allow_below,
        "guards.block_above": guards.block_above,
        "--max-fpr": guards.max_fpr,
        "--baseline-threshold": settings.decisions.baseline_threshold,
        "--fp-cost": costs.false_positive,
        "--fn-cost": costs.false_negative,
    }
    uses = [name for name, value in given.items() if value is not None]
    if kind == "chargeback" or (kind == "selective" and roles.allow != vocabulary.costs.allow):
        uses.append(f"{kind} feedback")
    if costs.matrix is None and roles.is_plain and roles.harmless != roles.allow:
        uses.append("the default costs")
    return ", ".join(uses)

"""Where events keep what is scored: the models' features, or other classifiers' scores."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal

from flows.codecs.mapping.paths import steps_of
from flows.operations.proposal.draft import Draft, listed, rivalry
from flows.operations.proposal.fields import Fields, name_of, path_of, words_of
from flows.settings.mapping import Condition
from learners.features import FeatureSet
from producers.messages.formats import comparable_name

_SCORE_WORDS = {"score", "scores", "probability", "probabilities", "proba", "prob", "risk"}
_MOST_KINDS = 20
_KIND_WORDS = {"type", "kind", "event", "action"}


def scored_kinds(fields: Fields, features: FeatureSet | None) -> Condition:
    """On a topic with several kinds of messages, the condition for those that have features."""
    if not (home := features and features.names and _home(fields, features.names)):
        return {}
    names, objects = {*map(comparable_name, features.names or ())}, fields.objects[home]
    has = [not names.isdisjoint(map(comparable_name, map(str, one or ()))) for one in objects]
    for path in () if fields.is_most(has) else fields.usual(str):
        kinds = dict(zip(texts := fields.texts(path), has, strict=True))
        tells = [kinds[text] for text in texts] == has and len(kinds) <= _MOST_KINDS
        if tells and _KIND_WORDS & {*words_of(name_of(path))}:
            return {path: tuple(kind for kind in kinds if kinds[kind])}
    return {}


def propose_features(draft: Draft, fields: Fields, features: FeatureSet) -> None:
    if features.names and (home := _home(fields, features.names)):
        _propose_named(draft, fields, home, features.names)
        return
    arrays = [
        path
        for path in fields.usual(list)
        if fields.is_most(
            isinstance(one, list) and len(one) == features.width for one in fields.values[path]
        )
    ]
    if arrays:
        order = "its values must be in the models' order"
        draft.propose("features", arrays[0], order, rivalry(arrays[1:]))
    elif features.names:
        draft.ask("features", f"no field is named as a feature is: {listed(features.names)}")
    else:
        draft.ask("features", f"the models name no features, so an array of {features.width:,}")


def propose_scores(draft: Draft, fields: Fields) -> None:
    usual = fields.usual(float, int, Decimal, list)
    found = [path for path in usual if _SCORE_WORDS & {*words_of(path)}]
    if arrays := [path for path in found if path in fields.usual(list)]:
        found = arrays[:1]
    if found:
        scores = found[0] if len(found) == 1 else tuple(found)
        draft.propose("scores", scores, "going by the name; for features, give --models")
    else:
        draft.ask("scores", "the field with your classifier's score; for features, give --models")


def propose_elsewhere(draft: Draft, fields: Fields, names: Iterable[str]) -> list[str]:
    """Adds to the setting `fields` those that one path ends in, and returns the others."""
    ending, lacking = defaultdict[str, list[str]](list), []
    for path in fields.values:
        steps = steps_of(path)
        for count in range(1, len(steps) + 1):
            ending[_joined("_".join(steps[-count:]))].append(path)
    for name in names:
        if paths := ending[_joined(name)]:
            doubt = f"{listed([name])} could also be {listed(paths[1:])}" if paths[1:] else ""
            draft.propose("fields", draft.settings.get("fields", {}) | {name: paths[0]}, doubt)
        else:
            lacking.append(name)
    return lacking


def _propose_named(draft: Draft, fields: Fields, home: str, names: Sequence[str]) -> None:
    draft.propose("features", home)
    inside = [{*map(comparable_name, map(str, one or ()))} for one in fields.objects[home]]
    counts = {name: sum(comparable_name(name) in one for one in inside) for name in names}
    nested = {name for name in names if _inner(home, name) in fields.values}
    unseen = [name for name in names if not counts[name] and name not in nested]
    if lacking := propose_elsewhere(draft, fields, unseen):
        draft.ask("fields", f"the paths of {listed(lacking)}, which no sampled message has")
    having = sum(map(bool, inside))
    if omitted := [name for name in names if 0 < counts[name] < having]:
        doubt = f'some messages omit {listed(omitted)}; if that means 0, write "zero"'
        draft.propose("absent_features", "missing", doubt)


def _home(fields: Fields, names: Sequence[str]) -> str | None:
    """The object with most of these names. Without one, that which is looked at if it has any."""
    wanted = {*map(comparable_name, names)}
    counts = {
        path: len(wanted & {comparable_name(str(name)) for one in all for name in one or ()})
        for path, all in fields.objects.items()
    }
    best = max(counts, key=counts.__getitem__, default=None)
    if best and counts[best]:
        return best
    anywhere = len(propose_elsewhere(Draft(""), fields, names)) < len(names)
    return fields.body if anywhere else None


def _inner(home: str, name: str) -> str:
    return path_of([*steps_of(home), *name.split(".")])


def _joined(name: str) -> str:
    """The same for `card_age`, `card.age` and `cardAge`."""
    return "".join(filter(str.isalnum, name.casefold()))

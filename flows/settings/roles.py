"""Which label is harmless and which actions flag an event, as far as their names make it plain."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from learners.costs import RoleIndices

# fmt: off
_HARMLESS = frozenset({
    "allow", "benign", "clean", "genuine", "good", "goodware", "ham", "harmless", "legit",
    "legitimate", "licit", "negative", "normal", "ok", "safe",
})
_NO = frozenset({"-1", "0", "n", "no"})
"""Most often harmless, but that depends on the question, so they do not overrule an order."""
_ALLOWS = frozenset({
    "accept", "accepted", "allow", "allowed", "approve", "approved", "deliver", "pass", "permit",
})
_BLOCKS = frozenset({
    "block", "blocked", "decline", "declined", "denied", "deny", "drop", "quarantine", "refuse",
    "reject", "rejected",
})
_REVIEWS = frozenset({
    "challenge", "escalate", "hold", "inspect", "investigate", "manual", "manual_review", "refer",
    "review", "step_up", "verify",
})
# fmt: on


@dataclass(frozen=True)
class Roles:
    """What labels and actions mean, by index. What is not plain is None or empty."""

    harmless: int | None
    allow: int | None
    flagging: tuple[int, ...]
    """The actions that make a harmless event a false positive, and catch any other."""
    reviews: tuple[int, ...]
    """The actions that neither allow nor block. They may flag or not."""

    @property
    def blocks(self) -> tuple[int, ...]:
        return tuple(action for action in self.flagging if action not in self.reviews)

    @property
    def is_plain(self) -> bool:
        """Whether there is such a thing as a false-positive rate."""
        return self.indices is not None

    @property
    def indices(self) -> RoleIndices | None:
        """For an engine, if they are plain."""
        if self.harmless is None or self.allow is None or not self.flagging:
            return None
        return RoleIndices(self.harmless, self.allow, self.flagging, self.blocks or self.flagging)

    @property
    def advice(self) -> str | None:
        """How to make them plain, as a clause."""
        if self.harmless is None:
            return "name the harmless label with --harmless LABEL (decisions.harmless)"
        if not self.flagging:
            return "name the actions that flag with --flagging ACTION,... (decisions.flagging)"
        return None


def read_roles(
    labels: Sequence[str],
    actions: Sequence[str],
    harmless: str | None = None,
    flagging: Collection[str] | None = None,
) -> Roles:
    """`harmless` and `flagging` are what the user named, spelled as in `labels` and `actions`."""
    if harmless is None:
        place = _harmless_label(labels, actions)
    else:
        place = labels.index(harmless) if harmless in labels else None
    allows = _ALLOWS | {_word(label) for at, label in enumerate(labels) if at == place}
    blocks = _BLOCKS | {_word(label) for label in labels if place is not None} - allows
    every, reviews = range(len(actions)), _among(actions, _REVIEWS)
    allowing, blocking = _among(actions, allows), _among(actions, blocks)
    unknown = [at for at in every if at not in {*allowing, *blocking, *reviews}]
    named = [at for at in every if actions[at] in (flagging or ())]
    if named:
        likeliest = [at for at in (*allowing, *unknown, *reviews, *blocking) if at not in named]
    elif len(actions) == 2:
        likeliest = allowing or [int(blocking == [0])]
    else:
        likeliest = allowing or (unknown if len(unknown) == 1 else [])
    if not likeliest:
        return Roles(place, None, (), ())
    allow = likeliest[0]
    others = [at for at in every if at != allow]
    unknown = [at for at in unknown if at != allow]
    if named:
        flags = named
    elif len(labels) > 2 or len(others) == 1:
        flags = others
    else:
        flags = blocking or (unknown if len(unknown) == 1 else [])
    between = [at for at in others if at in reviews or (flags and at not in flags)]
    return Roles(place, allow, tuple(flags), tuple(between))


def sounds_harmless(label: str) -> bool:
    return _word(label) in _HARMLESS or label.casefold() in _NO


def _harmless_label(labels: Sequence[str], actions: Sequence[str]) -> int | None:
    if len(found := _among(labels, _HARMLESS)) == 1:
        return found[0]
    if len(labels) == 2:
        # Actions in the other order suggest that the labels are, too.
        is_reversed = _word(actions[0]) in _BLOCKS if actions else False
        return None if is_reversed and not sounds_harmless(labels[0]) else 0
    # Of classes that are only numbered, 0 may be any.
    numbers = sum(label.removeprefix("-").isdecimal() for label in labels)
    found = [at for at, label in enumerate(labels) if sounds_harmless(label)]
    return found[0] if len(found) == 1 and numbers < 2 else None


def _among(names: Sequence[str], words: Collection[str]) -> list[int]:
    return [at for at, name in enumerate(names) if _word(name) in words]


def _word(name: str) -> str:
    return "_".join(name.casefold().removesuffix(".").replace("-", " ").split())

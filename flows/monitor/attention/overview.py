"""Gathers all findings into the concerns at the top of the monitor."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from flows.messages import Limits
from flows.monitor.attention import alerts, labels
from flows.monitor.attention.history import Finding, History
from flows.monitor.attention.limits import exceeded
from flows.monitor.attention.moves import moves
from flows.monitor.concerns import Concern
from flows.monitor.tally import Tally
from flows.text import count

MOST_ALIKE = 3
"""So many keys with the same title are listed, and two or more beyond them become one concern."""


class Attention(NamedTuple):
    """What needs attention now."""

    top: list[Concern]
    """Worst first."""
    by_key: dict[str, Concern]
    """Also the keys that `top` only counts."""


def attention(
    tally: Tally, limits: Limits | None, now: int, currency: str | None = None
) -> Attention:
    """For a tally that has caught up with both topics. `now` is the wall clock."""
    if tally.latest is None:
        return Attention([], {})
    history = History(tally, currency)
    limits = limits or Limits()
    findings = [
        *exceeded(history, limits),
        *moves(history),
        *labels.stopped(history, now),
        *alerts.worse_than_baseline(history),
        *alerts.share_jump(history),
    ]
    concerns = [_noting_swap(each, tally) for each in _merged(findings)]
    by_key = {each.key: each for each in concerns if each.key is not None}
    return Attention([*_folded(concerns), *labels.uneven_coverage(history)], by_key)


def _merged(findings: Iterable[Finding]) -> list[Concern]:
    """One concern for each key, and one for all keys together, under its worst finding's title."""
    by_key: dict[str | None, dict[str, Concern]] = defaultdict(dict)
    for each, _ in sorted(
        findings, key=lambda one: (one.concern.level != "problem", -one.evidence)
    ):
        by_key[each.key].setdefault(each.title, each)
    return [
        replace(
            next(iter(parts.values())),
            detail=" ".join(each.detail for each in parts.values()),
            since=min((one.since for one in parts.values() if one.since is not None), default=None),
        )
        for parts in by_key.values()
    ]


def _noting_swap(concern: Concern, tally: Tally) -> Concern:
    swapped_at, end = tally.by_action.swapped_at, tally.decided.end
    if swapped_at is None or concern.since is None:
        return concern
    if abs(concern.since - swapped_at) > (end - swapped_at) / 2:
        return concern
    return replace(concern, detail=f"{concern.detail} The models changed at about that time.")


def _folded(concerns: list[Concern]) -> list[Concern]:
    alike: dict[str, list[Concern]] = defaultdict(list)
    for each in concerns:
        if each.key is not None:
            alike[each.title].append(each)
    replaced: dict[Concern, Concern | None] = {}
    for title, keyed in alike.items():
        if len(rest := keyed[MOST_ALIKE:]) > 1:
            since = min((each.since for each in rest if each.since is not None), default=None)
            detail = f"The same holds for {count(len(rest))} more keys."
            replaced |= dict.fromkeys(rest)
            replaced[rest[0]] = Concern(title, detail, None, since, rest[0].level)
    return [shown for each in concerns if (shown := replaced.get(each, each))]

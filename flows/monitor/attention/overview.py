"""Gathers all findings into the concerns at the top of the monitor."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from flows.messages import Limits
from flows.monitor.attention import alerts, silence
from flows.monitor.attention.ceiling import Ceiling
from flows.monitor.attention.coverage import uneven_coverage
from flows.monitor.attention.history import Finding, History
from flows.monitor.attention.limits import exceeded
from flows.monitor.attention.moves import moves
from flows.monitor.concerns import Concern, uncapitalised
from flows.monitor.tally import Tally
from flows.text import count, moment
from producers.messages.times import LATEST

MOST_ALIKE = 3
"""So many keys with the same title are listed, and two or more beyond them become one concern."""


class Attention(NamedTuple):
    """What needs attention now."""

    top: list[Concern]
    """Worst first."""
    by_key: dict[str, Concern]
    """Also the keys that `top` only counts."""
    overall: Sequence[Concern] = ()
    """Those of `top` that are about all keys together."""
    labels_awaited: bool = False
    """Labels have stopped, unless they are still to be written for the newest decisions."""


def attention(
    tally: Tally, limits: Limits | None, now: int, currency: str | None = None
) -> Attention:
    """For a tally that has caught up with both topics. `now` is the wall clock."""
    if tally.latest is None:
        return Attention([], {})
    history = History(tally, currency)
    limits = limits or Limits()
    ceiling = Ceiling(history, limits.max_fpr) if limits.max_fpr else None
    findings = [*(ceiling.findings() if ceiling else ()), *exceeded(history, limits)]
    named = {each.concern.key for each in findings}
    findings += moves(history, [key for key, name in enumerate(history.names) if name in named])
    findings += [*silence.stopped(history, now), *alerts.firing(history, ceiling)]
    concerns = [_with_marks(each, history) for each in _merged(findings, tally.decided.end)]
    by_key = {each.key: each for each in concerns if each.key is not None}
    concerns += uneven_coverage(history)
    overall = [each for each in concerns if each.key is None]
    awaited = not concerns and any(silence.stopped(history, LATEST))
    return Attention(_folded(concerns), by_key, overall, awaited)


def _merged(findings: Iterable[Finding], end: int) -> list[Concern]:
    """One concern for each key, and one for all keys together, under its worst finding's title.

    Labels that have stopped for all keys stand alone, since they have another cause.
    """
    by_key: dict[tuple[str | None, bool], dict[str, Finding]] = defaultdict(dict)
    for each in sorted(findings, key=lambda one: (one.concern.level != "problem", -one.evidence)):
        key, title = each.concern.key, each.concern.title
        by_key[key, key is None and title == silence.STOPPED].setdefault(title, each)
    return [_joined(list(parts.values()), end) for parts in by_key.values()]


def _joined(parts: list[Finding], end: int) -> Concern:
    """It begins with its worst part. A part that began at quite another time says when."""
    starts = [each.concern.since for each in sorted(parts, key=lambda one: not one.is_dated)]
    since, sentences = next((each for each in starts if each is not None), None), []
    is_tested = any(alerts.UNTESTED not in each.concern.detail for each in parts)
    for concern, _, is_dated in parts:
        detail = concern.detail.replace(f" {alerts.UNTESTED}", "") if is_tested else concern.detail
        own = concern.since if is_dated else None
        if since and own and abs(own - since) > max(end - own, end - since) / 2:
            detail += f" That is since {moment(own)}."
        sentences.append(detail)
    return replace(parts[0].concern, detail=" ".join(sentences), since=since)


def _earliest(concerns: Iterable[Concern]) -> int | None:
    return min((each.since for each in concerns if each.since is not None), default=None)


def _with_marks(concern: Concern, history: History) -> Concern:
    """Notes what changed about the job close to its start, as against how long ago that was."""
    if (since := concern.since) is None:
        return concern
    end = history.tally.decided.end
    near = [each.title for each in history.marks if abs(since - each.time) < (end - each.time) / 4]
    notes = "".join(f" {title} at about that time." for title in dict.fromkeys(near))
    return replace(concern, detail=concern.detail + notes)


def _folded(concerns: list[Concern]) -> list[Concern]:
    alike: dict[str, list[Concern]] = defaultdict(list)
    for each in concerns:
        if each.key is not None:
            alike[each.title].append(each)
    replaced: dict[Concern, Concern | None] = {}
    for title, keyed in alike.items():
        if len(rest := keyed[MOST_ALIKE:]) > 1:
            more = f"{count(len(rest))} more keys: {uncapitalised(title)}"
            detail = "They come first in the table of keys."
            replaced |= dict.fromkeys(rest)
            replaced[rest[0]] = Concern(more, detail, None, _earliest(rest), rest[0].level)
    return [shown for each in concerns if (shown := replaced.get(each, each))]

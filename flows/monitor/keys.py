"""Finding and sorting keys."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from flows.monitor.concerns import Concern
from flows.monitor.results import Result
from flows.monitor.spans import Lifetime, Window
from flows.text import name

FIGURES: dict[str, Callable[[Result], float | None]] = {
    "decisions": lambda result: result.decisions,
    "blocked": lambda result: result.blocked.own,
    "cost": lambda result: result.cost.own,
    "saving": lambda result: result.saved,
    "fpr": lambda result: result.false_positive_rate.own,
    "recall": lambda result: result.recall.own,
}
ORDERS = ("key", *FIGURES)
_WORST_IS_LOW = ("key", "saving", "recall")


@dataclass(frozen=True)
class KeyQuery:
    """Which keys to list. Without `sort`, those that need attention and then the busiest."""

    find: str = ""
    sort: str | None = None
    reverse: bool = False
    """Otherwise the worst or the largest come first."""
    by_lifetime: bool = False
    page: int = 1
    per_page: int = 25

    @property
    def ascending(self) -> bool:
        return (self.sort in _WORST_IS_LOW) != self.reverse


class KeyRow(NamedTuple):
    """One key's figures."""

    key: str
    recent: Result
    lifetime: Result
    concern: Concern | None


class KeyList(NamedTuple):
    """One page of the keys that a query finds."""

    rows: list[KeyRow]
    first: int
    """The number of rows on earlier pages."""
    found: int
    known: int


def list_keys(
    query: KeyQuery, window: Window, lifetime: Lifetime, concerns: Mapping[str, Concern]
) -> KeyList:
    keys, wanted = lifetime.tally.keys.listed(), query.find.casefold()
    found = [
        number
        for number, key in enumerate(keys)
        if wanted in key.casefold() or wanted in name(key).casefold()
    ]
    found.sort(key=lambda number: (-window.totals[number, 0], -lifetime.totals[number, 0]))
    if query.sort in FIGURES:
        # Under chargebacks, what comes from labels is known only over the lifetime.
        is_mature = lifetime.basis.chargebacks and query.sort not in ("decisions", "blocked")
        span = lifetime if query.by_lifetime or is_mature else window
        values = {number: FIGURES[query.sort](span.result(number)) for number in found}
        sign = 1 if query.ascending else -1
        found.sort(key=lambda number: (values[number] is None, sign * (values[number] or 0)))
    elif query.sort:
        found.sort(key=lambda number: keys[number].casefold(), reverse=query.reverse)
    else:
        places = {key: place for place, key in enumerate(concerns)}
        found.sort(key=lambda number: places.get(keys[number], len(places)))
    first = min(max(query.page, 1) - 1, max(len(found) - 1, 0) // query.per_page) * query.per_page
    rows = [
        KeyRow(keys[at], window.result(at), lifetime.result(at), concerns.get(keys[at]))
        for at in found[first : first + query.per_page]
    ]
    return KeyList(rows, first, len(found), len(keys))

"""Which field says when a message's event happened, or when its label became known."""

import re
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from statistics import median_low
from typing import Any, NamedTuple

from flows.codecs.mapping.times import TimeReader
from flows.operations.proposal.draft import Draft, listed, rivalry
from flows.operations.proposal.fields import Document, Fields, name_of, words_of
from flows.settings.mapping import MessageMapping
from producers.errors import InputError
from producers.messages.times import MODERN, duration, now

_TIME_WORDS = {
    "at",
    "on",
    "time",
    "timestamp",
    "ts",
    "date",
    "datetime",
    "created",
    "when",
    "epoch",
}
_BEGINNINGS = {"created", "occurred", "event", "transaction", "txn", "timestamp", "time", "ts"}
_NUMBER = re.compile(r"\d{9,}(\.\d*)?")
_DAY = duration("1d")


class _Time(NamedTuple):
    """A field that holds times."""

    path: str
    unit: str | None
    age: int
    """By how much it usually precedes the record's timestamp."""


def is_named_as_time(path: str) -> bool:
    return not _TIME_WORDS.isdisjoint(words_of(name_of(path))[-2:])


def propose_time(draft: Draft, fields: Fields, *, latest: bool) -> None:
    """For labels the `latest`, since an earlier one is the event's and would look ahead."""
    usual = fields.usual(str, int, float, Decimal, date, datetime)
    times = [time for path in usual if (time := _time_at(fields, path))]
    if not times:
        doubt = "no field holds a time, so each record's timestamp counts"
        if named := [*filter(is_named_as_time, usual)]:
            doubt = f"the record's timestamp counts, unless you give {listed(named)} a date_format"
        draft.propose("time", "", doubt)
        return
    best, *others = sorted(
        times,
        key=lambda one: (latest or _BEGINNINGS.isdisjoint(words_of(name_of(one.path))), one.age),
    )
    draft.propose("time", best.path, rivalry(one.path for one in others))
    if best.unit:
        draft.propose("time_unit", best.unit)
    elif not any(map(_has_zone, fields.values[best.path])):
        draft.propose("time_zone", "UTC", "the times name no zone")


def _time_at(fields: Fields, path: str) -> _Time | None:
    """None unless most values are times from 2001 to about when their records were written."""
    values = fields.values[path]
    is_number = fields.is_most(_NUMBER.fullmatch(str(value)) for value in values)
    # Ids and phone numbers have as many digits.
    if is_number and not is_named_as_time(path):
        return None
    units: tuple[Any, ...] = ("s", "ms", "us", "ns") if is_number else (None,)
    for unit in units:
        age = partial(_age, TimeReader(MessageMapping(time_unit=unit), ""))
        if fields.is_most(one is not None for one in map(age, values, fields.documents)):
            ages = [one for one in map(age, values, fields.documents) if one is not None]
            return _Time(path, unit, median_low(ages))
    return None


def _age(read: TimeReader, value: Any, document: Document) -> int | None:
    written = document.timestamp if document.timestamp > MODERN else now()
    with suppress(InputError):
        if MODERN <= (time := read(value)) <= written + _DAY:
            return max(written - time, 0)
    return None


def _has_zone(value: Any) -> bool:
    if isinstance(value, str):
        return bool(re.search(r"(?i)(z|utc|:\d\d(\.\d+)?[+-][\d:]+)\s*$", value))
    return getattr(value, "tzinfo", None) is not None

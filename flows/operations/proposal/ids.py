"""Which field identifies an event, on its own topic and on those of its labels."""

import re
from collections.abc import Collection, Iterable
from decimal import Decimal

from flows.operations.proposal.draft import Draft, rivalry
from flows.operations.proposal.fields import KAFKA_KEY, Fields, words_of
from flows.operations.proposal.times import is_named_as_time

_DISTINCT = 0.9
"""A producer that retries repeats a few ids."""
_ID_WORDS = {"id", "uuid", "guid", "ref", "reference", "number", "no", "hash", "sha", "md"}
_EVENT_WORDS = {"transaction", "txn", "tx", "trans", "payment", "charge"}


def propose_event_id(draft: Draft, events: Fields, labels: Iterable[Fields]) -> str | None:
    """A field with a value of its own in each message: at best, one that labels name too."""
    named = {text for one in labels for path in _candidates(one) for text in one.texts(path)}
    ranks = {}
    for path in _candidates(events):
        if len(texts := events.distinct(path)) >= _DISTINCT * len(events):
            # Counters of different things have values in common.
            met = not named.isdisjoint(texts)
            ranks[path] = met and _name_rank(path) > 0, _name_rank(path), met
    ranks = {path: rank for path, rank in ranks.items() if any(rank)}
    if not ranks:
        draft.ask("id", "the field that tells each event from all others")
        return None
    best, *others = sorted(ranks, key=ranks.__getitem__, reverse=True)
    rivals = [path for path in others if ranks[path][2] or not ranks[best][2]]
    draft.propose("id", best, rivalry(rivals))
    return best


def propose_label_id(draft: Draft, labels: Fields, ids: Collection[str]) -> str | None:
    """A field whose values are sampled events' ids, or else look like them."""
    ranks = {}
    for path in _candidates(labels):
        texts = labels.distinct(path)
        met, alike = sum(text in ids for text in texts), look_alike(texts, ids)
        refers = bool(_EVENT_WORDS & {*words_of(path)})
        is_counter = all(map(str.isdecimal, texts))
        is_varied = len(texts) > len(labels) / 4
        if is_varied and (_name_rank(path) or (met and not is_counter)) and (alike or not ids):
            # A label's own `id` may count through the same numbers as its event's.
            ranks[path] = met > 0 and not is_counter, refers, met > 0, _name_rank(path) == 1, met
    if not ranks:
        draft.ask("id", "the field that holds the event's id; none looks like the events' ids")
        return None
    best, *others = sorted(ranks, key=ranks.__getitem__, reverse=True)
    rivals = [path for path in others if ranks[path][0] or not ranks[best][0]]
    unmet = "" if ranks[best][-1] else "no sampled label names a sampled event"
    draft.propose("id", best, unmet, rivalry(rivals))
    return best


def look_alike(some: Collection[str], ids: Iterable[str]) -> bool:
    """Whether most have the form of one of these ids."""
    shapes = {*map(_shape, ids)}
    return 2 * sum(_shape(text) in shapes for text in some) > len(some)


def _shape(text: str) -> str:
    """What is left without the parts that count up or are random."""
    if re.fullmatch(r"[0-9a-fA-F-]{24,}", text):
        return f"{len(text)} hexadecimal"
    return re.sub(r"[A-Za-z0-9]+", lambda part: _part_shape(part[0]), text)


def _part_shape(part: str) -> str:
    if part.isdecimal() or len(part) < 8:
        return re.sub(r"\d+", "9", part)
    counted = re.fullmatch(r"([A-Za-z]{1,4})\d{6,}", part)
    return f"{counted[1]}9" if counted else "*"


def _candidates(fields: Fields) -> list[str]:
    paths = [path for path in fields.usual(str, int, Decimal) if not is_named_as_time(path)]
    keys = fields.texts(KAFKA_KEY)
    is_own = fields.is_most(keys) and all(fields.texts(path) != keys for path in paths)
    return paths + [KAFKA_KEY] * is_own


def _name_rank(path: str) -> int:
    """3 for `payment_id`, 2 for `id`, 1 for `card_id`, and 0 for `amount`."""
    words = words_of(path)
    last = [word for word in words if not word.isdecimal()][-2:]
    if last and (last[-1] in _EVENT_WORDS or (last[-1] in _ID_WORDS and last[0] in _EVENT_WORDS)):
        return 3
    if not last or last[-1] not in _ID_WORDS:
        return 0
    return 2 if last[0] in (last[-1], "after", "data", "payload", "event") else 1

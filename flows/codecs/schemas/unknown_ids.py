"""Keeps bad schema ids from flooding the registry. None is refused unless it was denied."""

import time

from flows.codecs.features import Unusable
from flows.codecs.schemas.client import RegistryUnavailable

_NEW_PER_SECOND, _REPEATS_PER_SECOND = 50, 5
_MOST_DEBT = 10
_MOST_KEPT = 100_000
_REUSE = (1, 1), (_MOST_DEBT / 2, 300)
"""Above each debt, for how many seconds a denial stands. Messages that wait are all tried again,
and get further only if the earlier ones' denials have lasted."""


class UnknownIds:
    """The registry's denials. Each adds to a debt, in seconds, that time pays off.

    The registry may give a denied id to its next schema, so a denial is reused only in a flood.
    """

    def __init__(self) -> None:
        self._denials: dict[int, tuple[float, str]] = {}
        self._paid_until = 0.0

    def check(self, schema_id: int) -> None:
        """Returns if the registry is to be asked."""
        debt = self._paid_until - (now := time.monotonic())
        if schema_id in self._denials:
            when, reason = self._denials[schema_id]
            if any(debt > least and now - when < seconds for least, seconds in _REUSE):
                raise Unusable("unknown_schema", reason)
        if debt > _MOST_DEBT:
            raise RegistryUnavailable(
                "many messages name schemas that the schema registry does not have, so it is "
                f"asked about only {_NEW_PER_SECOND} a second"
            )

    def add(self, schema_id: int, reason: str) -> Unusable:
        now = time.monotonic()
        rate = _REPEATS_PER_SECOND if schema_id in self._denials else _NEW_PER_SECOND
        self._paid_until = max(self._paid_until, now) + 1 / rate
        self._denials[schema_id] = now, reason
        if len(self._denials) > _MOST_KEPT:
            del self._denials[next(iter(self._denials))]
        return Unusable("unknown_schema", reason)

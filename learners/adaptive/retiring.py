"""Which of the user's models to retire. They are numbered as they joined, and the last is deployed.

`standings[n]` is that of models n + 1 against all before them.
"""

from collections.abc import Sequence

from learners.adaptive.contest import Standing
from learners.problem import MOST_DEPLOYED

_TRIAL_LABELS = 4096
_AHEAD, _CLEARLY = 1.0, 3.0
"""Leads, in standard errors."""
_NEGLIGIBLE = 0.15


def after_review(standings: Sequence[Standing]) -> list[int]:
    """Those that stay: all that have weight or are still on trial, and the deployed ones."""
    taken_over = [
        number
        for number, one in enumerate(standings, 1)
        if one.lead > _CLEARLY and one.share > 1 - _NEGLIGIBLE
    ]
    first = max(taken_over, default=0)
    return [
        number
        for number in range(first, len(standings) + 1)
        if number in (first, len(standings)) or not _has_failed(standings[number - 1])
    ]


def before_swap(standings: Sequence[Standing]) -> list[int]:
    """Those that stay beside new models.

    Models on trial keep their place until their labels have come. Otherwise a team that swaps
    faster than its labels arrive would never see any take over.
    """
    kept = after_review(standings)
    if kept[1:] and _has_failed(standings[-1]):
        kept.pop()
    if len(kept) < MOST_DEPLOYED:
        return kept
    second, third = standings
    if not _is_judged(second) and third.lead <= _CLEARLY:
        return [0, 1]
    return [1 if second.lead > _AHEAD else 0, 2]


def _is_judged(standing: Standing) -> bool:
    return standing.labels >= _TRIAL_LABELS or abs(standing.lead) > _CLEARLY


def _has_failed(standing: Standing) -> bool:
    return _is_judged(standing) and standing.lead < 0 and standing.share < _NEGLIGIBLE

"""Each message's part in the sums."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from flows.messages import Decision, Outcome
from learners.arrays import Bools, Floats

MOST_COST, LEAST_CHANCE = 1e120, 1e-12
"""Anyone may have written to the topics, and squares must not overflow."""

Flags = Callable[[Sequence[str]], Bools]
"""Which of these actions flag an event."""


def field(messages: Iterable[Decision | Outcome], name: str) -> list[Any]:
    return list(map(attrgetter(name), messages))


def of_decisions(decisions: Sequence[Decision], risks: Floats, flags: Flags) -> Floats:
    """[decision, measure] of `Decided`. `risks` are the mean scores, and NaN for a fallback."""
    blocked = flags(field(decisions, "action"))
    shadowed = np.array([each.proposed is not None for each in decisions])
    proposed = [each.proposed or each.action for each in decisions] if shadowed.any() else None
    score, chance = np.nan_to_num(risks), _numbers(decisions, "label_chance")
    sampled = (chance > 0) & (chance < 1)
    columns = [
        np.ones(len(decisions)),
        blocked,
        flags(field(decisions, "baseline")),
        field(decisions, "audit"),
        chance == 0,
        shadowed,
        flags(proposed) if proposed else blocked,
        ~np.isnan(risks),
        score,
        score**2,
        sampled,
        sampled / chance.clip(LEAST_CHANCE),
    ]
    return np.array(columns, np.float64).T


def of_outcomes(outcomes: Sequence[Outcome], negative: Bools | None, flags: Flags) -> Floats:
    """[outcome, measure] of `Sums`, after those of `Decided`. Without `negative`, no label is
    counted as negative or positive."""
    paid, expected, baseline_cost, proposed_cost, limited_cost = (
        _numbers(outcomes, name).clip(-MOST_COST, MOST_COST)
        for name in (
            "cost",
            "expected_cost",
            "baseline_cost",
            "proposed_cost",
            "proposed_baseline_cost",
        )
    )
    labelled = np.array([each.label is not None for each in outcomes])
    answered = labelled | ~np.isnan(paid)
    weight = _numbers(outcomes, "weight").clip(0, 1 / LEAST_CHANCE) * answered
    truths = [False, False] if negative is None else [negative, labelled & ~negative]
    baseline_blocked = flags(field(outcomes, "baseline"))

    def judged(counts: Bools, cost: Floats, baseline: Floats, blocked: Floats | Bools) -> Floats:
        own = weight * counts
        columns = [counts, own, own**2, own * cost, (own * cost) ** 2, own * baseline]
        columns += [(own * (baseline - cost)) ** 2, own * np.isnan(baseline - cost)]
        for truth in (own * each for each in truths):
            columns += [truth, truth * blocked, truth * baseline_blocked]
        columns += [counts * (abs(baseline - cost) > 0), own * paid]
        sums = np.array(columns, np.float64)
        return np.where(np.isnan(sums), 0, sums)

    # A held-out event stands for itself, which was allowed, and for those that were blocked.
    held = np.array([each.held_back is not None for each in outcomes])
    blocked = np.where(held, 1 - 1 / weight.clip(1), flags(field(outcomes, "action")))
    acted = judged(answered, _either(expected, paid), baseline_cost, blocked)
    proposed = np.zeros_like(acted)
    if (shadowed := answered & [each.proposed is not None for each in outcomes]).any():
        blocks = flags([each.proposed or each.action for each in outcomes])
        proposed = judged(shadowed, proposed_cost, _either(limited_cost, baseline_cost), blocks)
    return np.vstack([acted, proposed, [each.status == "assumed" for each in outcomes]]).T


def _numbers(messages: Iterable[Decision | Outcome], name: str) -> Floats:
    """None becomes NaN."""
    return np.array(field(messages, name), np.float64)


def _either(first: Floats, second: Floats) -> Floats:
    return np.where(np.isnan(first), second, first)

"""What the held-out events tell of the blocks that got no label, and why they may not."""

from typing import NamedTuple

from flows.estimates.holdout import no_sample
from flows.estimates.totals import Drawn, Total, Unlabelled, combined, sampled_total
from learners.arrays import Floats


class Blocks(NamedTuple):
    """Sums over the unlabelled blocks on which a value depends."""

    events: float
    no_chance: float
    risk: float
    inverse_chance: float
    amount: float
    amount_square: float


def total_with(
    known: float, rest: Blocks, drawn: Floats, levels: tuple[float, float]
) -> Total | None:
    """`drawn` has the sums of the held-out negatives and positives. None if they tell nothing."""
    negatives, positives = (Drawn(*each) for each in drawn.tolist())
    if not rest.events + rest.no_chance:
        return Total(known, known, known)
    if rest.no_chance or negatives.events + positives.events < 1:
        return None
    # Sums of revisions that cancel out leave rounding errors.
    negatives, positives = (
        each if each.events >= 1 else Drawn(*[0.0] * len(each)) for each in (negatives, positives)
    )
    blocks = Unlabelled(rest.events, 0.0, rest.events, rest.risk, rest.events, rest.inverse_chance)
    scatter = rest.amount_square * rest.events / rest.amount**2 - 1 if rest.amount > 1e-100 else 0.0
    return combined(
        known, [sampled_total(blocks, negatives, positives, levels, max(scatter, 0))], []
    )


def why_no_saving(rest: Blocks, has_holdout: bool) -> str:
    if has_holdout and rest.no_chance:
        return (
            f"the two sides differ on {rest.no_chance:,.0f} blocked events that could not be held "
            "out; `boltzflow estimate` bounds those"
        )
    return no_sample(rest.events + rest.no_chance, has_holdout)


def why_no_cost(blocks: Blocks, has_holdout: bool) -> str:
    if not has_holdout:
        return "blocked events get no label, and there is no holdout"
    if blocks.no_chance:
        return f"{blocks.no_chance:,.0f} blocked events could not be held out"
    return "no held-out event is mature yet"

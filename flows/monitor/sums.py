"""What the monitor adds up for a key or a period."""

from typing import NamedTuple

from learners.arrays import Floats


class Decided(NamedTuple):
    """Totals over decisions."""

    decisions: float
    blocked: float
    baseline_blocked: float
    audited: float
    unasked: float
    """Decisions that had no chance of a label."""
    shadowed: float
    proposed_blocked: float
    """Outside shadow mode, the proposal is the action."""
    scored: float
    score: float
    """The models' mean chance that the event is not negative."""
    score_square: float
    sampled: float
    """Decisions whose label is left to an audit or a holdout."""
    sampled_weight: float
    """What those labels would weigh."""


class Judged(NamedTuple):
    """How actions did beside the baseline's. Outcomes count by their weight, but in `labels`."""

    labels: float
    """Outcomes with a label or a cost."""
    weight: float
    weight_square: float
    cost: float
    cost_square: float
    baseline_cost: float
    saved_square: float
    uncompared: float
    """Outcomes that lack one of the two costs."""
    negatives: float
    false_positives: float
    baseline_false_positives: float
    positives: float
    true_positives: float
    baseline_true_positives: float
    differing: float
    """Outcomes whose two costs differ."""
    paid: float
    """What the job's own actions cost on the same events."""


class Sums(NamedTuple):
    """All totals of a key or a period. As an array, it is these parts in a row."""

    decided: Decided
    acted: Judged
    proposed: Judged
    """The learner's proposals, on the decisions made in shadow mode."""
    assumed: float

    @classmethod
    def of(cls, row: Floats) -> "Sums":
        decided, labelled = row[:DECIDED_WIDTH].tolist(), row[DECIDED_WIDTH:].tolist()
        sides = Judged(*labelled[ACTED]), Judged(*labelled[PROPOSED])
        return cls(Decided(*decided), *sides, labelled[-1])


ACTED = slice(0, len(Judged._fields))
PROPOSED = slice(ACTED.stop, 2 * ACTED.stop)
"""Within the columns of outcomes, which follow those of decisions."""
DECIDED_WIDTH, LABELLED_WIDTH = len(Decided._fields), PROPOSED.stop + 1
WIDTH = DECIDED_WIDTH + LABELLED_WIDTH

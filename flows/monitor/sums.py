"""What the monitor adds up."""

from typing import NamedTuple


class Sums(NamedTuple):
    """The totals of one key or period. From `cost` on, outcomes count by their weight."""

    decisions: float
    blocked: float
    baseline_blocked: float
    audited: float
    shadowed: float
    proposed_blocked: float
    labelled: float
    assumed: float
    cost: float
    baseline_cost: float
    uncompared: float
    shadow_cost: float
    shadow_baseline_cost: float
    negatives: float
    false_positives: float
    baseline_false_positives: float
    positives: float
    true_positives: float
    baseline_true_positives: float

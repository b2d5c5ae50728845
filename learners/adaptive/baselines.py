"""Rows on which the user's baseline takes another action than the cheapest under the mean score.

There the `threshold` expert has an action but no log-odds. The action may also rest on facts that
the scores lack, so the tiles take it as a context.
"""

from learners.adaptive.aggregation import THRESHOLD
from learners.arrays import Array, Floats, Ints
from learners.batch import NO_LABEL, cheapest_action, costs_of
from learners.compiled import stage, step

STATE_NAME = "has_own_baseline"
"""Whether the key has had such a row."""
CONTEXT_NAME = "own_baseline"
"""One more than the baseline's action on such a row, and zero on any other. It is saved with the
decision, since the guards may change the row's `baseline` afterwards."""


@stage
def mark_rows(updates: Array, belief: Floats, costs: Floats, baseline: Ints, marks: Array) -> None:
    for update in updates:
        if update["label"] == NO_LABEL:
            row = update["row"]
            cheapest = cheapest_action(belief[row], costs_of(costs, row), None)
            marks[row] = 0 if baseline[row] == cheapest else baseline[row] + 1


@step
def leader_of(weights: Floats) -> int:
    """The expert with most weight. The threshold wins ties."""
    leader = THRESHOLD
    for expert in range(len(weights)):
        if weights[expert] > weights[leader]:
            leader = expert
    return leader

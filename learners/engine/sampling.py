"""Audits and the holdout: a random sample of the decisions that would otherwise get no label."""

import numpy as np

from learners.arrays import Floats
from learners.engine.config import EngineConfig, Sampling
from learners.engine.decision_log import Table
from learners.engine.record_limits import FIRST_HELD_BACK
from learners.guards.loop import HOLDOUT
from learners.guards.stack import Guarded


def sampling_chances(sampling: Sampling, amounts: Floats | None) -> Floats | float:
    """By event, its chance of being drawn if its action brings no label."""
    if sampling.cap is None or amounts is None:
        return sampling.share
    field, cap = sampling.cap
    return np.where(amounts[:, field] <= cap, sampling.share, 0.0)


def draw_sample(config: EngineConfig, events: Table, draws: Floats, guarded: Guarded) -> None:
    """Write each decision's `label_chance`, which comes in as `sampling_chances`, and `weight`.

    A chargeback can only follow an allowed event, so there the drawn events are let through.
    """
    labelled_actions, chance = config.sampling.labelled_actions, events["label_chance"]
    lets_through = config.problem.feedback == "chargeback"
    if lets_through:
        chance[guarded.forced] = 0.0
    labelled = labelled_actions[events["action"]]
    drawn = ~labelled & (draws < chance)
    if lets_through:
        moved = events["probabilities"] * ~labelled_actions * chance[:, None]
        events["probabilities"] -= moved
        allow, replaced = config.problem.costs.allow, events["action"][drawn]
        events["probabilities"][:, allow] += moved.sum(axis=1)
        events["held_back"][drawn] = np.where(replaced == 0, FIRST_HELD_BACK, replaced)
        events["action"][drawn] = allow
        guarded.guard[drawn] = HOLDOUT
    else:
        events["audit"][:] = drawn
    chance[labelled] = 1.0
    events["weight"][:] = (labelled | drawn) / np.where(chance > 0, chance, 1.0)

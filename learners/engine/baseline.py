"""The rule that learners start as and return to, and that every saving is against."""

import numpy as np

from learners.arrays import Floats, Ints
from learners.costs import cheapest_actions, threshold_actions
from learners.engine.config import EngineConfig
from learners.engine.inputs import Events


def baseline_actions(config: EngineConfig, events: Events, belief: Floats, costs: Floats) -> Ints:
    """The action that the event names, or else the user's threshold's, or else the cheapest."""
    if config.baseline_threshold is None:
        actions = cheapest_actions(belief, costs)
    else:
        actions = threshold_actions(belief, costs, config.baseline_threshold)
    named = events.baselines
    return actions if named is None else np.where(named >= 0, named, actions)

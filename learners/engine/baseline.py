"""The rule that learners start as and return to, and that every saving is against."""

from collections.abc import Mapping

import numpy as np

from learners.arrays import Array, Floats, Ints
from learners.costs import cheapest_actions
from learners.engine.config import EngineConfig
from learners.problem import mean_scores


def baseline_actions(
    config: EngineConfig, named: Ints | None, belief: Floats, costs: Floats
) -> Ints:
    """The action that the event names, or else the user's threshold's, or else the cheapest."""
    if config.baseline_threshold is None:
        actions = cheapest_actions(belief, costs)
    else:
        actions = config.problem.costs.threshold_actions(belief, costs, config.baseline_threshold)
    return actions if named is None else np.where(named >= 0, named, actions)


def others_actions(
    config: EngineConfig, named: Ints | None, others: Mapping[str, Array], costs: Floats
) -> dict[str, Ints]:
    """What each of a lineup's other models starts as. No threshold was tuned for a challenger."""
    lineup, actions = config.problem.lineup, {}
    for one in lineup.others:
        belief = mean_scores(others[f"{one.version}/scores"])
        actions[f"{one.version}/threshold_action"] = (
            cheapest_actions(belief, costs)
            if one == lineup.challenger
            else baseline_actions(config, named, belief, costs)
        )
    return actions

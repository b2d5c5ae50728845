"""What each action would have cost on rows of a table, as the engine's outcomes price it."""

import numpy as np

from learners.arrays import Floats, Ints
from learners.engine.config import EngineConfig
from learners.engine.inputs import Labels
from learners.engine.matching import ACTION_COST, REAL_LOSS
from learners.engine.pricing import action_costs, label_prices


def action_prices(
    config: EngineConfig, labels: Ints, taken: Ints, amounts: Floats | None, losses: Floats | None
) -> Floats:
    """[event, action], under each event's own matrix and real loss. NaN where it has no label."""
    costs = config.problem.costs
    prices = action_costs(costs.matrices(amounts), labels)
    if losses is not None:
        blank = [""] * len(labels)
        reported = Labels(blank, blank, labels, labels, np.zeros(len(labels)), losses=losses)
        priced_by = label_prices(config, reported)[1]
        real = np.where(priced_by == REAL_LOSS, losses, np.nan)
        prices = costs.with_real_losses(prices, labels, taken, real)
        own = priced_by == ACTION_COST
        prices[own, taken[own]] = losses[own]
    prices[labels < 0] = np.nan
    return prices

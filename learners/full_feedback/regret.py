"""Theorems 1 and 2 of Anderson and Hespanha, for costs scaled into [0, 1].

`sharpness` is β times the range of costs. `penalty` is the theorems' |Y|·log|A| or
|C|·log(|A|·|C|), divided by the discounted number of labels.
"""

import math

from learners.compiled import stage


def complexity(classes: int, actions: int, *, finite: bool) -> float:
    return classes * math.log(actions if finite else actions * classes)


def cost_bound(best_fixed_cost: float, penalty: float, sharpness: float) -> float:
    """The right side of equations 7 and 12."""
    if sharpness == 0:
        return math.inf
    return (sharpness * best_fixed_cost + penalty) / -math.expm1(-sharpness)


@stage
def best_sharpness(penalty: float) -> float:
    """Minimises the bound on the costliest stream: Newton's method on e^x = 1 + x + penalty."""
    penalty = min(max(penalty, 1e-20), 1e100)
    sharpness = math.log1p(penalty + math.sqrt(2 * penalty))
    for _ in range(3):
        growth = math.expm1(sharpness)
        sharpness -= (growth - sharpness - penalty) / growth
    return sharpness

"""The messages of a job under chargebacks, with figures that can be checked by hand."""

from tests.support.engine import DAY
from tests.support.job_outputs import NOON, decision, outcome


def chargebacks(holdout, shadow=False, **fields):
    """At costs of 1 and 5: 200 would-be blocks that the baseline allows, of which three in four
    are positive; 10 allowed negatives; and 10 young events, with chargebacks already.

    In shadow mode it is the baseline that blocks the 200, and the learner that would allow them.
    """
    decisions, outcomes = [], []
    for n in range(220):
        days = n / 200 if n < 200 else n - 190 if n < 210 else 30
        held = n < 200 and bool(holdout) and n % round(1 / holdout) == 0
        positive = n < 150 or n >= 210
        baseline = "block" if shadow and n < 200 else "allow"
        shared = {"id": str(n), "time": NOON + round(days * DAY), "risk": 0.5} | fields
        shared |= {"proposed": "allow"} if shadow else {}
        action, chance = "allow" if held or n >= 200 else "block", holdout if n < 200 else 1.0
        decisions.append(
            decision(action=action, baseline=baseline, label_chance=chance, holdout=held, **shared)
        )
        if action == "allow":
            costs = {"allow": 5.0 * positive, "block": 1.0 - positive}
            shared |= {"cost": costs["allow"], "baseline_cost": costs[baseline]}
            shared |= {"proposed_cost": costs["allow"]} if shadow else {}
            shared |= {"weight": 1 / chance, "status": "labelled" if positive else "assumed"}
            if held:
                expected = holdout * costs["allow"] + (1 - holdout) * costs["block"]
                shared |= {"held_back": "block", "expected_cost": expected}
            outcomes.append(outcome(len(outcomes), str(int(positive)), action, baseline, **shared))
    return outcomes, decisions

from itertools import product

import numpy as np
import pytest

from benchmarks.estimates import coverage
from flows.estimates.estimators import Observations, Unsupported, estimate_cost


def observations(cost, seen, chance, guess=0.5):
    cost, seen, chance, guess = np.broadcast_arrays(np.array(cost, float), seen, chance, guess)
    cost = np.where(seen, cost, np.nan)
    return Observations(cost, seen, chance, guess, guess, np.zeros(len(cost), np.int64))


@pytest.mark.parametrize("logger", ["exp4s", "exp4s, amounts", "audit 10%"])
def test_intervals_cover_the_true_cost_about_95_times_in_100(logger):
    found = coverage(logger, events=2000, runs=100)
    assert found.refused == 0
    assert found.covered == pytest.approx(0.95, abs=0.04)


def test_a_worked_example():
    """Of 200 events, 100 are seen for sure and cost 0; of the rest, 30 are seen and cost 1."""
    place = np.arange(200)
    found = estimate_cost(
        observations(place >= 100, place < 130, np.where(place < 100, 1, 0.25)), (0, 1)
    )
    assert found.ips.cost == pytest.approx(120 / 200)
    assert found.self_normalised.cost == pytest.approx(120 / 220)
    assert found.effective_events == pytest.approx(80)


def test_ips_and_doubly_robust_are_unbiased_when_chances_follow_what_was_seen():
    costs = np.append([1, 0, 1, 1, 0, 1], np.full(100, 0.5))
    mean = np.zeros(2)
    for seen in map(np.array, product([False, True], repeat=6)):
        chances = np.append(0.5, np.where(seen[:-1], 0.3, 0.8))
        sure = np.ones(100, bool)
        found = estimate_cost(
            observations(costs, np.r_[seen, sure], np.r_[chances, sure], 0.1), (0, 1)
        )
        luck = np.where(seen, chances, 1 - chances).prod()
        mean += luck * np.array([found.ips.cost, found.doubly_robust.cost])
    assert mean == pytest.approx(costs.mean())


def test_costs_that_were_all_seen_are_exact():
    found = estimate_cost(observations([0, 1, 1, 0], True, 1.0), (0, 1))
    assert found.exact
    for each in (found.ips, found.self_normalised, found.doubly_robust):
        assert (each.low, each.cost, each.high) == pytest.approx((0.5, 0.5, 0.5))


def test_seeing_no_cost_does_not_prove_that_there_is_none():
    seen = np.arange(10_000) % 100 == 0
    found = estimate_cost(observations(np.zeros(10_000), seen, 0.01, guess=0.0), (0, 1))
    assert found.doubly_robust.high == pytest.approx(0.038, abs=0.001)


def test_a_few_barely_seen_events_may_have_cost_anything():
    rare = np.arange(1000) < 10
    found = estimate_cost(observations(np.full(1000, 0.5), ~rare, np.where(rare, 1e-6, 1)), (0, 1))
    assert found.rare_events == 10
    assert (found.ips.low, found.ips.high) == pytest.approx((0.495, 0.505))


@pytest.mark.parametrize(
    ("events", "chance", "reason"),
    [(1, 0, "had no chance"), (11, 1e-6, "almost no chance"), (1000, 0.02, "worth 20 events")],
)
def test_too_little_support_is_refused(events, chance, reason):
    chances = np.where(np.arange(1000) < events, chance, 1)
    with pytest.raises(Unsupported, match=reason):
        estimate_cost(observations(np.ones(1000), chances > 0.01, chances), (0, 1))

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from learners.bandits.exploration import Exploration, solve_exploration
from learners.bandits.policies import best_policy, policy_class, rule_losses
from learners.costs import CostModel
from learners.errors import LearnerError
from learners.problem import Problem
from learners.registry import build_learner
from learners.stream import stream_batch

CLASSES = {
    "thresholds": (Problem(CostModel(1 - np.eye(2)), contexts=2), "thresholds", 4),
    "ladders": (Problem(CostModel(np.array([[0, 4, 1], [5, 0, 1.0]]))), "thresholds", 3),
    "fallbacks": (Problem(CostModel(1 - np.eye(3))), "thresholds", 2),
    "cells": (Problem(CostModel(np.array([[0, 4, 1], [5, 0, 1.0]])), contexts=2), "cells", 2),
}


def every_policy(policies):
    """[policy, cell]: the action."""
    choices = product(policies.rules.T, repeat=policies.groups)
    return np.array([np.concatenate(rules) for rules in choices])


def losses_of(policies, table):
    losses = np.empty((policies.groups, policies.rules.shape[1]))
    rule_losses(policies.rules, table, losses)
    return losses


@given(st.sampled_from(list(CLASSES)), st.integers(0, 1000))
def test_the_oracle_finds_the_best_of_all_policies(kind, seed):
    policies = policy_class(*CLASSES[kind])
    table = np.random.default_rng(seed).normal(size=policies.expected.shape)
    cells, chosen = np.arange(policies.cells), np.empty(policies.groups, np.int64)
    least = best_policy(losses_of(policies, table), chosen)
    assert least == pytest.approx(table[cells, every_policy(policies)].sum(axis=1).min())
    assert least == pytest.approx(table[cells, policies.rules.T[chosen].ravel()].sum())


def test_the_default_class_is_33_thresholds_and_holds_the_static_one():
    learner = build_learner("exp4s", Problem(CostModel(1 - np.eye(2)), feedback="bandit"))
    positive = np.array([0, 0.3, 0.5, 0.500001, 1])
    batch = stream_batch(learner, np.c_[1 - positive, positive][:, None], np.zeros(5, np.int64))
    actions = learner.policies.rules[learner.policies.cells_of(batch.rows)].T
    assert len(actions) == 33
    assert (np.diff(actions) >= 0).all()
    assert [0, 0, 0, 1, 1] == batch.rows.baseline.tolist() in actions.tolist()


def test_review_lies_between_allow_and_block():
    assert [0, 2, 1] in policy_class(*CLASSES["ladders"]).rules.T.tolist()


@given(
    st.sampled_from(list(CLASSES)),
    st.integers(0, 1000),
    st.sampled_from([0.002, 0.02, 0.1]),
    st.sampled_from([0.3, 3.0, 100.0, 5e5]),
)
def test_exploration_meets_constraints_4_and_5(kind, seed, floor, b):
    policies, random = policy_class(*CLASSES[kind]), np.random.default_rng(seed)
    cells, actions = np.arange(policies.cells), policies.expected.shape[1]
    shares = random.dirichlet(np.ones(policies.cells))
    table = shares[:, None] * random.random(policies.expected.shape)
    losses, plan = losses_of(policies, table), np.empty(table.shape)
    regrets = losses - losses.min(axis=1, keepdims=True)
    solve_exploration(Exploration(policies.rules, regrets, shares, floor, b * floor), plan)

    np.testing.assert_allclose(plan.sum(axis=1), 1)
    assert plan.min() >= floor
    taken = every_policy(policies)
    loss = table[cells, taken].sum(axis=1)
    unsmoothed = (plan - floor) / (1 - actions * floor)
    assert (unsmoothed * table).sum() - loss.min() <= 2 * b * actions * floor + 1e-9
    variance = (shares / plan[cells, taken]).sum(axis=1)
    assert (variance <= 2 * actions + (loss - loss.min()) / (b * floor) + 1e-6).all()


@pytest.mark.parametrize(
    ("options", "contexts", "message"),
    [
        ({"bins": 1024}, 1, "threshold policies"),
        ({"bins": 1024, "policies": "cells"}, 100, "combinations"),
        ({"cost_min": 5}, 1, "cost_min below cost_max"),
        ({"interval": 1}, 1, "interval"),
    ],
)
def test_unusable_options_are_refused(options, contexts, message):
    problem = Problem(CLASSES["ladders"][0].costs, contexts=contexts, feedback="bandit")
    with pytest.raises(LearnerError, match=message):
        build_learner("exp4s", problem, options)

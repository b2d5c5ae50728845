"""Runs a batch of decisions and matched labels through a policy version's learner and guards."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from learners.arrays import Array, Bools, Floats, Ints
from learners.batch import COST_ONLY, NO_LABEL, Batch, Feedback
from learners.engine.config import EngineConfig
from learners.engine.decision_log import Published, Table
from learners.engine.inputs import steps_among
from learners.engine.matching import MATRIX
from learners.engine.policy import PolicyVersion
from learners.engine.pricing import action_costs, matrices_of, recovered_labels
from learners.engine.sampling import draw_sample
from learners.guards.stack import GuardOptions


class PolicyBatch(NamedTuple):
    """One policy version's part of a batch. The table's first `events` rows are to be decided."""

    table: Table
    learned_at: Floats
    events: int
    steps: Ints
    matches: Array
    rows: Ints
    """By match, its row of the table."""
    learnable: Bools
    """By match: False if the key was reset or dropped since, or the record holds a NaN."""
    orphaned: Bools
    """By match: it would be learnable, had its key not been dropped. Its slot is not its key's."""
    audit_draws: Floats
    published: Published


def decide_and_update(
    config: EngineConfig, policy: PolicyVersion, whole: PolicyBatch
) -> tuple[Ints, int]:
    """Returns, by event, the guard that changed the action or -1; and how many labels were learned.

    With partial feedback, a label's meaning can depend on the action as the guards left it. The
    batch is then cut wherever a label follows its own event.
    """
    cuts = _cuts(whole) if _feedback_depends_on_actions(config, policy, whole) else []
    if not cuts:
        return _process(config, policy, whole)
    bounds = pairwise([0, *cuts, len(whole.steps)])
    guards, learned = zip(
        *(_process_part(config, policy, whole, *ends) for ends in bounds), strict=True
    )
    return np.concatenate(guards), sum(learned)


def _feedback_depends_on_actions(
    config: EngineConfig, policy: PolicyVersion, whole: PolicyBatch
) -> bool:
    if config.problem.feedback != "bandit":
        return config.problem.feedback != "full"
    if policy.needs_labels:
        return bool((whole.matches["label"] == COST_ONLY).any())
    return replace(config.guards, first_come=False, bare_baseline=False) != GuardOptions()


def _cuts(whole: PolicyBatch) -> list[int]:
    cuts: list[int] = []
    settled = decided = 0
    rows = whole.rows.tolist()
    for at, step in enumerate(whole.steps.tolist()):
        if step >= 0:
            decided += 1
        elif settled <= rows[~step] < whole.events:
            cuts.append(at)
            settled = decided
    return cuts


def _process_part(
    config: EngineConfig, policy: PolicyVersion, whole: PolicyBatch, start: int, end: int
) -> tuple[Ints, int]:
    steps = whole.steps[start:end].copy()
    is_event = steps >= 0
    events, matches = steps[is_event], ~steps[~is_event]
    earlier, places = np.unique(whole.rows[matches], return_inverse=True)
    taken = np.concatenate([events, earlier])
    steps[is_event], steps[~is_event] = np.arange(len(events)), ~np.arange(len(matches))
    part = PolicyBatch(
        {name: column[taken] for name, column in whole.table.items()},
        whole.learned_at[taken],
        len(events),
        steps,
        whole.matches[matches],
        len(events) + places,
        whole.learnable[matches],
        whole.orphaned[matches],
        whole.audit_draws[events],
        whole.published,
    )
    result = _process(config, policy, part)
    for name, column in part.table.items():
        whole.table[name][taken] = column
    whole.learned_at[taken] = part.learned_at
    return result


def _process(config: EngineConfig, policy: PolicyVersion, part: PolicyBatch) -> tuple[Ints, int]:
    table, events = part.table, part.events
    feedback = _feedback(config, policy, part, "previous")
    for_guards = part.learnable & (feedback.weight > 0)
    if policy.needs_labels:
        for_guards &= feedback.label != COST_ONLY

    # A learner that was frozen takes back the label that it last had, not the latest.
    own = feedback
    if (part.matches["last_learned"] != part.matches["previous"]).any():
        own = _feedback(config, policy, part, "last_learned")
    # What all keys share can still learn from the labels of a key that is gone.
    usable = for_guards
    if policy.parts and part.orphaned.any():
        usable = usable | (part.orphaned & (feedback.weight > 0) & (feedback.label != COST_ONLY))
    for_learner = usable & ((own.label != NO_LABEL) | (own.previous != NO_LABEL))
    for_learner &= policy.can_learn and not config.freeze
    if part.published:
        # The models behind a decision may all have been retired since.
        for_learner &= policy.has_scored(table)[part.rows]

    learned = int(for_learner.sum())
    if (priced := part.matches["priced_by"] != MATRIX).any():
        # Only the loss has changed, and learners go by the costs that they decided on.
        same = priced & (feedback.label >= 0) & (feedback.label == feedback.previous)
        for_learner &= ~(same & (own.previous == own.label))

    policy.learner.process(_batch(policy, part, own, for_learner))
    guarded = policy.guards.apply(_batch(policy, part, feedback, for_guards))
    table["proposed"][:events] = guarded.proposed
    table["proposed_baseline"][:events] = guarded.proposed_baseline
    if events and config.problem.is_sampled:
        decided = {name: column[:events] for name, column in table.items()}
        draw_sample(config, decided, part.audit_draws, guarded)
    return guarded.guard, learned


def _feedback(
    config: EngineConfig, policy: PolicyVersion, part: PolicyBatch, undone: str
) -> Feedback:
    """`undone` is the field of the matches that has the label to take back."""
    matches, costs = part.matches, matrices_of(config.problem.costs.matrix, part.table, part.rows)
    label, previous = matches["label"].copy(), matches[undone].copy()
    if config.problem.feedback == "bandit" and policy.needs_labels:
        actions = part.table["action"][part.rows]
        label = recovered_labels(costs, actions, label, matches["cost"])
        previous = recovered_labels(costs, actions, previous, matches["previous_cost"])
    priced = np.where(label[:, None] >= 0, action_costs(costs, label), matches["cost"][:, None])
    if policy.needs_labels:
        previous[previous == COST_ONLY] = NO_LABEL
    elif config.problem.feedback == "bandit":
        label[label >= 0] = COST_ONLY
    weight = part.table["weight"][part.rows]
    return Feedback(
        part.rows, label, previous, priced, weight, matches["clock"].copy(), part.orphaned
    )


def _batch(policy: PolicyVersion, part: PolicyBatch, feedback: Feedback, kept: Bools) -> Batch:
    steps = part.steps
    if not kept.all():
        steps = steps_among(steps, np.ones(len(steps) - len(kept), bool), kept)
        feedback = Feedback._make(column[kept] for column in feedback)
    return policy.batch(part.table, part.learned_at, steps, feedback, part.events)

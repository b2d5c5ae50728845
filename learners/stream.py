"""A stream that fits in memory as one batch for a bare learner, for simulations and benchmarks."""

import numpy as np

from learners.arrays import Array, Floats, Ints
from learners.batch import NO_LABEL, Batch, Feedback, Rows
from learners.costs import cheapest_actions, matrix_numbers
from learners.learner import Learner
from learners.problem import mean_scores


def stream_batch(
    learner: Learner,
    scores: Floats,
    labels: Ints,
    *,
    times: Ints | None = None,
    label_times: Ints | None = None,
    leaves: Array | None = None,
    contexts: Ints | None = None,
    slots: Ints | None = None,
    costs: Floats | None = None,
    amounts: Floats | None = None,
    baseline: Ints | None = None,
    seed: int = 0,
) -> Batch:
    """A whole stream as one batch, in which events win ties and NO_LABEL never arrives.

    Events are a second apart and labelled at once, unless times are given. `costs[event,
    action]` replaces the cost matrix.
    """
    problem, events = learner.problem, len(labels)
    zeros = np.zeros(events, np.int64)
    times = 1000 * np.arange(events) if times is None else times
    label_times = times if label_times is None else label_times
    leaves = leaves if learner.uses_leaves else None
    belief, matrices = mean_scores(scores), problem.costs.matrices(amounts)
    rows = Rows(
        slot=zeros if slots is None else np.ascontiguousarray(slots, np.int64),
        time=np.ascontiguousarray(times, np.int64),
        scores=np.ascontiguousarray(scores, np.float64),
        leaves=np.ascontiguousarray(np.empty((events, 0)) if leaves is None else leaves, np.uint16),
        has_leaves=np.full(events, leaves is not None),
        context=zeros if contexts is None else np.ascontiguousarray(contexts, np.int64),
        baseline=cheapest_actions(belief, matrices)
        if baseline is None
        else baseline.astype(np.int64),
        costs=matrices,
        draw=np.random.default_rng(seed).random(events),
        belief=belief,
        risk=problem.costs.risk(belief),
        probabilities=np.zeros((events, problem.actions)),
        action=zeros.copy(),
        expert=zeros.copy(),
        learned_at=np.zeros(events),
    )
    labelled = np.flatnonzero(labels != NO_LABEL)
    labelled = labelled[np.argsort(label_times[labelled], kind="stable")]
    priced = matrices[matrix_numbers(matrices, labelled), labels[labelled]]
    feedback = Feedback(
        row=labelled,
        label=labels[labelled].astype(np.int64),
        previous=np.full(len(labelled), NO_LABEL),
        costs=priced if costs is None else costs[labelled],
        weight=np.ones(len(labelled)),
        time=label_times[labelled].astype(np.int64),
        orphaned=np.zeros(len(labelled), bool),
    )
    steps = np.concatenate([np.arange(events), ~np.arange(len(labelled))])
    steps = steps[np.argsort(np.concatenate([rows.time, feedback.time]), kind="stable")]
    saved = {name: np.zeros(events, kind) for name, kind in learner.context_fields.items()}
    learner.state.grow(int(rows.slot.max(initial=0)) + 1)
    return Batch(steps, rows, feedback, saved, events)

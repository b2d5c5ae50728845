"""Small streams for learners, and the ways a engine may hand them over."""

from itertools import pairwise

import numpy as np

from learners.batch import NO_LABEL, Batch, Feedback, Rows
from learners.stream import stream_batch


def noisy_stream(learner, events, seed, *, keys=1, delay=0, labelled=1.0, baseline=None):
    """Informative scores, whose meaning shifts half way. Labels are up to `delay` events late."""
    problem, random = learner.problem, np.random.default_rng(seed)
    truth = random.integers(problem.labels, size=events)
    odds = np.exp(random.normal(size=(events, problem.models, problem.labels)))
    odds[np.arange(events), :, truth] *= 8
    labels = np.where(np.arange(events) < events // 2, truth, (truth + 1) % problem.labels)
    times = 1000 * np.arange(events)
    return stream_batch(
        learner,
        odds / odds.sum(axis=2, keepdims=True),
        np.where(random.random(events) < labelled, labels, NO_LABEL),
        times=times,
        label_times=times + 1000 * random.integers(delay + 1, size=events),
        leaves=problem.leaves
        and (truth[:, None] + random.integers(2, size=(events, 1))) % problem.leaves.counts,
        contexts=truth % problem.contexts,
        slots=random.integers(keys, size=events),
        amounts=random.lognormal(size=(events, len(problem.costs.fields))),
        baseline=baseline,
        seed=seed,
    )


def revised(batch, costs, which, labels, after):
    """The batch with the feedback at `which` corrected to these labels, `after` steps later."""
    old, labels = batch.feedback, np.broadcast_to(labels, len(which))
    place = {~step: index for index, step in enumerate(batch.steps.tolist()) if step < 0}
    places = np.array([place[index] + after + 1 for index in which], np.int64)
    places = np.minimum(places, len(batch.steps))
    clock = np.concatenate([batch.rows.time, old.time[::-1]])[batch.steps]
    added = Feedback(
        row=old.row[which],
        label=labels,
        previous=old.label[which],
        costs=costs[labels] * (labels != NO_LABEL)[:, None],
        weight=old.weight[which],
        time=clock[places - 1],
        orphaned=old.orphaned[which],
    )
    return batch._replace(
        steps=np.insert(batch.steps, places, ~(len(old.row) + np.arange(len(which)))),
        feedback=Feedback(*map(np.concatenate, zip(old, added, strict=True))),
    )


def rows_among(rows, kept):
    """One cost matrix may stand for all rows."""
    return Rows(*(column if len(column) < len(rows.slot) else column[kept] for column in rows))


def process_steps(process, batch, steps):
    """Process some steps as their own batch, recalling earlier rows, and store the rows back."""
    events, learned = steps[steps >= 0], ~steps[steps < 0]
    kept = np.concatenate([events, np.setdiff1d(batch.feedback.row[learned], events)])
    place = np.zeros(batch.events, np.int64)
    place[kept] = np.arange(len(kept))
    feedback = Feedback(*(column[learned] for column in batch.feedback))
    piece = Batch(
        np.where(steps >= 0, np.cumsum(steps >= 0) - 1, -np.cumsum(steps < 0)),
        rows_among(batch.rows, kept),
        feedback._replace(row=place[feedback.row]),
        {name: column[kept] for name, column in batch.decision_context.items()},
        len(events),
    )
    process(piece)
    for name, whole, part in zip(Rows._fields, batch.rows, piece.rows, strict=True):
        if name != "costs":
            whole[kept] = part
    for name, part in piece.decision_context.items():
        batch.decision_context[name][kept] = part


def process_in_pieces(process, batch, cuts):
    for start, stop in pairwise(sorted({0, *cuts, len(batch.steps)})):
        process_steps(process, batch, batch.steps[start:stop])

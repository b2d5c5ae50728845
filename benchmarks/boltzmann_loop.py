"""Compares `boltzmann` with a NumPy loop that takes one event or label at a time.

    python -m benchmarks.boltzmann_loop [--events N]

Both run the paper's malware settings on the scores of three binary models, with late labels.
The scores are simulated, since the work per event does not depend on them.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable

import numpy as np

from learners.arrays import Floats
from learners.batch import Batch, Feedback
from learners.costs import CostModel
from learners.learner import Learner
from learners.problem import Problem
from learners.registry import build_learner
from learners.stream import stream_batch
from tests.support.batches import rows_among

BETA, DECAY = 100.0, 0.1
MODELS = 3
BATCH_EVENTS = 256
DELAY_EVENTS = 1000
REPEATS = 5


def new_learner() -> Learner:
    options = {"beta": BETA, "half_life": math.log(2) / DECAY, "warm_up": 0}
    learner = build_learner("boltzmann", Problem(CostModel(1 - np.eye(2)), MODELS), options)
    learner.state.grow(1)
    return learner


def simulated_stream(events: int) -> Batch:
    random = np.random.default_rng(0)
    labels = (random.random(events) < 0.1).astype(np.int64)
    positive = 1 / (1 + np.exp(-random.normal(6 * labels[:, None] - 4, 2, (events, MODELS))))
    scores = np.stack([1 - positive, positive], axis=-1)
    label_times = 1000 * (np.arange(events) + DELAY_EVENTS)
    return stream_batch(new_learner(), scores, labels, label_times=label_times)


def micro_batches(stream: Batch) -> list[Batch]:
    """As the engine hands them over: some events, then the earlier rows that labels recall."""
    starts = np.flatnonzero(stream.steps >= 0)[BATCH_EVENTS::BATCH_EVENTS]
    batches = []
    for steps in np.split(stream.steps, starts):
        events, learned = steps[steps >= 0], ~steps[steps < 0]
        rows = np.concatenate([events, stream.feedback.row[learned]])
        feedback = Feedback(*(column[learned] for column in stream.feedback))
        batches.append(
            Batch(
                np.where(steps >= 0, np.cumsum(steps >= 0) - 1, -np.cumsum(steps < 0)),
                rows_among(stream.rows, rows),
                feedback._replace(row=np.arange(len(events), len(rows))),
                {name: column[rows] for name, column in stream.decision_context.items()},
                len(events),
            )
        )
    return batches


def run_compiled(batches: list[Batch]) -> Floats:
    learner = new_learner()
    for batch in batches:
        learner.process(batch)
    return np.concatenate([batch.rows.probabilities[: batch.events] for batch in batches])


def run_numpy(stream: Batch) -> Floats:
    """Keeps each event's context for its label, and no account of regret."""
    rows, feedback = stream.rows, stream.feedback
    energies, discount = np.zeros((2**MODELS, 2)), math.exp(-DECAY)
    probabilities, contexts = np.empty((stream.events, 2)), {}
    for step in stream.steps.tolist():
        if step < 0:
            context = contexts.pop(feedback.row[~step])
            energies = discount * (energies + context[:, None] * feedback.costs[~step])
            continue
        first, second, third = rows.scores[step]
        contexts[step] = context = (first[:, None, None] * second[:, None] * third).ravel()
        odds = np.exp(-BETA * (energies - energies.min(axis=1, keepdims=True)))
        probabilities[step] = mixed = context @ (odds / odds.sum(axis=1, keepdims=True))
        rows.action[step] = rows.draw[step] >= mixed[0]
    return probabilities


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=50_000)
    events = parser.parse_args().events
    stream = simulated_stream(events)
    batches = micro_batches(stream)
    gap = np.abs(run_compiled(batches) - run_numpy(stream)).max()
    if not gap < 1e-9:
        raise SystemExit(f"the two loops disagree: probabilities differ by {gap:.1e}")

    sides = {
        "NumPy, per event": lambda: run_numpy(stream),
        f"boltzmann, batches of {BATCH_EVENTS}": lambda: run_compiled(batches),
        "boltzmann, one batch": lambda: run_compiled([stream]),
    }
    runs = [[cpu_seconds(work) for work in sides.values()] for _ in range(REPEATS)]
    print(f"{events:,} events and their labels; probabilities agree to {gap:.0e}")
    print(f"CPU time per event with its label, median of {REPEATS} interleaved runs:")
    for side, name in enumerate(sides):
        each = statistics.median(run[side] for run in runs) / events
        ratio = statistics.median(run[0] / run[side] for run in runs)
        print(f"  {name:<28}{1e6 * each:8.2f} µs{ratio:7.0f} times")


if __name__ == "__main__":
    main()

"""How often the report's 95% intervals hold the truth, on seeded simulations.

python -m benchmarks.intervals
"""

import numpy as np
import pyarrow as pa

from flows.report.decisions import Decisions
from flows.report.evaluation import BINS
from flows.report.selective import SelectiveTally
from flows.saving import saving

PER_BIN = 50


def coverage(intervals, truth):
    """Of those that were given."""
    return float(np.mean([low <= truth <= high for low, high in filter(None, intervals)]))


def saving_coverage(spell, rate, streams, periods=BINS):
    """Of the saving per event, of its share, and of an interval that takes events as independent.

    Spells last `spell` of the stream on average, and a third are bad. They raise the `rate` of
    mistakes 7 times for the threshold and 2.5 times for the learner. With fewer `periods`, they are
    of unequal lengths, as a monitor's are.
    """
    random = np.random.default_rng(0)
    fresh = random.random((streams, BINS)) * spell * BINS < 1
    starts = np.maximum.accumulate(np.where(fresh, np.arange(BINS), 0), axis=1)
    bad = np.take_along_axis(random.random((streams, BINS)) < 1 / 3, starts, axis=1)
    baseline = random.poisson(PER_BIN * rate * (1 + 6 * bad))
    costs = random.poisson(PER_BIN * rate * (1 + 1.5 * bad))
    edges = np.sort(np.append(0, 1 + random.permutation(BINS - 1)[: periods - 1]))
    savings = [
        saving(
            *np.add.reduceat([ours, theirs, np.full(BINS, PER_BIN)], edges, axis=1),
            squares=0 if periods == BINS else (ours + theirs).sum(),
            differing=0 if periods == BINS else (ours + theirs).sum(),
        )
        for ours, theirs in zip(costs, baseline, strict=True)
    ]
    saved = (baseline - costs) / PER_BIN
    means, margins = saved.mean(axis=1), 1.96 * saved.std(axis=1) / np.sqrt(BINS)
    return (
        coverage([each.per_event_interval for each in savings], 1.5 * rate),
        coverage([each.share_interval for each in savings], 0.5),
        coverage(zip(means - margins, means + margins, strict=True), 1.5 * rate),
    )


def audit_coverage(misses, streams, right_cost=0.0):
    """With the mean estimate over the truth. Of 10,000 events 9,000 are allowed, 2% audited."""
    random, rows = np.random.default_rng(0), np.arange(10_000)
    chances = np.where(rows >= 9000, 1, 0.02)
    costs = np.where((rows < misses) | (rows >= 9900), 1.0, right_cost)
    estimates = []
    for _ in range(streams):
        audit = (chances < 1) & (random.random(len(rows)) < chances)
        tally = SelectiveTally(np.array([[right_cost, 1], [1, right_cost]]))
        batch = pa.record_batch({"label_chance": chances, "audit": audit})
        tally.add(Decisions(None, batch), costs, costs)
        estimates.append(tally.estimate())
    return (
        coverage([each.estimated_cost_interval for each in estimates], costs.mean()),
        np.mean([each.estimated_cost for each in estimates]) / costs.mean(),
    )


def main():
    for spell in (0, 0.01, 0.025, 0.05, 0.1):
        per_event, share, plain = saving_coverage(spell, 0.02, 4000)
        coarse = saving_coverage(spell, 0.02, 4000, periods=12)[0]
        print(
            f"spells {spell:.1%}: {per_event:.1%} per event, {share:.1%} share, {plain:.1%} plain, "
            f"{coarse:.1%} from 12 periods"
        )
    for misses in (60, 600, 3000):
        covered, ratio = audit_coverage(misses, 4000)
        print(f"{misses * 0.02:g} audited misses: {covered:.1%}, estimate over truth {ratio:.3f}")


if __name__ == "__main__":
    main()

"""A scored stream through a real engine, in which only allowed positives are reported."""

from dataclasses import replace
from types import SimpleNamespace

import msgspec
import numpy as np

from learners.engine.config import Secrets
from learners.engine.engine import Engine
from learners.engine.inputs import Events, Labels, ScoredBatch, Scores, steps_from
from learners.state.store import MemoryStore
from tests.support.engine import setup_from

_BATCH = 20_000


def with_chargebacks(
    costs,
    scores,
    labels,
    times,
    delays,
    *,
    mature,
    holdout,
    seed=0,
    leaves=None,
    layout=None,
    threshold=None,
):
    """Times are in milliseconds. Of the result, `chosen` is each action before the holdout.

    `ratio` and `ratio_before_holdout` are costs over the baseline's, on all true labels.
    """
    config = setup_from(
        costs={"matrix": costs.tolist()},
        models={"precomputed": scores.shape[1]},
        feedback={"kind": "chargeback", "mature_after": f"{mature // 1000}s", "holdout": holdout},
        ledger={"max_clock_jump": "3650d"},
    ).engine
    config = replace(
        config,
        baseline_threshold=threshold,
        problem=replace(config.problem, leaves=layout),
        policy=msgspec.structs.replace(config.policy, leaves=layout),
    )
    leaves = np.empty((len(labels), 0), np.uint16) if leaves is None else leaves
    scored = Scores(scores, leaves, np.full(len(labels), layout is not None))
    stream = _stream(scored, labels, times, times + delays)
    names, parts = ("action", "baseline", "risk", "held_back"), []
    engine = Engine(config, MemoryStore(), Secrets(str(seed), "salt"))
    for start in range(0, len(stream.steps), _BATCH):
        # The engine gives a blocked event's label no weight, as if it had never been sent.
        table = engine.process(stream.between(start, start + _BATCH))[0].table
        parts.append([table[name].copy() for name in names])
        engine.release_records()
    action, baseline, risk, held_back = map(np.concatenate, zip(*parts, strict=True))
    chosen, usual = np.where(held_back == 0, action, held_back), costs[labels, baseline].sum()
    return SimpleNamespace(
        chosen=chosen,
        baseline=baseline,
        risk=risk,
        ratio=costs[labels, action].sum() / usual,
        ratio_before_holdout=costs[labels, chosen].sum() / usual,
    )


def _stream(scores, labels, times, label_times):
    count = len(labels)
    ids, nothing = list(map(str, range(count))), np.empty((count, 0), np.float32)
    events = Events(ids, ["default"] * count, times, np.zeros(count, np.int64), nothing, nothing)
    sent = np.flatnonzero(labels > 0)
    sent = sent[np.argsort(label_times[sent], kind="stable")]
    names, when = [ids[at] for at in sent], label_times[sent]
    reports = Labels(names, ["default"] * len(sent), when, labels[sent], np.zeros(len(sent)))
    return ScoredBatch(events, scores, reports, steps_from(when.searchsorted(times), len(sent)))

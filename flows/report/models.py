"""Which models held the weight in a backtest, and what retraining added."""

from pathlib import Path
from typing import Any

import numpy as np

from flows.backtest.record import LearnerRecord
from flows.backtest.setups import WITHOUT_RETRAINING
from flows.report.evaluation import Evaluation, Policy
from flows.saving import saving
from flows.text import CHALLENGERS, counted, percent
from learners.arrays import Floats
from producers.messages.times import iso_time


def model_bands(learner: LearnerRecord) -> dict[str, Floats]:
    """The user's models by their folders' names, as they joined, and then all challengers."""
    names = {
        one.version: f"{Path(one.folder).name} ({one.version})"
        for one in learner.arrivals
        if one.folder
    }
    bands = {name: np.zeros(len(learner.model_weights)) for name in (*names.values(), CHALLENGERS)}
    for at, weights in enumerate(learner.model_weights):
        for version, weight in weights.items():
            bands[names.get(version, CHALLENGERS)][at] += weight
    return {name: band for name, band in bands.items() if band.any()}


def lineup(learner: LearnerRecord) -> list[dict[str, Any]] | None:
    """Each set of models that joined. None if the first stayed alone."""
    if len(learner.arrivals) < 2:
        return None
    return [
        {
            "version": one.version,
            "folder": one.folder,
            "joined": None if one.time is None else iso_time(one.time),
            "most_weight": max(
                (own.get(one.version, 0.0) for own in learner.model_weights), default=0.0
            ),
            "last_weight": learner.model_weights[-1].get(one.version, 0.0)
            if learner.model_weights
            else 0.0,
        }
        for one in learner.arrivals
    ]


def retraining(evaluation: Evaluation) -> dict[str, Any] | None:
    """Against the same learner with the same swaps, run without it."""
    learner, settings = evaluation.record.learners[0], evaluation.record.settings.retrain
    without = next((one for one in evaluation.policies if one.name == WITHOUT_RETRAINING), None)
    if not without:
        return None
    costs = evaluation.cost(evaluation.main), evaluation.cost(without)
    ratio = evaluation.ratio(*costs)
    count = sum(one.folder is None for one in learner.arrivals)
    sentence = "Too few labels were mature to train a challenger, so retraining changed nothing."
    if count:
        verdict = _verdict(evaluation, without, ratio)
        each = f"each joined {settings.delay} after its last label"
        sentence = f"Retraining made {counted(count, 'challenger')}; {each}. {verdict}"
    return {
        "challengers": count,
        "delay": settings.delay,
        "cpu_seconds": learner.training_seconds,
        "cost_without": costs[1],
        "cost_ratio": ratio,
        "sentence": sentence,
    }


def _verdict(evaluation: Evaluation, without: Policy, ratio: float | None) -> str:
    if evaluation.is_censored or evaluation.has_few_labels:
        return "The labels cannot tell what that saved."
    found = saving(evaluation.main.bin_costs, without.bin_costs, evaluation.bin_events)
    size = evaluation.amount(abs(without.total - evaluation.main.total))
    low, high = found.per_event_interval or (0, 0)
    return (
        f"The cost was {size if ratio is None else percent(abs(1 - ratio))} "
        f"{'lower' if found.per_event >= 0 else 'higher'} than without them"
        f"{', a difference that could be chance' * (low <= 0 <= high)}."
    )

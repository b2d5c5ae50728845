"""Which models held the weight in a backtest, and what retraining added."""

from pathlib import Path
from typing import Any

import numpy as np

from flows.backtest.record import LearnerRecord
from flows.backtest.setups import WITHOUT_RETRAINING
from flows.report.evaluation import Evaluation
from flows.text import report_percent
from flows.weight_charts import CHALLENGERS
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
    costs = evaluation.cost(evaluation.featured), evaluation.cost(without)
    ratio = None if evaluation.is_censored else evaluation.ratio(*costs)
    count = sum(one.folder is None for one in learner.arrivals)
    sentence = "Too few labels were mature to train a challenger, so retraining changed nothing."
    if count:
        verdict = "The labels cannot tell what that saved."
        if ratio is not None:
            side = "lower" if ratio <= 1 else "higher"
            verdict = f"The cost was {report_percent(abs(1 - ratio))} {side} than without them."
        each = f"each joined {settings.delay} after its last label"
        sentence = f"Retraining made {count:,} challenger{'s' * (count > 1)}; {each}. {verdict}"
    return {
        "challengers": count,
        "delay": settings.delay,
        "cpu_seconds": learner.training_seconds,
        "cost_without": costs[1],
        "cost_ratio": ratio,
        "sentence": sentence,
    }

"""The content of summary.json. Costs are means over the labelled events."""

from typing import Any

import msgspec

from flows.report.evaluation import Evaluation, Policy
from flows.report.findings import headline, warnings
from producers.messages.times import iso_time

VERSION = 1


def summary(evaluation: Evaluation) -> dict[str, Any]:
    """Plain values only, with None for whatever is unknown or not finite."""
    record, survey = evaluation.record, evaluation.survey
    main = _figures(evaluation, evaluation.main)
    others = {policy.kind: _figures(evaluation, policy) for policy in evaluation.policies}
    if "hindsight" in others:
        others["hindsight"]["threshold"] = evaluation.best_threshold
    content = {
        "version": VERSION,
        "headline": " ".join(headline(evaluation)),
        "warnings": warnings(evaluation),
        "events": survey.events,
        "labelled": survey.labelled,
        "set_aside": record.set_aside,
        "learner": evaluation.main.name,
        "cost": main["cost"],
        "baseline_cost": others["static"]["cost"],
        "cost_ratio": main["cost_ratio"],
        "saving": main["saving"],
        "false_positive_rate": main["false_positive_rate"],
        "recall": main["recall"],
        "selective": evaluation.selective and evaluation.selective.estimate(),
        "table": record.table,
        "synthetic": record.synthetic,
        "first_time": iso_time(survey.first_time),
        "last_time": iso_time(survey.last_time),
        "models": record.models,
        "labels": record.labels,
        "actions": record.actions,
        "costs": record.costs,
        "feedback": record.feedback,
        "audit": record.audit,
        "label_delay": record.label_delay,
        "decided_by": dict(evaluation.decided_by.most_common()),
        "baseline": others["static"],
        "best_threshold": others.get("hindsight"),
        "proposed": others.get("shadow"),
        "learners": _learners(evaluation),
        "keys": _keys(evaluation),
    }
    plain = msgspec.json.encode(content, enc_hook=lambda array: array.tolist())
    return msgspec.json.decode(plain, type=dict[str, Any])


def _figures(evaluation: Evaluation, policy: Policy) -> dict[str, Any]:
    cost = evaluation.cost(policy)
    false_positive_rate, recall = evaluation.rates(policy)
    return {
        "cost": cost,
        "cost_ratio": evaluation.ratio(cost, evaluation.cost(evaluation.static)),
        "saving": evaluation.saving(policy),
        "false_positive_rate": false_positive_rate,
        "recall": recall,
        "actions": dict(zip(evaluation.record.actions, policy.taken, strict=True)),
    }


def _learners(evaluation: Evaluation) -> dict[str, Any]:
    details = {}
    for learner, policy in zip(evaluation.record.learners, evaluation.policies, strict=False):
        weights = zip(learner.experts, learner.weights[-1], strict=True) if learner.weights else ()
        details[learner.name] = _figures(evaluation, policy) | {
            "cpu_seconds": learner.cpu_seconds,
            "counts": learner.counts,
            "weights": dict(weights),
            "keys": learner.keys,
        }
    return details


def _keys(evaluation: Evaluation) -> dict[str, Any]:
    busiest_first = sorted(evaluation.keys.items(), key=lambda item: (-item[1][0], item[0]))
    return {
        key: {
            "labelled": int(labelled),
            "cost": cost / labelled,
            "baseline_cost": baseline / labelled,
            "cost_ratio": evaluation.ratio(cost, baseline),
        }
        for key, (labelled, cost, baseline) in busiest_first
    }

"""The content of summary.json. Costs are means over the labelled events."""

from dataclasses import asdict
from typing import Any

import msgspec

from flows.backtest.blanks import Blanks
from flows.backtest.record import BacktestRecord
from flows.backtest.suspect_blocks import SuspectBlocks
from flows.report.conditions import changed_settings
from flows.report.evaluation import Evaluation, Policy
from flows.report.findings import warnings
from flows.report.headline import live_estimate
from flows.report.limits import limits
from flows.report.models import lineup, retraining
from flows.report.straw_man import straw_man
from flows.report.verdict import verdict
from flows.settings.formulas import formulas_of
from producers.messages.times import iso_time

VERSION = 1


def summary(evaluation: Evaluation) -> dict[str, Any]:
    """Plain values only, with None for whatever is unknown or not finite."""
    record, survey = evaluation.record, evaluation.survey
    main = figures(evaluation, evaluation.main)
    hindsight = None
    if evaluation.shown[-1].kind == "hindsight" and evaluation.best_threshold is not None:
        hindsight = figures(evaluation, evaluation.shown[-1])
        hindsight["threshold"] = record.settings.models.as_score(evaluation.best_threshold)
    rule, feedback = asdict(evaluation.baseline), record.settings.feedback
    shadow, reached = record.engine.guards.shadow, limits(evaluation)
    answer = verdict(evaluation, reached)
    baseline = figures(evaluation, evaluation.static)
    counts = evaluation.keys.counts(censored=evaluation.is_censored)
    content = {
        "version": VERSION,
        "verdict": answer,
        "headline": " ".join(answer.sentences),
        "limits": [asdict(one) | {"sentence": one.sentence} for one in reached],
        "warnings": warnings(evaluation),
        "events": survey.events,
        "labelled": survey.labelled,
        "assumed": survey.assumed,
        "unreported": survey.unreported,
        "left_out": survey.left_out,
        "blanks": record.blanks and _blanks(record, record.blanks),
        "suspect_blocks": record.suspect_blocks and _suspect_blocks(record, record.suspect_blocks),
        "set_aside": record.set_aside,
        "learner": evaluation.main.name,
        "cost": main["cost"],
        "baseline_cost": baseline["cost"],
        "cost_ratio": main["cost_ratio"],
        "saving": main["saving"],
        "saving_range": main["saving_range"],
        "outliers": main["outliers"],
        "false_positive_rate": main["false_positive_rate"],
        "recall": main["recall"],
        "selective": evaluation.selective and evaluation.selective.estimate(),
        "chargeback": _chargeback(evaluation),
        "straw_man": _straw_man(evaluation),
        "calibration": _calibration(evaluation),
        "table": record.table,
        "synthetic": record.synthetic,
        "has_dates": evaluation.timeline.has_dates,
        "first_time": iso_time(survey.first_time),
        "last_time": iso_time(survey.last_time),
        "models": record.models,
        "outside_scores": record.engine.problem.outside,
        "lineup": lineup(record.learners[0]),
        "retraining": retraining(evaluation),
        "labels": record.labels,
        "actions": record.actions,
        "roles": _roles(record),
        "named": {"harmless": record.vocabulary.harmless, "flagging": record.vocabulary.flagging},
        "currency": record.currency,
        "costs": formulas_of(record.costs),
        "score_range": record.settings.models.score_range,
        "feedback": record.feedback,
        "audit": feedback.audit,
        "mature_after": feedback.mature_after if record.feedback == "chargeback" else None,
        "holdout": feedback.holdout,
        "label_delay": record.label_delay,
        "missing_labels": record.missing_labels,
        "settings": changed_settings(record.settings),
        "decided_by": dict(evaluation.decided_by.most_common()),
        "baseline": baseline | rule | {"name": evaluation.baseline.name},
        "unguarded_baseline": _today(evaluation),
        "best_threshold": hindsight,
        "proposed": main if shadow else None,
        "proposed_baseline": baseline if shadow else None,
        "taken": figures(evaluation, evaluation.acting) if shadow else None,
        "learners": _learners(evaluation),
        "key_counts": asdict(counts) | {"sentence": counts.sentence(record.settings.table.shards)},
        "keys": _keys(evaluation),
        "learned": record.learned,
    }
    plain = msgspec.json.encode(content, enc_hook=lambda array: array.tolist())
    return msgspec.json.decode(plain, type=dict[str, Any])


def figures(evaluation: Evaluation, policy: Policy) -> dict[str, Any]:
    cost = evaluation.cost(policy)
    false_positive_rate, recall = evaluation.rates(policy)
    return {
        "cost": cost,
        "cost_ratio": evaluation.ratio(cost, evaluation.cost(evaluation.static)),
        "saving": evaluation.saving(policy),
        "saving_range": evaluation.saving_range(policy),
        "outliers": evaluation.outliers(policy),
        "false_positive_rate": false_positive_rate,
        "recall": recall,
        "actions": dict(zip(evaluation.record.actions, policy.taken, strict=True)),
    }


def _today(evaluation: Evaluation) -> dict[str, Any] | None:
    if not evaluation.today:
        return None
    return figures(evaluation, evaluation.today) | {
        "changed": evaluation.changed_by_guards,
        "learner_saved": evaluation.saved_on_today if evaluation.survey.labelled else None,
    }


def _roles(record: BacktestRecord) -> dict[str, Any]:
    roles = record.roles
    return {
        "harmless": None if roles.harmless is None else record.labels[roles.harmless],
        "flagging": [record.actions[action] for action in roles.flagging],
        "reviews": [record.actions[action] for action in roles.reviews],
        "advice": roles.advice,
    }


def _blanks(record: BacktestRecord, blanks: Blanks) -> dict[str, Any]:
    cut = blanks.unknown_above
    return asdict(blanks) | {
        "unknown_above": None if cut is None else record.settings.models.as_score(cut)
    }


def _suspect_blocks(record: BacktestRecord, found: SuspectBlocks) -> dict[str, Any]:
    cut = found.above
    return asdict(found) | {"above": None if cut is None else record.settings.models.as_score(cut)}


def _chargeback(evaluation: Evaluation) -> dict[str, Any] | None:
    live = evaluation.chargeback
    return asdict(live) | {"sentence": live_estimate(evaluation)} if live else None


def _straw_man(evaluation: Evaluation) -> dict[str, Any] | None:
    if not (found := straw_man(evaluation)):
        return None
    return {key: value for key, value in asdict(found).items() if not isinstance(value, str)}


def _calibration(evaluation: Evaluation) -> dict[str, Any] | None:
    found = {name: one.calibration() for name, one in evaluation.survey.calibrations.items()}
    return found if all(found.values()) else None


def _learners(evaluation: Evaluation) -> dict[str, Any]:
    details = {}
    for learner, policy in zip(evaluation.record.learners, evaluation.policies, strict=False):
        weights = zip(learner.experts, learner.weights[-1], strict=True) if learner.weights else ()
        details[learner.name] = figures(evaluation, policy) | {
            "cpu_seconds": learner.cpu_seconds,
            "counts": learner.counts,
            "weights": dict(weights),
            "keys": learner.keys,
        }
    return details


def _keys(evaluation: Evaluation) -> dict[str, Any]:
    """Those with a label, the busiest first."""
    keys = evaluation.keys
    sums = [keys[name] for name in ("labelled", "total_cost", "total_baseline_cost", "events")]
    sums.append(keys.saved(censored=evaluation.is_censored))
    rows = zip(keys.names, *(column.tolist() for column in sums), strict=True)
    return {
        key: {
            "events": int(events),
            "labelled": int(labelled),
            "cost": cost / labelled,
            "baseline_cost": baseline / labelled,
            "cost_ratio": evaluation.ratio(cost, baseline),
            "saved": saved,
        }
        for key, labelled, cost, baseline, events, saved in sorted(
            rows, key=lambda row: (-row[1], row[0])
        )
        if labelled
    }

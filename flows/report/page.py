"""report.html: one page that needs no network and no script."""

import json
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from flows.backtest.record import LearnerRecord
from flows.backtest.setups import WITHOUT_RETRAINING
from flows.rendering import chart_style, inline_svg, templates
from flows.report import charts
from flows.report.evaluation import Evaluation, Policy
from flows.report.headline import headline
from flows.report.plurals import counted
from flows.report.summary import figures, summary
from flows.text import UNKNOWN, count, report_amount, report_percent

_MOST_ROWS = 12
_MOST_LABELS = 50
_DOMINANT_WEIGHT = 0.95


def write_results(evaluation: Evaluation, out: Path) -> dict[str, Any]:
    """Writes summary.json and report.html, and returns the summary."""
    facts = summary(evaluation)
    (out / "summary.json").write_text(json.dumps(facts, indent=2) + "\n")
    (out / "report.html").write_text(report(evaluation), encoding="utf-8", errors="replace")
    return facts


def report(evaluation: Evaluation) -> str:
    environment = templates("flows.report", ".")
    environment.filters |= {
        "amount": _or_dash(report_amount),
        "percent": _or_dash(report_percent),
        "count": count,
        "counted": counted,
        "day": _day,
    }
    facts = summary(evaluation)
    window = evaluation.bin_events[: charts.window_bins(evaluation)].sum()
    return environment.get_template("report.html.jinja").render(
        facts=facts,
        headline=headline(evaluation),
        baseline=evaluation.baseline,
        censored=evaluation.is_censored,
        policies=_policies(evaluation, facts),
        charts=_charts(evaluation, facts),
        window=window,
        period=evaluation.periods.length,
        labels=_labels(evaluation, facts),
        hits=[_hit_rate(evaluation, policy) for policy in (evaluation.featured, evaluation.static)],
        regrets=_regrets(facts),
        most_rows=_MOST_ROWS,
    )


def _or_dash(show: Callable[[float], str]) -> Callable[[float | None], str]:
    return lambda value: UNKNOWN if value is None or np.isnan(value) else show(value)


def _day(iso_time: str) -> str:
    moment = datetime.fromisoformat(iso_time)
    return f"{moment.day} {moment:%B %Y}"


def _policies(evaluation: Evaluation, facts: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {
            "name": charts.title(evaluation, policy),
            "kind": policy.kind,
            "colour": charts.colour(evaluation, policy),
            "cpu_seconds": facts["learners"].get(policy.name, {}).get("cpu_seconds"),
        }
        | figures(evaluation, policy)
        for policy in evaluation.shown
    ]


def _charts(evaluation: Evaluation, facts: dict[str, Any]) -> dict[str, Any]:
    drawn: dict[str, Any] = {}
    weights: dict[str, Markup] = {}
    survey = evaluation.survey
    with chart_style():
        # Without the labels of the baseline's blocks, every curve would be one-sided.
        has_curves = survey.labelled > 1 and not evaluation.is_censored
        if has_curves and survey.first_time < survey.last_time:
            for name, draw, description in (
                ("cost", charts.rolling_cost, "Rolling cost per event of each policy"),
                ("saving", charts.total_saving, "Cost saved so far against the baseline"),
                ("rates", charts.error_rates, "False-positive rate and recall by period"),
            ):
                drawn[name] = inline_svg(draw(evaluation), description)
        if facts["calibration"]:
            description = "The share of positives against the predicted chance"
            drawn["reliability"] = inline_svg(charts.reliability(facts["calibration"]), description)
        main = evaluation.record.learners[0]
        if facts["lineup"] and len(set(main.weight_times)) > 1:
            drawn["models"] = inline_svg(
                charts.model_weights(main), "Weights of the models over time"
            )
        for learner in evaluation.record.learners:
            if len(set(learner.weight_times)) > 1 and _shares_weight(learner, evaluation):
                description = f"Weights of the experts of {learner.name} over time"
                weights[learner.name] = inline_svg(charts.expert_weights(learner), description)
    return drawn | {"weights": weights}


def _shares_weight(learner: LearnerRecord, evaluation: Evaluation) -> bool:
    """Whether to chart its weights. A comparison learner with one dominant expert is skipped."""
    if learner.name == WITHOUT_RETRAINING:
        return False
    ceiling = 1 if learner.name == evaluation.main.name else _DOMINANT_WEIGHT
    return bool(np.mean(learner.weights, axis=0).max() < ceiling)


def _hit_rate(evaluation: Evaluation, policy: Policy) -> float:
    return float(policy.hits.sum()) / max(evaluation.survey.labelled, 1)


def _labels(evaluation: Evaluation, facts: dict[str, Any]) -> list[dict[str, Any]]:
    """The commonest labels, in their own order."""
    policies = evaluation.featured, evaluation.static
    events = evaluation.static.outcomes.sum(axis=1)
    hit_rates = np.column_stack([evaluation.hit_rates(policy) for policy in policies])
    return [
        {
            "name": evaluation.record.labels[label],
            "events": events[label],
            "hit_rates": hit_rates[label],
            "taken": np.column_stack([policy.outcomes[label] for policy in policies]),
            "costs": facts["costs"][label],
        }
        for label in np.sort(np.argsort(-events, kind="stable")[:_MOST_LABELS])
    ]


def _regrets(facts: dict[str, Any]) -> list[dict[str, Any]]:
    """Each learner's regret on the busiest keys."""
    return [
        about["regret"] | {"learner": name, "key": key}
        for name, learner in facts["learners"].items()
        for key in list(facts["keys"])[:_MOST_ROWS]
        if "regret" in (about := learner["keys"].get(key, {}))
    ]

"""report.html, one page that needs no network, and the files beside it."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from flows.pages.markup import templates
from flows.report import charts, tables
from flows.report.evaluation import Evaluation
from flows.report.keys import KEYS_FILE
from flows.report.summary import summary
from flows.report.tiles import tiles
from flows.report.verdict import Outcome

_TONES: dict[Outcome, str] = {
    "saves": "good",
    "saves_with_doubts": "warning",
    "no_clear_gain": "warning",
    "may_lose": "bad",
    "loses": "bad",
    "limit_missed": "bad",
    "too_few_labels": "unknown",
    "cannot_tell": "unknown",
}


def write_results(evaluation: Evaluation, out: Path) -> dict[str, Any]:
    """Writes summary.json, report.html and keys.csv, and returns the summary."""
    facts = summary(evaluation)
    with (out / "summary.json").open("w") as file:
        json.dump(facts, file, indent=2)
        file.write("\n")
    (out / "report.html").write_text(report(evaluation, facts), "utf-8", errors="replace")
    evaluation.keys.write(
        out / KEYS_FILE, censored=evaluation.is_censored, with_mistakes=evaluation.has_rates
    )
    return facts


def report(evaluation: Evaluation, facts: dict[str, Any] | None = None) -> str:
    """`facts` is the summary, if it is at hand."""
    environment, facts = templates("flows.report"), facts or summary(evaluation)
    environment.filters["json"] = partial(json.dumps, ensure_ascii=False)
    has_figures, timeline = evaluation.has_figures, evaluation.timeline
    return environment.get_template("report.html").render(
        evaluation=evaluation,
        facts=facts,
        tone=_TONES[facts["verdict"]["outcome"]],
        has_figures=has_figures,
        # Without the labels of the baseline's blocks, every curve would be one-sided.
        has_curves=has_figures and timeline.first < timeline.last and not evaluation.is_censored,
        tiles=tiles,
        charts=charts,
        tables=tables,
        keys_file=KEYS_FILE,
    )

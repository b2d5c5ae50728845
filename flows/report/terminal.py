"""The report's first screen, as lines of text."""

from collections.abc import Iterator
from typing import Any

from flows.report.evaluation import Evaluation
from flows.report.limits import HELD
from flows.report.tiles import rates


def terminal_lines(evaluation: Evaluation, facts: dict[str, Any]) -> Iterator[str]:
    """`facts` is the summary."""
    yield f"{facts['verdict']['title']}."
    yield facts["headline"]
    if evaluation.has_figures:
        yield from (part["sentence"] for part in (facts["chargeback"], facts["retraining"]) if part)
    notes = [(name.title(), said) for name, said in facts["verdict"]["conditions"].items()]
    notes += [(HELD[limit["held"]], limit["sentence"]) for limit in facts["limits"]]
    if evaluation.has_figures and (found := list(rates(evaluation, facts))):
        both = (f"{one.title} {one.value} ({one.notes[0]})".lower() for one in found)
        notes.append(("Rates", ", ".join(both)))
    if evaluation.has_figures and len(evaluation.keys) > 1:
        notes.append(("Keys", facts["key_counts"]["sentence"]))
    advice, so_far = facts["roles"]["advice"], [*facts["warnings"], *(said for _, said in notes)]
    if advice and not any(advice in said for said in so_far):
        notes.append(("Note", f"for a false-positive rate and recall, {advice}"))
    yield from (f"  {name + ':':<7} {said}" for name, said in notes)
    if not evaluation.has_figures or evaluation.is_censored:
        return
    rows = {facts["baseline"]["name"]: facts["baseline"]}
    if evaluation.today:
        rows[evaluation.today.name] = facts["unguarded_baseline"]
    rows |= facts["learners"]
    for name, row in rows.items():
        ratio = "" if row["cost_ratio"] is None else f"  ratio {row['cost_ratio']:.3f}"
        yield f"  {name:<{max(17, *map(len, rows))}} cost per event {row['cost']:.5f}{ratio}"

"""What a backtest's result rests on: its costs, its labels and every other setting."""

from collections.abc import Iterator
from typing import Any

import msgspec

from flows import text
from flows.backtest.record import BacktestRecord
from flows.report.evaluation import Evaluation
from flows.settings.formulas import formulas_of
from flows.settings.tree import Settings

_MOST_CELLS = 6
_SECTIONS = (
    *("table", "models", "decisions", "costs", "learner"),
    *("feedback", "ledger", "guards", "retrain"),
)
"""Those that a backtest reads. The others can hold secrets."""


def conditions(evaluation: Evaluation) -> dict[str, str]:
    labels = "; ".join([_delay(evaluation), *_feedback(evaluation.record)])
    return {"costs": _costs(evaluation), "labels": labels}


def changed_settings(settings: Settings) -> dict[str, Any]:
    """By their dotted names, those that differ from the defaults."""
    given, defaults = (msgspec.to_builtins(each) for each in (settings, Settings()))
    changed = {
        f"{section}.{name}": value
        for section in _SECTIONS
        for name, value in given[section].items()
        if value != defaults[section].get(name)
    }
    partitions = settings.topics.partitions
    return changed | ({"topics.partitions": partitions} if partitions else {})


def cost_text(cost: float | str, currency: str | None) -> str:
    """A cell of the matrix as the user gave it, unrounded."""
    if isinstance(cost, str):
        return cost
    return text.with_currency(f"{cost:,.12g}".replace("-", "−"), currency)


def _costs(evaluation: Evaluation) -> str:
    record, roles = evaluation.record, evaluation.record.roles
    cells = {
        (label, action): cost_text(cost, record.currency)
        for label, row in enumerate(formulas_of(record.costs))
        for action, cost in enumerate(row)
        if cost != 0
    }
    names: dict[tuple[int, int], str] = {}
    if len(record.labels) == 2 and (known := roles.indices):
        names[1 - known.harmless, known.allow] = "a miss"
        if len(known.blocking) == 1:
            names[known.harmless, known.blocking[0]] = "a false alarm"
        for action in roles.reviews:
            if (both := cells.get((0, action))) and both == cells.get((1, action)):
                names[0, action] = record.actions[action]
                del cells[1, action]
    if len(cells) <= _MOST_CELLS and len(record.labels) == 2:
        said = ", ".join(_cell(record, cell, cost, names.get(cell)) for cell, cost in cells.items())
    elif len(set(cells.values())) == 1 and len(cells) == (
        record.costs.matrix.size - len(record.labels)
    ):
        said = f"every mistake costs {cells.popitem()[1]}"
    else:
        said = f"by a matrix of {len(record.labels)} labels and {len(record.actions)} actions"
    return (said or "all zero") + "; real losses where the table has them" * (
        evaluation.survey.has_losses
    )


def _cell(record: BacktestRecord, cell: tuple[int, int], cost: str, name: str | None) -> str:
    if cost in record.costs.fields:
        cost = f"the event's {cost}"
    if name:
        return f"{name} costs {cost}"
    return f"“{record.actions[cell[1]]}” costs {cost} if the label is “{record.labels[cell[0]]}”"


def _delay(evaluation: Evaluation) -> str:
    survey, delay = evaluation.survey, evaluation.record.label_delay
    if not survey.given_labels:
        return "none is given"
    if not survey.late_labels:
        return "no delay"
    if delay:
        return f"a delay of {delay.replace('..', ' to ')}"
    return (
        f"the table's own delays, {text.span(survey.total_delay / survey.given_labels)} on average"
    )


def _feedback(record: BacktestRecord) -> Iterator[str]:
    feedback, ledger = record.settings.feedback, record.settings.ledger
    if record.missing_labels:
        yield f"{record.missing_labels * 100:g}% never come"
    if record.feedback == "selective":
        audit = f"{feedback.audit * 100:g}%" if feedback.audit else "none"
        yield f"selective feedback, with {audit} of the other decisions audited"
    elif record.feedback == "chargeback":
        holdout = f"{feedback.holdout * 100:g}% of blocks" if feedback.holdout else "no block"
        yield f"chargebacks, mature after {feedback.mature_after}, {holdout} held out"
    elif record.feedback == "bandit":
        yield "bandit feedback, of the action's own cost alone"
    if ledger.assume_label is not None:
        after = text.span(record.engine.ledger.assume_after)
        yield f"silence means {ledger.assume_label} after {after}"
    if record.engine.freeze:
        yield "the learner is frozen"

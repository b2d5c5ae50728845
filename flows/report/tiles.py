"""The few large figures under the verdict. `facts` is the summary."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from flows.report.evaluation import Evaluation
from flows.report.ranges import between, changes
from flows.report.verdict import Outcome, of_saving
from flows.text import counted, percent


class Tile(NamedTuple):
    """A figure, its small print, and a badge if it has a tone."""

    title: str
    value: str
    notes: list[str]
    tone: str = ""
    word: str = ""


def tiles(evaluation: Evaluation, facts: dict[str, Any]) -> Iterator[Tile]:
    roles = evaluation.record.roles
    yield _saving(evaluation, facts["verdict"]["outcome"])
    if evaluation.is_censored and (found := evaluation.saving_range(evaluation.main)):
        differ = f"The two sides differ on {found.differing:,} of them"
        yield Tile("Unknown labels", f"{evaluation.survey.unreported:,}", [differ])
    yield from rates(evaluation, facts)
    for title, actions in (("Blocked", roles.blocks), ("Sent to review", roles.reviews)):
        if actions and roles.is_plain:
            yield _taken(evaluation, title, actions)


def _saving(evaluation: Evaluation, outcome: Outcome) -> Tile:
    (low, high), show, notes = evaluation.saved, evaluation.amount, []
    if interval := evaluation.saved_interval:
        notes.append(f"95% interval: {changes(interval, show, ('saved', 'added'))}")
    if not evaluation.is_censored:
        today = (
            f"; {evaluation.today.name}: {show(evaluation.today.total)}" if evaluation.today else ""
        )
        notes.append(f"Baseline’s cost: {show(evaluation.static.total)}{today}")
    badge = _sureness(evaluation, outcome) if low or high else ()
    if low < 0 and high <= 0:
        return Tile("Cost added", between((-high, -low), show), notes, *badge)
    return Tile("Cost saved", between((low, high), show), notes, *badge)


def _sureness(evaluation: Evaluation, outcome: Outcome) -> tuple[str, str]:
    """Green only under a green verdict."""
    if evaluation.is_sure and evaluation.saved[0] < 0:
        return "bad", "A sure loss"
    if evaluation.is_sure:
        return "good" if outcome == "saves" else "info", "Beyond chance"
    if of_saving(evaluation) in ("may_lose", "no_clear_gain"):
        return "warning", "Could be chance"
    return "unknown", "Cannot tell"


def rates(evaluation: Evaluation, facts: dict[str, Any]) -> Iterator[Tile]:
    """Each one's first note is the baseline's rate."""
    sides, totals = (evaluation.main, evaluation.static), evaluation.period_labels.sum(axis=0)
    if evaluation.is_censored:
        return
    if not evaluation.record.roles.is_plain:
        ours, theirs = (percent(side.hits.sum() / evaluation.survey.labelled) for side in sides)
        yield Tile("Cheapest action taken", ours, [f"Baseline: {theirs}"])
    is_over = any(one["setting"] == "max_fpr" and one["held"] is False for one in facts["limits"])
    for positive, (title, kind) in enumerate(
        (("False-positive rate", "negative"), ("Recall", "positive"))
    ):
        if totals[positive] and not evaluation.record.suspect_blocks:
            ours, theirs = (percent(evaluation.rates(side)[positive]) for side in sides)
            flagged = evaluation.main.flagged[:, positive].sum()
            of = counted(totals[positive], kind)
            badge = ("bad", "Limit missed") if is_over and not positive else ()
            yield Tile(title, ours, [f"Baseline: {theirs}", f"Flagged {flagged:,} of {of}"], *badge)


def _taken(evaluation: Evaluation, title: str, actions: Sequence[int]) -> Tile:
    sides, harmless = (evaluation.main, evaluation.static), evaluation.record.roles.harmless
    ours, theirs = (side.taken[list(actions)].sum() for side in sides)
    notes = [f"Baseline: {theirs:,}"]
    if evaluation.has_rates and not evaluation.record.suspect_blocks:
        by_label = [side.outcomes[:, actions].sum(axis=1) for side in sides]
        caught, also = (own.sum() - own[harmless] for own in by_label)
        notes = [f"{caught:,} of them positive", f"Baseline: {theirs:,}, with {also:,} positive"]
    return Tile(title, f"{ours:,}", notes)

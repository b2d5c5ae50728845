"""The few large figures under the verdict."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flows.report.evaluation import Evaluation
from flows.report.limits import limits
from flows.report.verdict import of_saving
from flows.text import counted, percent


class Tile(NamedTuple):
    """A figure, its small print, and a badge if it has a tone."""

    title: str
    value: str
    notes: list[str]
    tone: str = ""
    word: str = ""


def tiles(evaluation: Evaluation) -> Iterator[Tile]:
    survey, roles = evaluation.survey, evaluation.record.roles
    sides = evaluation.main, evaluation.static
    yield _saving(evaluation)
    if evaluation.is_censored and (found := evaluation.saving_range(evaluation.main)):
        differ = f"The two sides differ on {found.differing:,} of them"
        yield Tile("Unknown labels", f"{survey.unreported:,}", [differ])
    elif not roles.is_plain:
        ours, theirs = (percent(side.hits.sum() / survey.labelled) for side in sides)
        yield Tile("Cheapest action taken", ours, [f"Baseline: {theirs}"])
    elif not evaluation.record.suspect_blocks:
        yield from _rates(evaluation)
    for title, actions in (("Blocked", roles.blocks), ("Sent to review", roles.reviews)):
        if actions and roles.is_plain:
            yield _taken(evaluation, title, actions)


def _saving(evaluation: Evaluation) -> Tile:
    (low, high), margin = evaluation.saved, evaluation.margin
    sign = -1 if low < 0 and high <= 0 else 1

    def between(*ends: float) -> str:
        return " to ".join(dict.fromkeys(map(evaluation.amount, sorted(sign * e for e in ends))))

    notes = [] if margin is None else [f"95% interval: {between(low - margin, high + margin)}"]
    if not evaluation.is_censored:
        notes.append(f"Baseline’s cost: {evaluation.amount(evaluation.static.total)}")
    tone, word = {
        "saves": ("good", "Beyond chance"),
        "loses": ("bad", "A sure loss"),
        "may_lose": ("warning", "Could be chance"),
        "no_clear_gain": ("unknown", "Could be chance"),
    }.get(of_saving(evaluation), ("unknown", "Cannot tell"))
    if low == high == 0:
        tone = ""
    title = "Cost added" if sign < 0 else "Cost saved"
    return Tile(title, between(low, high), notes, tone, word)


def _rates(evaluation: Evaluation) -> Iterator[Tile]:
    sides, totals = (evaluation.main, evaluation.static), evaluation.period_labels.sum(axis=0)
    is_over = any(one.setting == "max_fpr" and one.held is False for one in limits(evaluation))
    for positive, (title, kind) in enumerate(
        (("False-positive rate", "negative"), ("Recall", "positive"))
    ):
        if totals[positive]:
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
        notes.append(f"Truly positive: {caught:,}, and of the baseline’s {also:,}")
    return Tile(title, f"{ours:,}", notes)

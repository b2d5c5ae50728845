"""Should we switch this on? One answer, for the page, the terminal and summary.json."""

from dataclasses import dataclass
from typing import Literal

from flows import text
from flows.report.conditions import conditions
from flows.report.doubts import hidden_blocks
from flows.report.evaluation import Evaluation
from flows.report.findings import flatteries
from flows.report.headline import headline
from flows.report.limits import Limit
from flows.report.straw_man import straw_man
from flows.settings.misreading import misread_roles, uses_of_roles

Outcome = Literal[
    "saves",
    "saves_with_doubts",
    "no_clear_gain",
    "may_lose",
    "loses",
    "limit_missed",
    "too_few_labels",
    "cannot_tell",
]
_TITLES: dict[Outcome, str] = {
    "saves": "Switch it on",
    "saves_with_doubts": "Promising, but check first",
    "no_clear_gain": "No clear gain",
    "may_lose": "Do not switch it on: it may cost more",
    "loses": "Do not switch it on: it costs more",
    "limit_missed": "Do not switch it on yet: it missed a limit",
    "too_few_labels": "No verdict",
    "cannot_tell": "No verdict: this table cannot tell",
}


@dataclass(frozen=True)
class Verdict:
    """What a backtest says to do, and why."""

    outcome: Outcome
    title: str
    sentences: list[str]
    """The first gives the main reason."""
    conditions: dict[str, str]
    """The costs and the labels that it rests on."""


def verdict(evaluation: Evaluation, limits: list[Limit]) -> Verdict:
    misread = _misread(evaluation)
    outcome, sentences = of_saving(evaluation), headline(evaluation) + misread
    if missed := _missed([one for one in limits if one.held is False]):
        if outcome == "loses":
            sentences += missed
        else:
            outcome, sentences = "limit_missed", missed + sentences
    elif outcome == "saves":
        doubts, is_dearer = flatteries(evaluation), evaluation.saved_on_today[0] < 0
        is_said = misread or is_dearer or straw_man(evaluation) or hidden_blocks(evaluation)
        if any(one.held is None for one in limits):
            doubts.append("the labels cannot tell whether the ceiling held")
        if doubts:
            sentences.append(f"{'Also,' if is_said else 'But'} {', and '.join(doubts)}.")
        if doubts or is_said:
            outcome = "saves_with_doubts"
    return Verdict(outcome, _TITLES[outcome], sentences, conditions(evaluation))


def of_saving(evaluation: Evaluation) -> Outcome:
    """The outcome by the saving alone."""
    if evaluation.has_few_labels:
        return "too_few_labels"
    low, high = evaluation.saved
    if evaluation.is_in_doubt(evaluation.main) or (low < high and low <= 0 <= high):
        return "cannot_tell"
    if not evaluation.is_sure:
        return "may_lose" if high < 0 else "no_clear_gain"
    return "saves" if low > 0 else "loses"


def _misread(evaluation: Evaluation) -> list[str]:
    record = evaluation.record
    readings, advice = misread_roles(record.vocabulary)
    if not readings or not uses_of_roles(record.settings, record.vocabulary):
        return []
    return [f"Against the names, this run took it that {readings}: set {advice}, and run it again."]


def _missed(missed: list[Limit]) -> list[str]:
    sentences = list(map(_excess, missed))
    if missed and all(one.baseline.held is False for one in missed):
        sentences.append(f"The baseline missed {'those' if missed[1:] else 'that'} too.")
    return sentences


def _excess(limit: Limit) -> str:
    reached = limit.learner
    key = "" if reached.worst_key is None else f" for key {text.name(reached.worst_key)}"
    if limit.setting == "max_fpr":
        rate = text.percent(reached.value)
        if (reached.value or 0) <= limit.limit:
            rate = text.percent(reached.worst_key_value) + key
        return f"The false-positive rate was {rate}, above its limit of {limit.limit * 100:g}%."
    if limit.action is None:
        events = text.counted(reached.value or 0, "event")
        return f"{events} beyond guards.{limit.setting} got another action."
    return (
        f"“{limit.action}” was chosen {text.counted(reached.value or 0, 'time')} in one hour{key}, "
        f"above its limit of {limit.limit:,}."
    )

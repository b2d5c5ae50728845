"""Faults of a table that leave its saving without an interval, and what to do about them."""

from typing import NamedTuple

from flows.backtest.suspect_blocks import LEAST_BLOCKS
from flows.report.evaluation import Evaluation, Policy
from flows.report.outliers import Outliers
from flows.text import counted, percent

_IDS_SHOWN = 3


class Doubt(NamedTuple):
    """A fault, in words."""

    caveat: str
    """For the headline."""
    warning: str


def of_blocks(evaluation: Evaluation) -> Doubt | None:
    record, baseline = evaluation.record, evaluation.baseline
    if not (found := record.suspect_blocks):
        return None
    named = baseline.rule == "present_system"
    which = f"that {baseline.in_text} {'blocked' if named else 'blocks'}"
    if found.above is not None:
        which = f"with a score above {record.settings.models.as_score(found.above):.3g}"
    fact = (
        f"{f'only {found.positives:,}' if found.positives else 'none'} of the "
        f"{counted(found.events, 'labelled event')} {which} "
        f"{'are' if found.positives > 1 else 'is'} positive"
    )
    advice = "leave the labels of all blocked rows blank"
    # Otherwise a blank row is in no figure, which hides what allowing it would cost.
    if record.engine.ledger.assumed_label != record.costs.harmless:
        advice += ", and use --feedback chargeback with --mature-after"
    return Doubt(
        f"{fact}, as if a block that could get no chargeback had been labelled negative",
        f"{fact[0].upper()}{fact[1:]}, which is too few to believe. A blocked event can get no "
        "chargeback, and a table that labels it negative for that prices every catch as a false "
        f"alarm. If this one does, {advice}.",
    )


def of_outliers(evaluation: Evaluation, policy: Policy) -> Doubt | None:
    if not (found := evaluation.outliers(policy)):
        return None
    one, names = len(found.events) == 1, _names(evaluation, found)
    subject = f"one event, {names}, makes" if one else f"{len(found.events)} events, {names}, make"
    share, whole = found.share_of_saving, "the cost"
    if share is not None:
        saves = policy.total < evaluation.static.total
        whole = "the saving" if saves else "the added cost"
    fact = f"{subject} up {percent(share or found.share_of_cost)} of {whole}"
    size = evaluation.amount(found.events[-1].size)
    opening = "In this table" if policy is evaluation.main else f"For {policy.name}"
    return Doubt(
        fact,
        f"{opening}, {fact}, at {size if one else f'{size} or more each'}, so no interval "
        "is given. If such an amount or loss is wrong, correct it, or set costs.max_amount "
        "below it.",
    )


def hidden_blocks(evaluation: Evaluation) -> int:
    """The baseline's blocks without a label, if it is mostly blocks that no figure counts."""
    baseline, flags = evaluation.acting, evaluation.record.costs.flags
    labelled, taken = baseline.outcomes.sum(axis=0)[flags].sum(), baseline.taken[flags].sum()
    usual = evaluation.survey.labelled / evaluation.survey.events
    is_rare = taken * usual >= LEAST_BLOCKS and labelled < taken * usual / 2
    return int(taken - labelled) if is_rare and not evaluation.record.blanks else 0


def _names(evaluation: Evaluation, found: Outliers) -> str:
    """An id is unique only within its key."""
    names = [
        f"{one.id:.100}" + f" of {one.key:.100}" * (len(evaluation.keys) > 1)
        for one in found.events[:_IDS_SHOWN]
    ]
    if len(found.events) > _IDS_SHOWN:
        names.append(counted(len(found.events) - _IDS_SHOWN, "other"))
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]

"""The sentences that a backtest leads with."""

import msgspec

from flows.report import doubts
from flows.report.evaluation import Evaluation
from flows.report.ranges import Show, change, changes
from flows.report.straw_man import straw_man
from flows.report.unknown import SavingRange
from flows.saving import FEWEST_LABELS, Interval, Saving
from flows.text import counted, percent
from learners.full_feedback.refitted import Refitted
from learners.registry import learner_class


def headline(evaluation: Evaluation) -> list[str]:
    """A sentence on the saving, and those without which it would mislead."""
    found = evaluation.saving_range(evaluation.main)
    saving = evaluation.labelled_saving(evaluation.main)
    if saving is None or not evaluation.has_figures:
        return [_too_few(evaluation)]
    if found and evaluation.is_censored:
        sentences = _of_range(evaluation, found)
    else:
        sentences = _of_saving(evaluation, saving)
    if doubt := doubts.of_outliers(evaluation, evaluation.main):
        sentences[0] = f"{sentences[0].removesuffix('.')}, but {doubt.caveat}."
        sentences += _without_outliers(evaluation)
    if doubt := doubts.of_blocks(evaluation):
        sentences[:1] = [
            f"The saving cannot be trusted: {doubt.caveat}.",
            f"If the labels are right all the same, then o{sentences[0][1:]}",
        ]
    if evaluation.has_few_labels:
        leads = evaluation.is_sure and not evaluation.survey.has_only_positives
        sentences.insert(len(sentences) if leads else 0, _too_few(evaluation))
    if evaluation.baseline.guarded:
        sentences.append("The same guards apply to both.")
        sentences += _against_today(evaluation)
    if hidden := doubts.hidden_blocks(evaluation):
        sentences.append(
            f"But that leaves out {counted(hidden, 'event')} without a label that "
            f"{evaluation.baseline.in_text} blocks, and boltzflow may allow."
        )
    if fault := straw_man(evaluation):
        sentences.append(fault.caveat)
    if evaluation.record.engine.guards.shadow:
        sentences.append("This is shadow mode, so the actions taken were the baseline's.")
    return sentences


def live_estimate(evaluation: Evaluation) -> str | None:
    """With chargebacks: what a job would have made of the same events."""
    if (live := evaluation.chargeback) is None:
        return None
    if (saving := live.estimated_saving) is None:
        return f"A live job's saving cannot be known: {live.reason}."
    size, interval, show, unit = _measure(evaluation, saving)
    if size == 0 and interval in (None, (0, 0)):
        return "A live job would have seen no difference."
    ends = ""
    if interval and interval[0] < interval[1]:
        ends = f" (95% interval: {changes(interval, show)})"
    return f"A live job would have estimated {change(size, show)}{unit}{ends}."


def _too_few(evaluation: Evaluation) -> str:
    survey, record = evaluation.survey, evaluation.record
    events, commonest = _events(evaluation, survey.events), int(survey.by_label.argmax())
    what = ""
    if not survey.labelled:
        state = "is mature yet" if survey.left_out == survey.events else "has a label"
        why = f"of {events}, none {state}, so the cost is unknown"
    elif not evaluation.has_figures:
        why = f"{counted(survey.labelled, 'label')} for {events}, where it takes {FEWEST_LABELS}"
    else:
        others = survey.labelled - survey.by_label[commonest]
        which = f"all but {others} of the" if others else "all"
        why = f"{which} {survey.labelled:,} labels are {record.labels[commonest]}"
        if len(record.labels) == 2 and record.roles.is_plain:
            what = " misses" if commonest == record.roles.harmless else " false alarms"
        else:
            what = " the other classes"
    return f"Too few labels to judge{what}: {why}."


def _against_today(evaluation: Evaluation) -> list[str]:
    """The guards may make the user's own rule dearer than it is."""
    if not (today := evaluation.today):
        return []
    theirs, saved = evaluation.baseline.in_text, evaluation.saved_on_today
    opening = f"{'But as' if saved[0] < 0 < evaluation.saved[0] else 'As'} it runs today"
    ours = "the same" if saved == (0, 0) else changes(saved, evaluation.amount)
    cost = "an unknown amount" if evaluation.is_censored else evaluation.amount(today.total)
    return [f"{opening}, without them, {theirs} costs {cost}, and boltzflow {ours}."]


def _never_left(evaluation: Evaluation) -> str:
    policy, why = evaluation.record.engine.policy, ""
    if issubclass(learner := learner_class(policy.learner), Refitted):
        every = msgspec.convert(policy.options, learner.Options, strict=False).refit_every
        if evaluation.keys["labelled"].max() < every:
            why = f": no key reached the {every:,} labels of its first fit (learner.refit_every)"
    return f"The learner never left the baseline{why}."


def _of_saving(evaluation: Evaluation, saving: Saving) -> list[str]:
    survey, theirs = evaluation.survey, evaluation.baseline.decisions
    kind = "mature " if survey.left_out else "labelled " * (survey.labelled < survey.events)
    opening = (
        f"On {_events(evaluation, survey.labelled, kind)}, {_ours(evaluation)} would have cost"
    )
    if saving.per_event == 0:
        never = [] if evaluation.differing else [_never_left(evaluation)]
        return [f"{opening} the same as {theirs}.", *never]
    size, interval, show, unit = _measure(evaluation, saving)
    saved = change(size, show) + unit
    if evaluation.is_in_money:
        share = "" if saving.share is None else f" ({percent(abs(saving.share))})"
        saved = change(evaluation.saved[0], lambda total: evaluation.amount(total) + share)
    verdict = f"{opening} {saved} than {theirs}{_unsure(evaluation)}."
    if not evaluation.is_sure or not saving.per_event_interval:
        return [verdict]
    if evaluation.is_in_money:
        interval, show, unit = evaluation.saved_interval, evaluation.amount, ""
    if not interval:
        interval, show, unit = saving.per_event_interval, evaluation.amount, " per event"
    return [verdict, f"With 95% confidence, that is {changes(interval, show)}{unit}."]


def _of_range(evaluation: Evaluation, found: SavingRange) -> list[str]:
    survey, theirs = evaluation.survey, evaluation.baseline.decisions
    events = _events(evaluation, survey.labelled + found.events, "mature " * bool(survey.left_out))
    ends = changes(found.per_event, evaluation.amount) + " per event"
    if evaluation.is_in_money:
        ends = changes(found.total, evaluation.amount)
    elif found.share:
        ends = changes(found.share, percent)
    differing = f"{found.differing:,}" if found.differing else "none"
    cause = (
        f"The table cannot tell the labels of {found.events:,} events, and the two differ on "
        f"{differing} of them"
    )
    if found.events == 1:
        sides = "differ" if found.differing else "agree"
        cause = f"The table cannot tell the label of 1 event, on which the two {sides}"
    if not found.sign_is_known:
        return [
            f"On {events}, it cannot be known whether {_ours(evaluation)} would have cost less "
            f"or more than {theirs}.",
            f"{cause}: the truth lies anywhere from {ends}.",
        ]
    opening = f"On {events}, {_ours(evaluation)} would have cost"
    if found.total == (0, 0):
        return [f"{opening} the same as {theirs}."]
    return [f"{opening} {ends} than {theirs}{_unsure(evaluation)}.", f"{cause}."]


def _without_outliers(evaluation: Evaluation) -> list[str]:
    found = evaluation.outliers(evaluation.main)
    if not found or evaluation.is_censored:
        return []
    ours = evaluation.main.total - sum(one.cost for one in found.events)
    theirs = evaluation.static.total - sum(one.baseline_cost for one in found.events)
    events = evaluation.survey.labelled - len(found.events)
    rest = f"{change((theirs - ours) / events, evaluation.amount)} per event"
    if (ratio := evaluation.ratio(ours, theirs)) is not None:
        rest = change(1 - ratio, percent)
    return [f"On the other events, that is {rest}."]


def _ours(evaluation: Evaluation) -> str:
    return f"boltzflow's {'proposals' if evaluation.record.engine.guards.shadow else 'decisions'}"


def _unsure(evaluation: Evaluation) -> str:
    """Why the sign is not sure, unless a doubt says so."""
    if evaluation.is_sure or evaluation.is_in_doubt(evaluation.main):
        return ""
    if evaluation.margin is None:
        return ", but there is too little evidence to be sure of it"
    return ", a difference that could be chance"


def _events(evaluation: Evaluation, number: int, kind: str = "") -> str:
    return counted(number, f"{kind}{'synthetic ' * evaluation.record.synthetic}event")


def _measure(evaluation: Evaluation, saving: Saving) -> tuple[float, Interval | None, Show, str]:
    """As a share, where there is one."""
    if saving.share is None:
        return saving.per_event, saving.per_event_interval, evaluation.amount, " per event"
    return saving.share, saving.share_interval, percent, ""

"""An evaluation in words: the headline, and what a reader should be warned of."""

from flows.report.evaluation import Evaluation
from flows.report.intervals import Saving

_COVERAGE_GAP = 0.2
_LEAST_EVENTS_FOR_COVERAGE = 100
_LOSSES = {
    "labels_expired": "labels came after ledger.label_window and taught nothing",
    "decisions_evicted": "decisions left a full ledger (ledger.max_entries) before their time",
    "events_repeated": "events repeat an earlier id within their key",
    "events_over_key_limit": "events had keys beyond ledger.max_keys",
}


def percent(share: float, /) -> str:
    """Whole percents, with decimals where those would say nothing or everything."""
    value = abs(share) * 100
    decimals = 2 if 0 < value < 1 else 1 if 0 < value < 10 or 99 < value < 100 else 0
    return f"{share * 100:,.{decimals}f}%".replace("-", "−")


def amount(cost: float, /) -> str:
    return (f"{cost:,.0f}" if 1000 <= abs(cost) < 1e15 else f"{cost:#.3g}").rstrip(".")


def headline(evaluation: Evaluation) -> str:
    survey = evaluation.survey
    policy = next((p for p in evaluation.policies if p.kind == "shadow"), evaluation.main)
    name = evaluation.main.name
    kind = "synthetic " if evaluation.record.synthetic else ""
    saving = evaluation.saving(policy)
    if saving is None:
        return (
            f"The {name} learner decided {survey.events:,} {kind}events, "
            "but none has a label, so their cost is unknown."
        )
    opening = f"On {survey.labelled:,} labelled {kind}events, the {name} learner would have cost"
    if saving.per_event == 0:
        return f"{opening} the same as the static threshold."
    return f"{opening} {_size(saving)} than the static threshold{_certainty(saving)}."


def _size(saving: Saving) -> str:
    direction = "less" if saving.per_event > 0 else "more"
    if saving.share is None:
        return f"{amount(abs(saving.per_event))} {direction} per event"
    return f"{percent(abs(saving.share))} {direction}"


def _certainty(saving: Saving) -> str:
    interval, show = saving.share_interval, percent
    if interval is None:
        interval, show = saving.per_event_interval, amount
    if interval is None:
        return ", but they differ on too few events to be sure of it"
    if interval[0] <= 0 <= interval[1]:
        return ", a difference that could be chance"
    low, high = sorted(map(abs, interval))
    unit = "" if saving.share_interval else " per event"
    return f" (between {show(low)} and {show(high)}{unit}, with 95% confidence)"


def warnings(evaluation: Evaluation) -> list[str]:
    record, survey = evaluation.record, evaluation.survey
    found = []
    if record.synthetic:
        found.append("The table is synthetic: these figures say nothing about real data.")
    if survey.labelled and not survey.late_labels:
        found.append(
            "Every label came at its event's own time, which flatters any learner. "
            "Give a label_time column or --label-delay."
        )
    if survey.unknown_labels:
        found.append(
            f"{survey.unknown_labels:,} labels are none of decisions.labels and were left out."
        )
    if record.feedback == "selective" and not record.audit:
        found.append(
            "Label coverage depends on the action and no audit is on: live, the mistakes among "
            "unlabelled events stay unseen and the true cost cannot be estimated. Try --audit 0.02."
        )
    elif gap := _coverage_gap(evaluation):
        found.append(gap)
    counts = record.learners[0].counts
    found += [f"{counts[name]:,} {loss}." for name, loss in _LOSSES.items() if counts.get(name)]
    return found


def _coverage_gap(evaluation: Evaluation) -> str | None:
    """The table's own labels may be those that an earlier system chose to look at."""
    static, actions = evaluation.static, evaluation.record.actions
    coverage = sorted(
        (labelled / taken, name)
        for name, labelled, taken in zip(
            actions, static.outcomes.sum(axis=0), static.taken, strict=True
        )
        if taken >= _LEAST_EVENTS_FOR_COVERAGE
    )
    if not coverage or coverage[-1][0] - coverage[0][0] < _COVERAGE_GAP:
        return None
    (low, rare), (high, common) = coverage[0], coverage[-1]
    return (
        f"Label coverage depends on the action: the table labels {percent(high)} of the events "
        f"that the static threshold gives {common}, but {percent(low)} of those it gives {rare}. "
        "Costs on the labelled events may not hold for the rest."
    )

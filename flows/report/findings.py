"""An evaluation in words: the headline, and what a reader should be warned of."""

from flows.backtest.record import BacktestRecord
from flows.losses import EVICTED, EXPIRED, OVER_KEY_LIMIT, without_event
from flows.report.evaluation import Evaluation
from flows.text import report_amount, report_percent
from learners.engine.scoring import NO_SCORE

_COVERAGE_GAP = 0.2
_LEAST_EVENTS_FOR_COVERAGE = 100
_IDS_SHOWN = 3


def headline(evaluation: Evaluation) -> list[str]:
    """A sentence on the saving, and one on its confidence interval where that excludes zero."""
    survey = evaluation.survey
    events = f"{'synthetic ' * evaluation.record.synthetic}event{'s' * (survey.events != 1)}"
    saving = evaluation.saving(evaluation.featured)
    if saving is None:
        return [
            f"boltzflow decided {survey.events:,} {events}; with no labels, the cost is unknown."
        ]
    scope = "labelled " * (survey.labelled < survey.events)
    opening = f"On {survey.labelled:,} {scope}{events}, boltzflow's decisions would have cost"
    if saving.per_event == 0:
        return [f"{opening} the same as a static threshold's."]
    direction = "less" if saving.per_event > 0 else "more"
    if saving.share is None:
        size, interval = abs(saving.per_event), saving.per_event_interval
        show, direction = report_amount, f"{direction} per event"
    else:
        size, interval, show = abs(saving.share), saving.share_interval, report_percent
    verdict = f"{opening} {show(size)} {direction} than a static threshold's"
    if interval is None:
        return [f"{verdict}, but there is too little evidence to be sure of it."]
    if interval[0] <= 0 <= interval[1]:
        return [f"{verdict}, a difference that could be chance."]
    low, high = sorted(map(abs, interval))
    return [f"{verdict}.", f"With 95% confidence, that is {show(low)} to {show(high)} {direction}."]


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
    elif survey.labelled and survey.first_label_time >= survey.last_time:
        found.append(
            "No label came before the last event, so nothing was learned in time. "
            "Check the label delay and the table's times."
        )
    if record.feedback == "selective" and not record.audit:
        found.append(
            "Label coverage depends on the action and no audit is on: live, the mistakes among "
            "unlabelled events stay unseen and the true cost cannot be estimated. Try --audit 0.02."
        )
    elif gap := _coverage_gap(evaluation):
        found.append(gap)
    return found + _losses(record)


def _losses(record: BacktestRecord) -> list[str]:
    """Every row or label that was dropped, in the same words as the job's log."""
    counts, aside, found = dict(record.learners[0].counts), record.set_aside, []
    if aside.events:
        ids = ", ".join(f"{name:.100}" for name in aside.first_ids[:_IDS_SHOWN])
        found.append(
            f"{aside.events:,} rows, such as {ids}, are set aside and in no figure: {NO_SCORE}."
        )
    # A backtest has no early labels, so one that waits for its event came after the event expired.
    counts[EXPIRED.name] += max(0, without_event(counts) - aside.labelled)
    losses = EXPIRED, EVICTED, OVER_KEY_LIMIT
    found += [loss.sentence(counts[loss.name]) for loss in losses if counts[loss.name]]
    if repeated := counts["events_repeated"]:
        found.append(f"{repeated:,} events repeat an earlier id within their key.")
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
        f"Label coverage depends on the action: the table labels {report_percent(high)} of the "
        f"events that the static threshold gives {common}, but {report_percent(low)} of those it "
        f"gives {rare}. Costs on the labelled events may not hold for the rest."
    )

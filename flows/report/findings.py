"""What a reader of a backtest should be warned of."""

from collections.abc import Iterator

from flows.backtest.record import BacktestRecord
from flows.losses import (
    EVICTED,
    EXPIRED,
    FEATURES_NOT_KEPT,
    KEYS_DROPPED,
    LOSS_IGNORED,
    OVER_KEY_LIMIT,
    UNKNOWN_BASELINE,
    without_event,
)
from flows.report import doubts
from flows.report.evaluation import Evaluation
from flows.report.straw_man import straw_man
from flows.text import counted, percent

_COVERAGE_GAP = 0.2
_LEAST_EVENTS_FOR_COVERAGE = 100
_IDS_SHOWN = 3
_YOUNG_SHARE = 0.02
"""Of the positives. Fewer young ones change no figure by much."""
_LOSSES = {
    EXPIRED: "label came after ledger.label_window and taught nothing",
    EVICTED: "decision left a full ledger before its label came",
    OVER_KEY_LIMIT: "event had a key beyond ledger.max_keys, and got the shared learner",
    KEYS_DROPPED: "idle key made way for a new one at ledger.max_keys, and lost what was its own",
    FEATURES_NOT_KEPT: "event found no room for its features",
    UNKNOWN_BASELINE: (
        "event names a baseline that is none of the actions, so the threshold stands in for it"
    ),
    LOSS_IGNORED: (
        "label has a loss that is negative or above costs.max_amount, and counts without it"
    ),
}
"""With each one's cause in the singular."""


def warnings(evaluation: Evaluation) -> list[str]:
    record, survey = evaluation.record, evaluation.survey
    faults = doubts.of_blocks(evaluation), _outliers(evaluation), straw_man(evaluation)
    found = [fault.warning for fault in faults if fault]
    if misordered := survey.class_order.warning(record.settings.models):
        found.insert(0, misordered)
    if record.synthetic:
        found.append("The table is synthetic: these figures say nothing about real data.")
    if _labels_come_at_once(evaluation):
        found.append(
            "Every label came at its event's own time, which flatters any learner. "
            "Give a label_time column or --label-delay."
        )
    elif survey.given_labels and survey.first_label_time >= survey.last_time:
        found.append(
            "No label came before the last event, so nothing was learned in time. "
            "Check the label delay and the table's times."
        )
    if record.feedback == "selective" and not record.settings.feedback.audit:
        found.append(
            "Label coverage depends on the action and no audit is on: live, the mistakes among "
            "unlabelled events stay unseen and the true cost cannot be estimated. Try --audit 0.02."
        )
    elif gap := _coverage_gap(evaluation):
        found.append(gap)
    found += [*_blank_rows(evaluation), *_young_rows(evaluation), *_comparison(evaluation)]
    return found + record.warnings + _losses(record)


def flatteries(evaluation: Evaluation) -> list[str]:
    """Those of the warnings that could be all there is to a saving, each as a clause."""
    record, survey = evaluation.record, evaluation.survey
    found = {
        "the classes look out of order": survey.class_order.warning(record.settings.models),
        "the table is synthetic": record.synthetic,
        "every label came at once, which flatters any learner": _labels_come_at_once(evaluation),
        "which events have a label depends on the action": _coverage_gap(evaluation),
        "the newest events show only their positives": _has_young_labels(evaluation),
    }
    return [clause for clause, holds in found.items() if holds]


def _labels_come_at_once(evaluation: Evaluation) -> bool:
    return bool(evaluation.survey.given_labels and not evaluation.survey.late_labels)


def _has_young_labels(evaluation: Evaluation) -> bool:
    return evaluation.survey.young_labelled > _YOUNG_SHARE * evaluation.survey.positives


def _outliers(evaluation: Evaluation) -> doubts.Doubt | None:
    """Those of the headline, or else of the first policy that has any."""
    found = (doubts.of_outliers(evaluation, one) for one in evaluation.shown)
    return next(filter(None, found), None)


def _blank_rows(evaluation: Evaluation) -> Iterator[str]:
    """Which reading of the rows without a label was taken."""
    record, survey, blanks = evaluation.record, evaluation.survey, evaluation.record.blanks
    if not blanks:
        if survey.has_only_positives:
            yield (
                "Every label is positive, so blocking everything would look best. If silence "
                "means negative, add --feedback chargeback with --mature-after."
            )
        return
    if survey.assumed and not survey.given_labels:
        yield "The table has no label at all, so every cost rests on the assumed one."
    theirs, named = evaluation.baseline.in_text, evaluation.baseline.rule == "present_system"
    advice = "" if named else " If that is wrong, give a baseline column with the actions taken."
    causes = []
    if blanks.reading == "all_unknown":
        causes.append("the table writes its negatives out")
    elif blanks.reading == "blocked_unknown":
        guess = "" if named else ", to judge by how few positives the table has there"
        causes.append(
            f"{theirs} blocked {'it' if survey.unreported == 1 else 'them'} at the time{guess}"
        )
    if blanks.unknown_above is not None:
        cut = record.settings.models.as_score(blanks.unknown_above)
        causes.append(f"the positives stop at a score of {cut:.3g}, as if a rule blocked the rest")
    if survey.unreported:
        rows = counted(
            survey.unreported, "row without a label counts", "rows without a label count"
        )
        yield (
            f"{rows} as unknown, and not as negative, in costs and in learning: "
            f"{'; and '.join(causes)}.{advice * blanks.positives_only}"
        )
    elif blanks.positives_only and not causes:
        yield (
            "Every mature row without a label counts as negative, also where "
            f"{theirs} blocks, since the table has positives there too.{advice}"
        )


def _young_rows(evaluation: Evaluation) -> Iterator[str]:
    survey, settings = evaluation.survey, evaluation.record.settings
    if survey.left_out:
        yield (
            f"The last {counted(survey.left_out, 'event is', 'events are')} left out of the "
            "comparison: among those younger than --mature-after "
            f"({settings.feedback.mature_after}), only the positives show."
        )
    elif _has_young_labels(evaluation):
        young = counted(survey.young_labelled, "labelled event is", "labelled events are")
        yield (
            f"{young} younger than ledger.assume_after. Such events count, as in the job, while "
            "the silent events of the same days do not. That favours whichever side blocks more."
        )


def _comparison(evaluation: Evaluation) -> Iterator[str]:
    record, events = evaluation.record, evaluation.survey.events
    unusable = record.learners[0].counts[UNKNOWN_BASELINE.name]
    if record.named_baselines and (empty := events - record.named_baselines - unusable):
        rows = counted(empty, "row names", "rows name")
        yield f"{rows} no baseline, so {evaluation.baseline.stand_in} stands in."
    if record.engine.problem.outside:
        yield (
            "The learner used the table's scores beside the models', which a threshold does not "
            'see. They must be as they were known at the event; table.scores = "" leaves them out.'
        )
    if record.engine.guards.shadow and record.settings.feedback.holdout:
        yield "The proposals' cost is without a holdout's, which acting on them would add."


def _losses(record: BacktestRecord) -> list[str]:
    """Every row or label that was dropped, in the same words as the job's log."""
    counts, aside, found = dict(record.learners[0].counts), record.set_aside, []
    for cause, rows in aside.causes.items():
        ids = ", ".join(f"{name:.100}" for name in rows.first_ids[:_IDS_SHOWN])
        which = counted(rows.events, f"row, {ids}, is", f"rows, such as {ids}, are")
        found.append(f"{which} set aside and in no figure: {cause}.")
    # A backtest has no early labels, so one that waits for its event came after the event expired.
    counts[EXPIRED.name] += max(0, without_event(counts) - aside.labelled)
    for loss, one in _LOSSES.items():
        if number := counts[loss.name]:
            found.append((loss._replace(cause=one) if number == 1 else loss).sentence(number))
    if repeated := counts["events_repeated"]:
        events = counted(repeated, "event repeats", "events repeat")
        found.append(f"{events} an earlier id within the same key.")
    return found


def _coverage_gap(evaluation: Evaluation) -> str | None:
    """The table's own labels may be those that an earlier system chose to look at."""
    static, actions = evaluation.acting, evaluation.record.actions
    coverage = sorted(
        (labelled / taken, name)
        for name, labelled, taken in zip(
            actions, static.outcomes.sum(axis=0), static.taken, strict=True
        )
        if taken >= _LEAST_EVENTS_FOR_COVERAGE
    )
    if evaluation.record.blanks or not coverage or coverage[-1][0] - coverage[0][0] < _COVERAGE_GAP:
        return None
    (low, rare), (high, common) = coverage[0], coverage[-1]
    return (
        f"Label coverage depends on the action: the table labels {percent(high)} of the "
        f"events that {evaluation.baseline.in_text} gives {common}, but {percent(low)} of "
        f"those it gives {rare}. Costs on the labelled events may not hold for the rest."
    )

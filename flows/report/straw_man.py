"""Where no baseline was given: what is wrong with the static threshold, and how much it matters."""

from dataclasses import dataclass

from flows.report.evaluation import Evaluation
from flows.text import percent


@dataclass(frozen=True)
class StrawManFinding:
    """A `StrawMan`, with the learner's cost against the better cut."""

    miscalibrated: bool
    cut: float | None
    """On the scale of the user's scores."""
    cut_cost: float | None
    cost_ratio: float | None
    """The learner's cost over that cut's."""
    caveat: str
    """For the headline."""
    warning: str


def straw_man(evaluation: Evaluation) -> StrawManFinding | None:
    survey, record = evaluation.survey, evaluation.record
    if evaluation.baseline.rule != "static" or not (found := survey.check.straw_man()):
        return None
    faults = [found.calibration_fault()] if found.miscalibrated else []
    cut = cost = ratio = None
    caveat = "But the scores are badly calibrated, so a static threshold may be a straw man."
    if found.cut is not None and not evaluation.is_censored:
        cut = record.settings.models.as_score(found.cut)
        static = survey.static_cost / survey.labelled
        cost = static - found.saved / survey.labelled
        # What rounding leaves of a cost of zero would make a ratio in the trillions.
        cost *= abs(cost) > 1e-9 * abs(static)
        ours = evaluation.main.total / survey.labelled
        ratio = evaluation.ratio(ours, cost)
        name = f"{'an unguarded' if evaluation.baseline.guarded else 'a'} plain cut at {cut:g}"
        caveat = (
            f"But that threshold is a straw man: boltzflow would have cost "
            f"{_against(evaluation, ours, cost, ratio)} {name}."
        )
        better = _against(evaluation, cost, static, evaluation.ratio(cost, static))
        faults.append(f"on these events {name}, the best round one, costs {better} it does")
    if not faults:
        return None
    warning = (
        f"The static threshold is a straw man: {', and '.join(faults)}. Give the rule that you "
        "use today, as --baseline-threshold or a baseline column."
    )
    return StrawManFinding(found.miscalibrated, cut, cost, ratio, caveat, warning)


def _against(evaluation: Evaluation, cost: float, other: float, ratio: float | None) -> str:
    direction = "less" if cost < other else "more"
    if ratio is None:
        return f"{evaluation.amount(abs(cost - other))} {direction} per event than"
    if ratio >= 2:
        return f"{ratio:,.1f} times as much as"
    return f"{percent(abs(ratio - 1))} {direction} than"

"""An event's history in words."""

from collections.abc import Iterator
from statistics import fmean

from msgspec.json import encode

from flows.codecs.outputs import Decision, Outcome
from flows.operations.lookup import History
from flows.operations.reasons import ReasonFinder
from flows.reasons import titled
from flows.settings.names import Naming
from flows.text import amount, percent, span
from learners.reasons.learned import logit
from producers.messages.times import iso_time

_GUARDS = {
    "allow_below": "the scores are under the hard bound, which always allows",
    "block_above": "the scores are over the hard bound, which always blocks",
    "shadow": "in shadow mode the job acts as the baseline",
    "capacity": "the action that the learner wanted had used up its capacity",
    "ceiling": "the ceiling on false positives overruled the learner",
    "holdout": "it would have been blocked, and was let through at random to get its label",
    "fallback": "the event could not be scored",
}
_STATUS = {
    "labelled": "came",
    "assumed": "assumed, as none had come",
    "corrected": "corrected",
    "retracted": "retracted",
}


def explanation(history: History, naming: Naming, finder: ReasonFinder | None) -> Iterator[str]:
    for decision in history.decisions:
        yield f"Event {decision.id}, key {decision.key}, at {iso_time(decision.time)}"
        facts = _decision_facts(decision, finder.naming(decision) if finder else naming)
        outcome = next((each for each in history.outcomes if each.key == decision.key), None)
        facts |= _outcome_facts(outcome) if outcome else {"Label": "none since this decision"}
        lines = {title: [fact] for title, fact in facts.items()}
        if finder and decision.scores:
            reasons = finder.reasons(decision)
            lines |= {"Reasons": [reasons]} if isinstance(reasons, str) else reasons.facts()
        yield from (f"  {line}" for line in titled(lines))
    for letter in history.letters:
        yield f"Dead letter from {letter.source}"
        yield f"  {letter.kind}: {letter.reason}"
    if history.unsearched:
        yield f"{history.unsearched:,} other decisions were not searched; --all finds every repeat."


def _decision_facts(decision: Decision, naming: Naming) -> dict[str, str]:
    versions, offsets = decision.versions, decision.offsets
    names = naming.of_scores(versions.models, len(decision.scores))
    chances = (f"{action} {percent(chance)}" for action, chance in decision.probabilities.items())
    scores = (f"{name}: {score:.6g}" for name, score in zip(names, decision.scores, strict=True))
    facts = {
        "Action": f"{decision.action} (baseline: {decision.baseline})",
        "Decided by": f"{decision.decided_by}: "
        + _GUARDS.get(decision.decided_by, "the learner's leading expert"),
        "Probabilities": ", ".join(chances),
        "Scores": "; ".join(scores) or "none",
    }
    if decision.risk is not None:
        facts["Risk"] = _risk(decision.risk, decision.scores, naming)
    if decision.amounts:
        amounts = (f"{name}: {value:z,.15g}" for name, value in decision.amounts.items())
        facts["Amounts"] = "; ".join(amounts)
    if decision.pass_through:
        passed = decision.pass_through.items()
        facts["Passed on"] = "; ".join(f"{path}: {encode(one).decode()}" for path, one in passed)
    if decision.proposed is not None:
        other = f" (baseline: {decision.proposed_baseline})" if decision.proposed_baseline else ""
        facts["Proposed"] = decision.proposed + other
    if decision.holdout:
        facts["Holdout"] = f"chosen; the chance of that was {percent(decision.label_chance)}"
    elif decision.audit:
        facts["Audit"] = f"chosen; the chance of a label was {percent(decision.label_chance)}"
    elif decision.label_chance < 1:
        facts["Sample"] = (
            "not chosen for an audit or the holdout; "
            f"the chance of a label was {percent(decision.label_chance)}"
        )
    return facts | {
        "Versions": f"models {versions.models}, settings {versions.settings}, job {versions.job}",
        "Read at": f"partition {offsets.partition}, event offset {offsets.event}, "
        f"with the labels below offset {offsets.label}",
    }


def _risk(risk: float, scores: list[float], naming: Naming) -> str:
    labels, harmless = len(naming.labels), naming.negative
    if not scores or (labels > 2 and len(scores) % labels):
        return percent(risk)
    if labels == 2:
        mean = 1 - fmean(scores) if harmless else fmean(scores)
    else:
        mean = 1 - fmean(scores[harmless::labels])
    added = float(logit(risk) - logit(mean))
    return (
        f"{percent(risk)} against a mean score of {percent(mean)}: "
        f"at the time, the learner added {added:+z.2f} to the log-odds"
    )


def _outcome_facts(outcome: Outcome) -> dict[str, str]:
    when = f"{iso_time(outcome.label_time)}, {span(outcome.label_time - outcome.time)} later"
    label = outcome.label or ("none" if outcome.cost is None else "only a cost")
    facts = {"Label": f"{label} ({_STATUS[outcome.status]} at {when})"}
    if outcome.previous:
        facts["Before that"] = (
            f"{outcome.previous.label or 'none'} (revision {outcome.revision - 1})"
        )
    if outcome.cost is not None:
        facts["Cost"] = f"{amount(outcome.cost)} (baseline: {amount(outcome.baseline_cost)})"
    if outcome.expected_cost is not None:
        facts["Expected cost"] = (
            f"{amount(outcome.expected_cost)}, the mean over the holdout's draw"
        )
    return facts

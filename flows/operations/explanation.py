"""An event's history in words."""

from collections.abc import Iterator

from flows.codecs.outputs import Decision, Outcome
from flows.operations.lookup import History
from flows.settings.names import Naming
from flows.text import amount, percent, span
from producers.messages.times import iso_time

_GUARDS = {
    "allow_below": "the scores are under the hard bound, which always allows",
    "block_above": "the scores are over the hard bound, which always blocks",
    "shadow": "in shadow mode the job acts as the static threshold",
    "capacity": "the action that the learner wanted had used up its capacity",
    "ceiling": "the ceiling on false positives overruled the learner",
    "fallback": "the event could not be scored",
}
_STATUS = {
    "labelled": "came",
    "assumed": "assumed, as none had come",
    "corrected": "corrected",
    "retracted": "retracted",
}


def explanation(history: History, naming: Naming) -> Iterator[str]:
    for decision in history.decisions:
        yield f"Event {decision.id}, key {decision.key}, at {iso_time(decision.time)}"
        names = naming.of_scores(decision.versions.models, len(decision.scores))
        facts = _decision_facts(decision, names)
        outcome = next((each for each in history.outcomes if each.key == decision.key), None)
        facts |= _outcome_facts(outcome) if outcome else {"Label": "none since this decision"}
        yield from (f"  {title:<15}{fact}" for title, fact in facts.items())
    for letter in history.letters:
        yield f"Dead letter from {letter.source}"
        yield f"  {letter.kind}: {letter.reason}"
    if history.unsearched:
        yield f"{history.unsearched:,} other decisions were not searched; --all finds every repeat."


def _decision_facts(decision: Decision, names: list[str]) -> dict[str, str]:
    versions, offsets = decision.versions, decision.offsets
    chances = (f"{action} {percent(chance)}" for action, chance in decision.probabilities.items())
    scores = (f"{name}: {score:.6g}" for name, score in zip(names, decision.scores, strict=True))
    facts = {
        "Action": f"{decision.action} (static threshold: {decision.baseline})",
        "Decided by": f"{decision.decided_by}: "
        + _GUARDS.get(decision.decided_by, "the learner's leading expert"),
        "Probabilities": ", ".join(chances),
        "Scores": "; ".join(scores) or "none",
    }
    if decision.proposed is not None:
        facts["Proposed"] = decision.proposed
    if decision.audit or decision.label_chance < 1:
        chosen = "chosen" if decision.audit else "not chosen"
        facts["Audit"] = f"{chosen}; the chance of a label was {percent(decision.label_chance)}"
    return facts | {
        "Versions": f"models {versions.models}, settings {versions.settings}, job {versions.job}",
        "Read at": f"partition {offsets.partition}, event offset {offsets.event}, "
        f"with the labels below offset {offsets.label}",
    }


def _outcome_facts(outcome: Outcome) -> dict[str, str]:
    when = f"{iso_time(outcome.label_time)}, {span(outcome.label_time - outcome.time)} later"
    label = outcome.label or ("none" if outcome.cost is None else "only a cost")
    facts = {"Label": f"{label} ({_STATUS[outcome.status]} at {when})"}
    if outcome.previous:
        facts["Before that"] = (
            f"{outcome.previous.label or 'none'} (revision {outcome.revision - 1})"
        )
    if outcome.cost is not None:
        facts["Cost"] = (
            f"{amount(outcome.cost)} (static threshold: {amount(outcome.baseline_cost)})"
        )
    return facts

"""Each limit that the guards set, what both sides reached, and whether it held."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from flows import text
from flows.report.doubts import hidden_blocks
from flows.report.evaluation import Evaluation, Policy
from learners.arrays import Floats, Ints
from producers.messages.times import iso_time

HELD = {True: "Held", False: "Missed", None: "Cannot tell"}
_CHANCE = 0.05
"""That any key which keeps to the ceiling is said to have missed it."""
_LEAST_EXPECTED = 3
"""False positives at the limit. Were fewer expected, even none would not show that it held."""


@dataclass(frozen=True)
class Reached:
    """How near one side came to a limit."""

    value: float | None
    held: bool | None
    """None if the labels cannot tell."""
    text: str
    note: str = ""
    worst_key: str | None = None
    worst_key_value: float | None = None
    worst_time: str | None = None
    """When the worst hour or period began."""


@dataclass(frozen=True)
class Limit:
    """A setting of `[guards]`, with what the learner and the baseline reached."""

    setting: str
    action: str | None
    limit: float
    title: str
    held: bool | None
    """By the learner."""
    learner: Reached
    baseline: Reached

    @property
    def sentence(self) -> str:
        reached = self.learner.text + f" ({self.learner.note})" * bool(self.learner.note)
        return f"{self.title}: {reached}; the baseline: {self.baseline.text}."


def limits(evaluation: Evaluation) -> list[Limit]:
    found = []
    for setting, action, limit, title, measure in _set_limits(evaluation):
        ours, theirs = (measure(evaluation, side) for side in (evaluation.main, evaluation.static))
        found.append(Limit(setting, action, limit, title, ours.held, ours, theirs))
    return found


def _set_limits(
    evaluation: Evaluation,
) -> Iterator[tuple[str, str | None, float, str, Callable[[Evaluation, Policy], Reached]]]:
    guards, actions = evaluation.record.engine.guards, evaluation.record.actions
    each_key = " for each key" * (len(evaluation.keys) > 1)
    if rate := guards.max_fpr:
        title = f"Lifetime false-positive rate at most {rate * 100:g}%{each_key}"
        yield "max_fpr", None, rate, title, partial(_ceiling, rate)
    for setting, scope in (("capacity_per_hour", each_key), ("shared_capacity_per_hour", "")):
        for action, places in getattr(guards, setting).items():
            title = f"“{actions[action]}” at most {text.counted(places, 'time')} an hour{scope}"
            measure = partial(_capacity, action, places, setting == "capacity_per_hour")
            yield setting, actions[action], places, title, measure
    for setting in evaluation.main.guards.bounds:
        score = getattr(guards, setting)
        title = f"Always {setting.replace('_', ' ')} a score of {score:g}"
        yield setting, None, score, title, partial(_bound, setting)


def _ceiling(limit: float, evaluation: Evaluation, policy: Policy) -> Reached:
    """Missed if the rate of all keys is above it, or that of any key is so beyond chance."""
    if not evaluation.record.roles.is_plain:
        return Reached(None, None, "unknown", evaluation.record.roles.advice or "")
    if evaluation.is_censored or evaluation.record.suspect_blocks or hidden_blocks(evaluation):
        return Reached(None, None, "unknown", "the table lacks the labels of blocked events")
    keys, side = evaluation.keys, "baseline_" * (policy is evaluation.static)
    mistakes, negatives = keys[f"{side}false_positives"], keys["negatives"]
    slot, evidence = _worst(mistakes, negatives, limit)
    missed = int((evidence > np.log(len(keys) / _CHANCE)).sum())
    if not missed and negatives.sum() * limit < _LEAST_EXPECTED:
        few = text.counted(negatives.sum(), "labelled negative is", "labelled negatives are")
        return Reached(None, None, "unknown", f"{few} too few to measure so small a rate")
    if not missed and not evaluation.has_figures:
        return Reached(None, None, "unknown", "there are too few labels")
    rate = float(mistakes.sum() / negatives.sum())
    found, notes = Reached(rate, rate <= limit and not missed, text.percent(rate)), []
    if len(keys) > 1 and mistakes.any():
        key, own = keys.names[slot], float(mistakes[slot] / negatives[slot])
        found = replace(found, worst_key=key, worst_key_value=own)
        notes.append(f"worst key {text.name(key)}: {text.percent(own)}")
        if above := int(np.count_nonzero(evidence)):
            over = text.counted(above, "key")
            notes.append(f"{over} above the limit, {missed or 'none'} beyond chance")
    periods, by_period = evaluation.periods, (policy.flagged[:, 0], evaluation.period_labels[:, 0])
    if len(periods.starts) > 1 and mistakes.any():
        worst, timeline = _worst(*by_period, limit)[0], evaluation.timeline
        start, own = int(periods.starts[worst]), by_period[0][worst] / by_period[1][worst]
        found = replace(found, worst_time=iso_time(start))
        when = f"{timeline.period(periods)}, from {timeline.moment(start)}"
        notes.append(f"worst {when}: {text.percent(own)}")
    return replace(found, note="; ".join(notes))


def _worst(mistakes: Floats | Ints, negatives: Floats | Ints, limit: float) -> tuple[int, Floats]:
    """The group that is most surely above the limit, or else has the highest rate.

    With each group's evidence: by Chernoff's bound, luck gives that much with a chance of at most
    exp(-evidence).
    """
    rates = mistakes / negatives.clip(1)
    evidence, over = np.zeros(len(rates)), rates > limit
    for share, allowed in ((rates[over], limit), (1 - rates[over], 1 - limit)):
        evidence[over] += (
            negatives[over] * share * np.log(share.clip(1e-300) / max(allowed, 1e-300))
        )
    return int((evidence if over.any() else rates).argmax()), evidence


def _capacity(
    action: int, places: int, by_key: bool, evaluation: Evaluation, policy: Policy
) -> Reached:
    hour = (policy.guards.by_key if by_key else policy.guards.shared)[action]
    found = Reached(hour.events, hour.events <= places, f"{hour.events:,} in the busiest hour")
    if not hour.events:
        return replace(found, text="never")
    note = f"from {evaluation.timeline.moment(hour.start, exact=True)}"
    if by_key and len(evaluation.keys) > 1:
        key = evaluation.keys.names[hour.slot]
        found = replace(found, worst_key=key, worst_key_value=hour.events)
        note = f"key {text.name(key)}, {note}"
    if not found.held and policy.guards.bounds:
        note += "; a hard bound overrules a capacity"
    return replace(found, note=note, worst_time=iso_time(hour.start))


def _bound(setting: str, evaluation: Evaluation, policy: Policy) -> Reached:
    beyond, broken = policy.guards.bounds[setting].tolist()
    done = "allowed" if setting == "allow_below" else "blocked"
    said = f"{done} {beyond - broken:,} of {text.counted(beyond, 'such event')}"
    return Reached(broken, not broken, said)

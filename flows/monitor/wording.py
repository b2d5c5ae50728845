"""Figures as text, the same in the terminal and on the page."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from flows.messages import Limits
from flows.monitor.concerns import Concern, uncapitalised
from flows.monitor.figures import Figures
from flows.monitor.keys import KeyRow
from flows.monitor.results import NO_LABELS, Pair, Result, ratio, share_saved
from flows.monitor.tally import MAX_KEYS
from flows.saving import Interval
from flows.text import (
    CHALLENGERS,
    UNKNOWN,
    amount,
    count,
    counted,
    moment,
    name,
    percent,
    printable,
    span,
)
from producers.messages.times import duration

_IDLE = duration("5m")


class Verdict(NamedTuple):
    """An answer, with the tone and the word that stand for it."""

    tone: str
    word: str
    text: str = ""


class Figure(NamedTuple):
    """A value and what qualifies it."""

    value: str
    notes: Sequence[str] = ()
    verdict: Verdict | None = None


class Headline(NamedTuple):
    """One of the main figures."""

    title: str
    recent: Figure
    lifetime: Figure


def verdict(figures: Figures) -> Verdict:
    """It is good only if the figures are fresh, the job is alive and nothing was found."""
    concerns, reading, status = figures.concerns, figures.reading, figures.status
    if concerns:
        tone = "bad" if concerns[0].level == "problem" else "warning"
        word = "Needs attention" if status.state == "running" else status.summary
        text = f"{len(concerns):,} things need attention" if concerns[1:] else heading(concerns[0])
        return Verdict(tone, "Stale" if reading.stale else word, text)
    if reading.stale:
        return Verdict("unknown", "Stale", "The present state is not known")
    if status.state != "running":
        return Verdict("unknown", "Unknown", status.summary)
    if figures.last_written is None:
        return Verdict("unknown", "Waiting", "The job runs, and has made no decision yet")
    if (idle := reading.now - figures.last_written) > _IDLE:
        return Verdict("unknown", "Idle", f"The job runs, but has had no event for {span(idle)}")
    if reading.history is not None:
        return Verdict("unknown", "Reading", "Nothing in the newest messages needs attention")
    if figures.labels_awaited:
        return Verdict("unknown", "Waiting", "Labels that are due have not come yet")
    about = "" if figures.key is None else " about this key"
    return Verdict("good", "Running", f"Nothing{about} needs attention")


def heading(concern: Concern) -> str:
    return ("" if concern.key is None else f"Key {name(concern.key)}: ") + title(concern)


def title(concern: Concern) -> str:
    """To follow its key, if it has one."""
    return concern.title if concern.key is None else uncapitalised(concern.title)


def since(concern: Concern) -> str:
    return "" if concern.since is None else f"since {moment(concern.since)}"


def job_line(figures: Figures) -> str:
    mode = figures.status.mode or ("shadow" if figures.basis.shadow else None)
    parts = [f"Mode: {mode}"] * bool(mode)
    if versions := figures.versions:
        parts += [f"models {name(versions.models)}", f"settings {name(versions.settings)}"]
    return " · ".join([*parts, f"as of {moment(figures.reading.now, seconds=True)}"])


def span_titles(figures: Figures) -> tuple[str, str]:
    """Of the recent figures and of the others."""
    lifetime = "Lifetime" if figures.reading.is_whole else "All that was read"
    return f"Last {span(figures.window)}", lifetime


def window_line(figures: Figures) -> str:
    start, end = figures.window_times
    return (
        f"Recent figures cover the events from {moment(start)} to the newest, at {moment(end)}, "
        "and the labels that came last, over as long a time, whatever their events' age."
    )


def notes(figures: Figures) -> Iterator[str]:
    """What the figures leave out."""
    reading = figures.reading
    if reading.history is not None:
        yield (
            "These figures cover only the newest messages, while the rest is read: "
            f"{percent(reading.history)} so far."
        )
    if reading.since is not None:
        yield f"With --since, figures cover only what was written since {moment(reading.since)}."
    elif not reading.from_start:
        yield "Kafka has deleted the oldest messages, so the figures leave them out."
    if left_out := figures.revisions_left_out:
        revisions = counted(
            left_out, "correction or retraction is", "corrections or retractions are"
        )
        yield f"{revisions} left out, as the labels that they replace were not read."
    if missed := figures.missed_outcomes:
        yield f"{counted(missed, 'outcome was', 'outcomes were')} deleted before they were read."
    if foreign := reading.unreadable:
        messages = counted(
            foreign, "message on the output topics is", "messages on the output topics are"
        )
        yield f"{messages} not the job's."
    if figures.keys and figures.keys.known > MAX_KEYS:
        yield f"Only {MAX_KEYS:,} keys are followed one by one. The later ones are in (others)."
    if mature := figures.mature:
        yield (
            "Labels are chargebacks, so only mature events are compared: "
            f"{count(mature.sums.decided.decisions)} of {count(figures.sums.decided.decisions)}. "
            f"Held out so far: {count(mature.held_out)}."
        )


def unknowns(figures: Figures) -> Iterator[str]:
    """Why figures are shown as unknown, with each reason once."""
    reasons: dict[str, dict[str, list[str]]] = {}
    for when, result in (("recent", figures.recent), ("overall", figures.lifetime)):
        for what, why in (("saving", result.why_no_saving), ("error rates", result.why_no_rates)):
            if why:
                reasons.setdefault(why, {}).setdefault(what, []).append(when)
    for why, unknown in reasons.items():
        named = (f"{spans[0]} {one}" if len(spans) == 1 else one for one, spans in unknown.items())
        lately = " lately" * (why == NO_LABELS and figures.lifetime.labels > 0)
        yield f"The {' and the '.join(named)} cannot be known, as {why}{lately}."


def blocked_title(figures: Figures) -> str:
    roles = figures.naming.roles
    verb = "block" if roles.flagging == roles.blocks else "flag"
    return (
        f"Would {verb}" if figures.basis.shadow else {"block": "Blocked", "flag": "Flagged"}[verb]
    )


def headlines(figures: Figures) -> list[Headline]:
    words = ["estimated"] * figures.estimated + ["learner's"] * figures.basis.shadow

    def titled(title: str) -> str:
        return " ".join([*words, title]).capitalize()

    rate = partial(_rate, rival=acting_name(figures))
    parts: dict[str, Callable[[Result], Figure]] = {
        titled("saving"): partial(_saving, currency=figures.currency),
        titled("false-positive rate"): lambda result: rate(result.false_positive_rate),
        titled("recall"): lambda result: rate(result.recall),
        blocked_title(figures): lambda result: rate(result.blocked),
        "Decisions": lambda result: Figure(count(result.decisions)),
        "Labels": lambda result: Figure(count(result.labels)),
    }
    return [Headline(one, of(figures.recent), of(figures.lifetime)) for one, of in parts.items()]


def saving_verdict(result: Result) -> Verdict | None:
    if result.saved is None:
        return None
    if result.too_few:
        return Verdict("unknown", "Too few labels to judge")
    if result.sign:
        return Verdict("good", "Gain") if result.sign > 0 else Verdict("bad", "Loss")
    doubt = "could be chance" if result.saved_interval else "too little evidence"
    if result.saved < 0:
        return Verdict("warning", f"Loss, but {doubt}")
    return Verdict("unknown", doubt.capitalize() if result.saved else "No difference")


def _saving(result: Result, currency: str | None) -> Figure:
    if result.saved is None:
        return Figure(UNKNOWN, ["unknown"])
    money, (own, baseline) = partial(amount, currency=currency), result.cost
    notes = [] if own is None else [f"cost {money(own)}, baseline {money(baseline)}"]
    if result.share is None or currency:
        value, interval = money(result.saved), _interval(result.saved_interval, money)
        if result.share is not None:
            notes = [f"{percent(result.share)} of {money(baseline)}"]
    else:
        value, interval = percent(result.share), _interval(result.share_interval, percent)
    return Figure(value, notes + [interval] * bool(interval), saving_verdict(result))


def _rate(rate: Pair, rival: str) -> Figure:
    note = "unknown" if rate.own is None else f"{rival} {percent(rate.baseline)}"
    return Figure(percent(rate.own), [note])


def _interval(interval: Interval | None, text: Callable[[float], str]) -> str:
    if interval is None:
        return ""
    low, high = interval
    return "exact" if low == high else f"95% interval: {text(low)} to {text(high)}"


def baseline_name(figures: Figures) -> str:
    """The rule that costs are compared with."""
    job, rule = figures.status.job, figures.status.baseline
    names = {"present_system": "your present system", "static": "the static threshold"}
    if job and rule == "threshold":
        names[rule] = f"your threshold of {job.baseline_threshold:g}"
    return names.get(rule or "", "the baseline") + " under the same limits" * is_limited(figures)


def acting_name(figures: Figures) -> str:
    """The rule that rates are compared with."""
    return "unlimited baseline" if is_limited(figures) else "baseline"


def is_limited(figures: Figures) -> bool:
    """Whether a ceiling or a capacity holds the proposals and their baseline, but not the job."""
    job, side = figures.status.job, figures.sums.proposed
    if not figures.basis.shadow or figures.mature:
        return figures.basis.shadow and bool(job and job.limits and job.limits != Limits())
    return not side.uncompared and not math.isclose(side.paid, side.baseline_cost, abs_tol=1e-6)


def go_live(figures: Figures) -> Verdict | None:
    """In shadow mode, what all proposals so far say."""
    if not figures.basis.shadow:
        return None
    result, money = figures.lifetime, partial(amount, currency=figures.currency)
    if not (found := saving_verdict(result)) or result.saved is None:
        why = f"The learner's saving cannot be known, as {result.why_no_saving}."
        return Verdict("unknown", "Cannot tell", why)
    rival, (own, baseline) = baseline_name(figures), result.cost
    size = money(abs(result.saved))
    size += "" if result.share is None else f" ({percent(abs(result.share))})"
    side = "more" if result.saved < 0 else "less"
    costs = "" if own is None else f": {money(own)} against {money(baseline)}"
    compared = f"{size} {side} than" if result.saved else "the same as"
    return found._replace(text=f"The learner would have cost {compared} {rival}{costs}.")


def go_live_facts(figures: Figures) -> list[tuple[str, str]]:
    result, money = figures.lifetime, partial(amount, currency=figures.currency)

    def against(rate: Pair) -> str:
        if rate.own is None:
            return "unknown"
        return f"{percent(rate.own)}, against {percent(rate.baseline)} now"

    found = [
        ("Labels in shadow mode", count(result.labels)),
        ("False-positive rate", against(result.false_positive_rate)),
        ("Recall", against(result.recall)),
    ]
    if interval := _interval(result.saved_interval, money):
        found.insert(0, ("Saving", f"{money(result.saved)} ({interval})"))
    if is_limited(figures) and not figures.mature and (own := result.cost.own) is not None:
        paid = figures.sums.proposed.paid
        change = f"{money(abs(paid - own))} {'more' if own > paid else 'less'}"
        found.append(("Cost now", f"{money(paid)}, with no limits; the learner's is {change}"))
    if keys := figures.gaining_and_losing:
        found.append(("Keys", f"it gains on {count(keys[0])}, and loses on {count(keys[1])}"))
    return found


def facts(figures: Figures) -> list[tuple[str, str]]:
    sums, job_count = figures.sums, figures.job_count
    all_keys = "" if figures.key is None else ", all keys"
    coverage = percent(ratio(sums.acted.labels, sums.decided.decisions))
    delay = f"{span(figures.median_delay)} median; 95% in {span(figures.p95_delay)}"
    found = [
        ("Decisions a second", f"{figures.rate:,.1f}"),
        ("Label coverage", coverage + f", with {count(sums.assumed)} assumed" * bool(sums.assumed)),
        ("Label delay", UNKNOWN if figures.median_delay is None else delay),
        (f"Waiting for a label{all_keys}", count(figures.waiting)),
        (f"Waiting for their event{all_keys}", count(job_count("labels_early_waiting"))),
        (f"Unmatched labels{all_keys}", count(job_count("labels_unmatched"))),
        (f"Labels too late{all_keys}", count(job_count("labels_expired"))),
    ]
    if sums.decided.shadowed:
        found.append(("Decided in shadow mode", count(sums.decided.shadowed)))
    return found


def action_table(figures: Figures) -> tuple[list[str], list[list[str]]]:
    decisions, shadow = figures.sums.decided.decisions, figures.basis.shadow
    rows = [
        [
            name(action.name),
            count(action.taken),
            percent(ratio(action.taken, decisions)),
            *[percent(ratio(action.proposed, decisions))] * shadow,
            percent(ratio(action.labelled, action.taken)),
        ]
        for action in figures.actions
    ]
    return ["Action", "Decisions", "Share", *["Proposed"] * shadow, "Labelled"], rows


def letter_rows(figures: Figures) -> list[list[str]]:
    """For each kind: its count, and the latest letter's time, key, source and reason."""
    return [
        [
            name(each.kind),
            count(each.count),
            moment(each.last),
            UNKNOWN if each.key is None else name(each.key),
            *map(printable, (each.source, each.reason)),
        ]
        for each in figures.letters
    ]


def key_columns(figures: Figures) -> dict[str, str]:
    """By the names in `keys.FIGURES`."""
    return {
        "decisions": "Decisions",
        "blocked": blocked_title(figures),
        "cost": "Cost",
        "saving": "Saving",
        "fpr": "False-positive rate",
        "recall": "Recall",
    }


def key_cells(row: KeyRow, currency: str | None) -> list[tuple[str, str]]:
    """Under `key_columns`, each recent figure and the lifetime's."""

    def cells(result: Result) -> list[str]:
        return [
            count(result.decisions),
            percent(result.blocked.own),
            amount(result.cost.own, currency),
            amount(result.saved, currency),
            percent(result.false_positive_rate.own),
            percent(result.recall.own),
        ]

    return list(zip(cells(row.recent), cells(row.lifetime), strict=True))


def model_lines(figures: Figures) -> list[str]:
    if not (models := figures.models):
        return []
    shares = ", ".join(f"{one} {percent(weight)}" for one, weight in models.latest.items())
    lines = [f"Weight of the models now: {shares}."]
    if CHALLENGERS not in models.bands:
        return lines
    if models.saved is None:
        return [*lines, "What retraining has saved is unknown until its decisions have labels."]
    if figures.mature or figures.lifetime.saved is None:
        return [*lines, "These labels cannot tell what retraining has saved; a backtest can."]
    share = share_saved(models.saved, models.cost + models.saved)
    part = "" if share is None else f", or {percent(abs(share))} of the cost without it"
    verb = "saved" if models.saved >= 0 else "cost"
    size = "about " * figures.estimated + amount(abs(models.saved), figures.currency)
    return [*lines, f"Retraining has {verb} {size}{part}."]

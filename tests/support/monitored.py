"""The monitor's figures for chosen messages, without Kafka."""

import numpy as np
from msgspec.structs import replace

from flows.messages import Limits, Superseded
from flows.monitor import wording
from flows.monitor.attention.overview import attention
from flows.monitor.figures import Reading, View, figures_of
from flows.monitor.job_status import Status
from flows.monitor.tally import Tally
from flows.settings.names import Naming
from flows.settings.tree import Settings
from tests.support.job_outputs import NOON, decision, outcome
from tests.support.progress import described, progress

MINUTE, HOUR = 60_000, 3_600_000


def tallied(decisions=(), outcomes=(), labels=("0", "1"), **roles):
    tally = Tally(Naming(labels, **roles))
    tally.add_decisions(list(decisions), np.full(len(decisions), NOON), NOON)
    tally.add_outcomes(0, outcomes)
    return tally


def shown(tally, key=None, *, job=None, reading=None, **view):
    """Beside a running job. `job` has fields of its description; without it, it gives none."""
    status = Status("running", "Running", [], {0: progress(job=job and described(**job))})
    reading = reading or Reading(NOON)
    found = attention(tally, Limits(), reading.now)
    return figures_of(tally, View(key, **view), status, reading, found, Settings())


def headlines(tally, key=None, span="lifetime", **view):
    """By title, each figure's value and notes."""
    figures = {
        one.title: getattr(one, span) for one in wording.headlines(shown(tally, key, **view))
    }
    return {title: (one.value, *one.notes) for title, one in figures.items()}


def messages(rows, step=1000, delay=0, first=0):
    """The decisions and outcomes of (key, label, action, baseline) and perhaps a proposal."""
    decisions, outcomes = [], []
    for n, (key, label, action, baseline, *proposed) in enumerate(rows, first):
        own = {"id": f"e{n}", "key": key, "time": NOON + n * step}
        own |= {"scores": [0.8 if baseline == "block" else 0.1], "proposed": (*proposed, None)[0]}
        decisions.append(decision(action=action, baseline=baseline, **own))
        if proposed:
            own["proposed_cost"] = float((proposed == ["block"]) != (label == "1"))
        if label is not None:
            own["label_time"] = own["time"] + delay
            outcomes.append(outcome(first + len(outcomes), label, action, baseline, **own))
    return decisions, outcomes


def steady_rows(count, keys="abc", seed=0):
    """One event in five is positive. The job errs on 5% of all, and the baseline on 10%."""
    random = np.random.default_rng(seed)
    positive = random.random(count) < 0.2
    actions = (
        np.where(positive ^ (random.random(count) < one), "block", "allow") for one in (0.05, 0.1)
    )
    columns = random.choice(list(keys), count), positive.astype(int).astype(str), *actions
    return list(zip(*(each.tolist() for each in columns), strict=True))


def retractions(outcomes, first):
    """Numbered from `first`, and a minute after the last of these labels."""
    time = max(one.label_time for one in outcomes) + MINUTE
    gone = {"label": None, "cost": None, "baseline_cost": None, "status": "retracted"}
    return [
        replace(
            one,
            sequence=n,
            revision=1,
            label_time=time,
            previous=Superseded(one.label, one.cost, one.baseline_cost, None),
            **gone,
        )
        for n, one in enumerate(outcomes, first)
    ]

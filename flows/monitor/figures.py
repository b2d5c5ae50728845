"""What one view of the monitor shows, worked out from a tally."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from flows.messages import Versions
from flows.monitor.attention.overview import Attention
from flows.monitor.concerns import Concern, uncapitalised
from flows.monitor.drift import Drift
from flows.monitor.job_status import Status
from flows.monitor.keys import KeyList, KeyQuery, list_keys
from flows.monitor.letters import LetterKind
from flows.monitor.marks import Mark
from flows.monitor.mature import Mature
from flows.monitor.models import ModelFigures
from flows.monitor.results import Basis, Result
from flows.monitor.spans import Lifetime, Series, Window, fitting_window
from flows.monitor.sums import Sums
from flows.monitor.tally import DELAY_STEPS, Tally
from flows.settings.names import Naming
from flows.settings.tree import Settings
from flows.text import name
from learners.arrays import Floats
from learners.engine.counts import job_counts


class UnknownKey(LookupError):
    """No decision or outcome that was read has the key."""


@dataclass(frozen=True)
class View:
    """What a reader has asked for."""

    key: str | None = None
    window: int | None = None
    """In milliseconds. By default it fits the traffic."""
    keys: KeyQuery = field(default_factory=KeyQuery)


@dataclass(frozen=True)
class Reading:
    """How far the monitor has read."""

    now: int
    stale: str | None = None
    """Why the figures may be out of date."""
    history: float | None = None
    """While figures cover only the newest messages: the share of all that has been read."""
    since: int | None = None
    from_start: bool = True
    unreadable: int = 0

    @property
    def is_whole(self) -> bool:
        return self.from_start and self.history is None


class Action(NamedTuple):
    """How often one action was taken, proposed in shadow mode, and labelled."""

    name: str
    taken: float
    proposed: float
    labelled: float


@dataclass(frozen=True)
class Figures:
    """Of one key or, if `key` is None, of all keys together."""

    key: str | None
    status: Status
    reading: Reading
    concerns: list[Concern]
    """Worst first."""
    labels_awaited: bool
    basis: Basis
    naming: Naming
    currency: str | None
    window: int
    window_times: tuple[int, int]
    recent: Result
    lifetime: Result
    recent_series: Series
    lifetime_series: Series
    marks: list[Mark]
    sums: Sums
    """Like all below, over the lifetime."""
    mature: Mature | None
    """Only under chargebacks."""
    rate: float
    last_written: int | None
    actions: list[Action]
    median_delay: float | None
    p95_delay: float | None
    """Label delays are in milliseconds."""
    drifts: dict[str, Drift]
    """By the scores' names, and only for one key."""
    keys: KeyList | None
    gaining_and_losing: tuple[int, int] | None
    """In shadow mode, of how many keys the proposals have lowered and raised the cost."""
    letters: list[LetterKind]
    models: ModelFigures | None
    versions: Versions | None
    estimated: bool
    missed_outcomes: int
    revisions_left_out: int

    def job_count(self, name: str) -> int | None:
        counts = [each.counts for each in self.status.progress.values()]
        return job_counts(counts)[name] if counts else None

    @property
    def waiting(self) -> int | None:
        progress = self.status.progress
        return sum(each.waiting for each in progress.values()) if progress else None


def figures_of(
    tally: Tally,
    view: View,
    status: Status,
    reading: Reading,
    attention: Attention,
    settings: Settings,
) -> Figures:
    keys, basis = tally.keys.listed(), _basis(tally, status)
    if view.key is not None and view.key not in keys:
        raise UnknownKey(view.key)
    key = None if view.key is None else keys.index(view.key)
    rows = np.arange(len(keys)) if key is None else np.array([key])
    lifetime = Lifetime(tally, basis)
    window = Window(tally, basis, view.window or fitting_window(tally))
    counts = (each[rows].sum(axis=0) for each in (tally.taken, tally.proposed, tally.answered))
    delays, versions = (
        tally.delays[rows].sum(axis=0),
        tally.latest.versions if tally.latest else None,
    )
    drifts = [] if key is None else tally.drift.of(rows)
    scores = tally.naming.of_scores(versions.models if versions else None, len(drifts))
    is_overview = key is None and len(keys) > 1
    return Figures(
        key=view.key,
        status=status,
        reading=reading,
        concerns=_concerns(tally, view.key, status, attention),
        labels_awaited=attention.labels_awaited,
        basis=basis,
        naming=tally.naming,
        currency=currency_of(settings, status),
        window=window.length,
        window_times=(window.start, window.end),
        recent=window.with_interval(key),
        lifetime=lifetime.with_interval(key),
        recent_series=window.series(key),
        lifetime_series=lifetime.series(key),
        marks=tally.marks.marks(),
        sums=lifetime.sums(key),
        mature=tally.mature.of(key) if tally.chargebacks else None,
        rate=float(tally.rates(reading.now)[rows].sum()),
        last_written=tally.latest_written if tally.latest else None,
        actions=list(map(Action, tally.actions.listed(), *(each.tolist() for each in counts))),
        median_delay=_quantile(delays, 0.5),
        p95_delay=_quantile(delays, 0.95),
        drifts=dict(zip(scores, drifts, strict=True)),
        keys=list_keys(view.keys, window, lifetime, attention.by_key) if is_overview else None,
        gaining_and_losing=lifetime.gaining_and_losing() if is_overview and basis.shadow else None,
        letters=tally.letters.kinds(),
        models=tally.models.figures() if key is None else None,
        versions=versions,
        estimated=tally.weighted,
        missed_outcomes=tally.revisions.missed,
        revisions_left_out=tally.revisions.left_out,
    )


def currency_of(settings: Settings, status: Status) -> str | None:
    return settings.costs.currency or (status.job.currency if status.job else None)


def _basis(tally: Tally, status: Status) -> Basis:
    roles, why = tally.naming.roles, None
    if tally.foreign_label is not None:
        why = "the monitor does not know all labels"
    elif not roles.is_plain:
        why = f"it is not plain what a false positive is; {roles.advice}"
    shadow = status.job.shadow if status.job else tally.shadow
    return Basis(shadow, tally.chargebacks, bool(roles.flagging), why)


def _concerns(tally: Tally, key: str | None, status: Status, found: Attention) -> list[Concern]:
    own = found.top
    if key is not None:
        own = [found.by_key[key]] if key in found.by_key else []
        own += [
            replace(one, title=f"All keys: {uncapitalised(one.title)}") for one in found.overall
        ]
    concerns = [*status.concerns, *own, *tally.letters.concerns(status.recent)]
    if tally.foreign_label is not None:
        known = ", ".join(map(name, tally.naming.labels))
        detail = (
            f"The label {name(tally.foreign_label)} is not among {known}, so recall and false "
            "positives are unknown. Give the monitor the job's --config or --models."
        )
        concerns.append(Concern("The monitor does not know all labels", detail))
    return sorted(concerns, key=lambda each: each.level != "problem")


def _quantile(bins: Floats, share: float) -> float | None:
    if not (total := bins.sum()):
        return None
    return float(2 ** (np.searchsorted(bins.cumsum(), share * total) / DELAY_STEPS))

"""What the monitor shows, worked out from a tally."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flows.messages import DeadLetter, Progress, Versions
from flows.monitor.drift import Drift
from flows.monitor.mature import Mature
from flows.monitor.models import ModelFigures
from flows.monitor.sums import Sums
from flows.monitor.tally import DELAY_STEPS, Tally
from learners.arrays import Floats, Ints
from learners.engine.counts import job_counts

_ROUNDING = 1e-9
_UNEVEN_COVERAGE = 1.5
_STANDARD_ERRORS = 4


def ratio(part: float, whole: float) -> float | None:
    """Clipped to [0, 1], which corrections of outcomes that were never read could exceed."""
    return min(max(part / whole, 0), 1) if whole > _ROUNDING else None


def saving(cost: float, baseline_cost: float) -> float | None:
    return (baseline_cost - cost) / abs(baseline_cost) if abs(baseline_cost) > _ROUNDING else None


@dataclass(frozen=True)
class Action:
    """How often one action was taken, proposed in shadow mode, and labelled."""

    name: str
    taken: float
    proposed: float
    labelled: float


@dataclass(frozen=True)
class Scope:
    """The figures of one key or, if `key` is None, of all keys together."""

    key: str | None
    rate: float
    sums: Sums
    actions: list[Action]
    median_delay: float | None
    p95_delay: float | None
    """Label delays are in milliseconds."""
    drifts: list[Drift]
    mature: Mature | None
    """Only under chargebacks."""

    @property
    def judged(self) -> Sums | None:
        """The sums that costs and rates come from. None if the labels cannot tell those."""
        if self.mature is None:
            return self.sums
        return None if self.mature.gap else self.mature.sums

    @property
    def cost(self) -> float | None:
        if self.mature:
            return cost.value if (cost := self.mature.saving.cost) else None
        return self.sums.cost

    @property
    def baseline_cost(self) -> float | None:
        """None if any outcome lacks it, since a sum over the rest would be biased."""
        if self.mature:
            return cost.value if (cost := self.mature.saving.baseline_cost) else None
        return None if self.sums.uncompared > _ROUNDING else self.sums.baseline_cost

    @property
    def saving(self) -> float | None:
        """As a share of the baseline's cost."""
        if self.mature:
            return share.value if (share := self.mature.saving.share) else None
        return None if self.baseline_cost is None else saving(self.sums.cost, self.baseline_cost)

    @property
    def verdict(self) -> str | None:
        """Whether the saving is "good" or "bad", unless its interval allows both."""
        low = high = self.saving or 0
        if self.mature and self.mature.saving.total:
            _, low, high = self.mature.saving.total
        return "good" if low > 0 else "bad" if high < 0 else None

    def share(self, part: str, whole: str) -> float | None:
        """Of two of the `judged` sums, by name."""
        return share_of(self.judged, part, whole)


def share_of(sums: Sums | None, part: str, whole: str) -> float | None:
    return ratio(getattr(sums, part), getattr(sums, whole)) if sums else None


@dataclass(frozen=True)
class Figures:
    """Everything that one view of the monitor shows."""

    scope: Scope
    period_starts: Ints
    periods: list[Sums]
    judged_periods: list[Sums | None]
    """As `Scope.judged`."""
    keys: list[Scope]
    """The busiest."""
    key_count: int
    score_names: list[str]
    progress: list[Progress]
    letter_counts: dict[str, int]
    letters: list[DeadLetter]
    versions: Versions | None
    estimated: bool
    warnings: list[str]
    models: ModelFigures | None = None

    def job_count(self, name: str) -> int | None:
        return job_counts([each.counts for each in self.progress])[name] if self.progress else None

    @property
    def waiting(self) -> int | None:
        return sum(each.waiting for each in self.progress) if self.progress else None


def figures_of(
    tally: Tally,
    now: int,
    *,
    key: str | None = None,
    listed_keys: int,
    progress: Sequence[Progress] = (),
    warnings: Sequence[str] = (),
) -> Figures:
    """A key that has not been seen raises KeyError."""
    names, totals, rates = tally.keys.listed(), tally.timeline.totals(), tally.rates(now)
    chosen = None if key is None else {name: n for n, name in enumerate(names)}[key]

    def scope(number: int | None) -> Scope:
        rows = np.arange(len(names)) if number is None else np.array([number])
        counts = (each[rows].sum(axis=0) for each in (tally.taken, tally.proposed, tally.answered))
        delays = tally.delays[rows].sum(axis=0)
        return Scope(
            key=None if number is None else names[number],
            rate=float(rates[rows].sum()),
            sums=Sums(*totals[rows].sum(axis=0).tolist()),
            actions=list(map(Action, tally.actions.listed(), *(each.tolist() for each in counts))),
            median_delay=_quantile(delays, 0.5),
            p95_delay=_quantile(delays, 0.95),
            drifts=tally.drift.of(rows),
            mature=tally.mature.of(number) if tally.chargebacks else None,
        )

    shown, (starts, periods) = scope(chosen), tally.timeline.series(chosen)
    by_period = [Sums(*row) for row in periods.tolist()]
    judged: list[Sums | None] = list(by_period)
    if shown.mature:
        mature = tally.mature.series(chosen, starts)
        judged = [each if each.decisions and shown.judged else None for each in mature]
    busiest = np.argsort(-totals[:, 0], kind="stable")[:listed_keys]
    kinds, versions = tally.kinds.listed(), tally.latest.versions if tally.latest else None
    return Figures(
        scope=shown,
        period_starts=starts,
        periods=by_period,
        judged_periods=judged,
        keys=[scope(number) for number in busiest.tolist()],
        key_count=len(names),
        score_names=tally.naming.of_scores(
            versions.models if versions else None, len(shown.drifts)
        ),
        progress=list(progress),
        letter_counts={kinds[kind]: count for kind, count in tally.letter_counts.most_common()},
        letters=list(tally.letters),
        versions=versions,
        estimated=tally.weighted,
        warnings=[*warnings, *_warnings(tally, shown)],
        models=tally.models.figures() if key is None else None,
    )


def _quantile(bins: Floats, share: float) -> float | None:
    if not (total := bins.sum()):
        return None
    return float(2 ** (np.searchsorted(bins.cumsum(), share * total) / DELAY_STEPS))


def _warnings(tally: Tally, scope: Scope) -> list[str]:
    warnings = []
    explained = scope.sums.audited or tally.chargebacks
    if not explained and (uneven := _uneven_coverage(scope.actions)):
        coverages = " but ".join(
            f"{ratio(action.labelled, action.taken):.0%} of {action.name}" for action in uneven
        )
        warnings.append(
            f"Labels depend on the action ({coverages}) and no audit is on, so cost, recall and "
            "false positives are biased. Run the job with --feedback selective --audit SHARE."
        )
    if tally.foreign_label is not None:
        known = ", ".join(tally.naming.labels)
        warnings.append(
            f"The label {tally.foreign_label!r:.60} is not among {known}, so "
            "recall and false positives are wrong. Give the monitor the job's --config or --models."
        )
    if tally.missed_outcomes:
        warnings.append(f"{tally.missed_outcomes:,} outcomes were deleted before they were read.")
    return warnings


def _uneven_coverage(actions: list[Action]) -> tuple[Action, Action] | None:
    """The most and the least labelled action, if they differ by much and beyond chance."""
    ranked = sorted((a for a in actions if a.taken), key=lambda a: a.labelled / a.taken)
    if len(ranked) < 2:
        return None
    least, most = ranked[0], ranked[-1]
    low, high = (ratio(action.labelled, action.taken) or 0 for action in (least, most))
    pooled = ratio(least.labelled + most.labelled, least.taken + most.taken) or 0
    error = math.sqrt(pooled * (1 - pooled) * (1 / least.taken + 1 / most.taken))
    uneven = high > _UNEVEN_COVERAGE * low and high - low > _STANDARD_ERRORS * error
    return (most, least) if uneven else None

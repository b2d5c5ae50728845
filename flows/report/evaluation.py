"""What a backtest's decisions cost, from two passes over them in bounded memory."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from flows.backtest.record import BacktestRecord
from flows.report.baseline import baseline_rule
from flows.report.chargeback import ChargebackEstimate, ChargebackTally
from flows.report.decisions import Decisions, read_decisions
from flows.report.outliers import Outliers, OutlierTally
from flows.report.periods import periods_between
from flows.report.selective import SelectiveTally
from flows.report.survey import Survey
from flows.report.unknown import SavingRange, UnknownTally
from flows.saving import Saving, saving
from learners.arrays import Floats, Ints

BINS = 1200

PolicyKind = Literal["learner", "shadow", "static", "hindsight"]
"""A "static" policy is the baseline, whatever its rule."""


@dataclass
class Policy:
    """The totals of one way of deciding: a learner, or a rule to compare it with."""

    name: str
    kind: PolicyKind
    column: str
    bin_costs: Floats
    taken: Ints
    """How often it took each action, labelled or not."""
    outcomes: Ints
    """outcomes[label, action]."""
    hits: Ints
    """By label: how often it took an action of least cost."""
    flagged: Ints
    """flagged[period, positive]: how many negatives and positives it flagged."""
    unknown: UnknownTally = field(default_factory=UnknownTally)
    largest: OutlierTally = field(default_factory=OutlierTally)

    @property
    def total(self) -> float:
        return float(self.bin_costs.sum())


class Evaluation:
    """Every policy's costs and error rates over a backtest. `evaluate` fills it in.

    Totals are kept by calendar period, and by bin: equal numbers of consecutive labelled events.
    """

    def __init__(self, record: BacktestRecord) -> None:
        self.record, self.baseline = record, baseline_rule(record)
        self.survey = survey = Survey(record)
        self.best_threshold = survey.search.best() if survey.search and survey.labelled else None
        self.periods = periods_between(survey.first_time, survey.last_time)
        self.period_labels = np.zeros((len(self.periods.starts), 2), np.int64)
        """period_labels[period, positive]."""
        self.bin_events = np.zeros(min(BINS, survey.labelled))
        self.bin_times = np.full(len(self.bin_events), survey.first_time)
        self.keys: dict[str, Floats] = {}
        """Each key's labelled events, their cost and the baseline's."""
        self.decided_by = Counter[str]()
        self.selective = None
        if record.feedback == "selective":
            self.selective = SelectiveTally(record.costs.fixed)
        self._chargeback = ChargebackTally() if record.feedback == "chargeback" else None
        self.policies = [self._policy(one.name, "learner", one.column) for one in record.learners]
        """The learners in the record's order, then the rest."""
        self.main = self.featured = self.policies[0]
        """In shadow mode the actions taken are the baseline's, so the proposals are featured."""
        if record.engine.guards.shadow:
            self.featured = self._add_policy(f"{self.main.name}, as proposed", "shadow", "proposed")
        self.acting = self.static = self._add_policy(self.baseline.name, "static", "baseline")
        """The baseline of the actions taken, and of all else. Only shadow mode parts them."""
        if survey.baselines_differ:
            name = f"{self.baseline.name}, under all guards"
            self.static = self._add_policy(name, "static", "proposed_baseline")
        if self.best_threshold is not None:
            name = "best threshold in hindsight" + " (unguarded)" * self.baseline.guarded
            self._add_policy(name, "hindsight", "scores")

    def add(self, decisions: Decisions) -> None:
        """Add the next batch, in time order."""
        actions = {policy.column: self._actions(policy, decisions) for policy in self.policies}
        for policy in self.policies:
            policy.taken += np.bincount(actions[policy.column], minlength=len(policy.taken))
        for entry in decisions.batch["decided_by"].drop_null().value_counts().to_pylist():
            self.decided_by[entry["values"]] += entry["counts"]
        if (unknown := decisions.marks("unreported") & ~decisions.left_out()).any():
            matrices = decisions.where(unknown).matrices()
            for policy in self.policies:
                sides = (actions[one.column][unknown] for one in (policy, self.baseline_of(policy)))
                policy.unknown.add(matrices, *sides)
        if (known := decisions.compared()).any():
            self._add_labelled(
                decisions.where(known), {name: own[known] for name, own in actions.items()}
            )

    def baseline_of(self, policy: Policy) -> Policy:
        return self.acting if policy is self.main or policy is self.acting else self.static

    @cached_property
    def is_censored(self) -> bool:
        """Whether so many labels are unknown that the labelled events' figures could mislead."""
        saved = self.static.total - self.featured.total
        return self.featured.unknown.matters(saved, self.static.total)

    @cached_property
    def shown(self) -> list[Policy]:
        """No threshold is the best on a history that hides the labels above one."""
        return [one for one in self.policies if one.kind != "hindsight" or not self.is_censored]

    @cached_property
    def chargeback(self) -> ChargebackEstimate | None:
        """None also where the history lacks the labels that a holdout would have brought."""
        lacks_labels = self.is_censored or self.record.suspect_blocks or not self.survey.labelled
        if not self._chargeback or lacks_labels:
            return None
        live = self._chargeback.estimate(as_share=not self.survey.has_gains)
        if live.estimated_saving and self.outliers(self.featured):
            return replace(live, estimated_saving=live.estimated_saving.without_intervals())
        return live

    def outliers(self, policy: Policy) -> Outliers | None:
        """None for a baseline, which has no saving."""
        return None if policy.kind == "static" else policy.largest.outliers()

    def is_in_doubt(self, policy: Policy) -> bool:
        """Whether the table has a fault that no interval allows for."""
        return bool(self.record.suspect_blocks or self.outliers(policy))

    def cost(self, policy: Policy) -> float | None:
        """The mean over labelled events."""
        return policy.total / self.survey.labelled if self.survey.labelled else None

    def ratio(self, cost: float | None, baseline: float | None) -> float | None:
        """None if costs can be negative: a ratio of sums that may cancel means nothing."""
        if cost is None or not baseline or self.survey.has_gains or self.is_censored:
            return None
        return cost / baseline

    def saving(self, policy: Policy) -> Saving | None:
        """On a censored history, only if no unknown label could change it."""
        labelled, found = self.labelled_saving(policy), self.saving_range(policy)
        if not (self.is_censored and labelled and found):
            return labelled
        if found.total[0] < found.total[1]:
            return None
        per_event, interval = found.per_event[0], labelled.per_event_interval
        if interval:
            share_labelled = self.survey.labelled / (self.survey.labelled + found.events)
            margin = (interval[1] - labelled.per_event) * share_labelled
            interval = per_event - margin, per_event + margin
        return Saving(per_event, interval, 0.0 if found.share == (0, 0) else None, None)

    def labelled_saving(self, policy: Policy) -> Saving | None:
        if not self.survey.labelled:
            return None
        baseline, as_share = self.baseline_of(policy).bin_costs, not self.survey.has_gains
        found = saving(policy.bin_costs, baseline, self.bin_events, as_share=as_share)
        return found.without_intervals() if self.is_in_doubt(policy) else found

    def saving_range(self, policy: Policy) -> SavingRange | None:
        whole = self.baseline_of(policy).total
        share_of = None if self.survey.has_gains else whole
        return policy.unknown.range(self.survey.labelled, whole - policy.total, share_of)

    def rates(self, policy: Policy) -> Floats:
        """The false-positive rate and the recall, NaN where they are unknown."""
        totals = self.period_labels.sum(axis=0) * (not self.is_censored)
        return _shares(policy.flagged.sum(axis=0), totals)

    def hit_rates(self, policy: Policy) -> Floats:
        """For each label, the share of its events that got an action of least cost."""
        return _shares(policy.hits, policy.outcomes.sum(axis=1))

    def period_rates(self, policy: Policy) -> Floats:
        return _shares(policy.flagged, self.period_labels)

    def _policy(self, name: str, kind: PolicyKind, column: str) -> Policy:
        labels, actions = self.record.costs.matrix.shape
        shapes = actions, (labels, actions), labels, self.period_labels.shape
        taken, outcomes, hits, flagged = (np.zeros(shape, np.int64) for shape in shapes)
        costs = np.zeros_like(self.bin_events)
        return Policy(name, kind, column, costs, taken, outcomes, hits, flagged)

    def _add_policy(self, name: str, kind: PolicyKind, column: str) -> Policy:
        self.policies.append(self._policy(name, kind, column))
        return self.policies[-1]

    def _actions(self, policy: Policy, decisions: Decisions) -> Ints:
        if policy.kind == "hindsight" and self.survey.search and self.best_threshold is not None:
            return self.survey.search.actions(decisions.mean_scores(), self.best_threshold)
        return decisions.actions(policy.column)

    def _add_labelled(self, labelled: Decisions, actions: dict[str, Ints]) -> None:
        labels, times, prices = labelled.labels(), labelled.times(), labelled.prices()
        each, least = np.arange(len(labels)), prices.min(axis=1)
        bins = (int(self.bin_events.sum()) + each) * len(self.bin_events) // self.survey.labelled
        cells = (self.periods.of(times), np.minimum(labels, 1))
        np.add.at(self.bin_events, bins, 1)
        np.maximum.at(self.bin_times, bins, times)
        np.add.at(self.period_labels, cells, 1)
        costs = {column: prices[each, taken] for column, taken in actions.items()}
        for policy in self.policies:
            taken, paid = actions[policy.column], costs[policy.column]
            np.add.at(policy.bin_costs, bins, paid)
            np.add.at(policy.outcomes, (labels, taken), 1)
            np.add.at(policy.flagged, cells, self.record.costs.flags[taken])
            policy.hits += np.bincount(labels[paid == least], minlength=len(policy.hits))
            if labelled.has_own_prices:
                policy.largest.add(labelled, paid, costs[self.baseline_of(policy).column])
        ours, theirs = self.featured.column, self.static.column
        self._add_keys(labelled, costs[ours], costs[theirs])
        if self.selective:
            self.selective.allow_for(labelled.matrices(), prices)
            self.selective.add(labelled, costs[self.main.column], costs[self.acting.column])
        if self._chargeback:
            self._chargeback.add(labelled, prices, actions[ours], actions[theirs])

    def _add_keys(self, labelled: Decisions, costs: Floats, static: Floats) -> None:
        encoded = labelled.batch["key"].dictionary_encode()
        codes = np.asarray(encoded.indices, np.int64)
        totals = np.column_stack([np.bincount(codes, weights) for weights in (None, costs, static)])
        for key, row in zip(encoded.dictionary.to_pylist(), totals, strict=True):
            self.keys[key] = self.keys.get(key, 0) + row


def evaluate(record: BacktestRecord) -> Evaluation:
    evaluation = Evaluation(record)
    columns = ["id", "time", "key", "decided_by", "unreported", "immature"]
    columns += [one.column for one in evaluation.policies]
    columns += SelectiveTally.COLUMNS if evaluation.selective else ()
    columns += ChargebackTally.COLUMNS if record.feedback == "chargeback" else ()
    for decisions in read_decisions(record, columns):
        evaluation.add(decisions)
    return evaluation


def _shares(counts: Ints, totals: Ints) -> Floats:
    return np.asarray(counts / np.where(totals > 0, totals, np.nan))

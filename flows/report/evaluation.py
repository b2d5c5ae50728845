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
from flows.report.guard_tallies import GuardTally
from flows.report.keys import KeyTally
from flows.report.outliers import Outliers, OutlierTally
from flows.report.periods import periods_between
from flows.report.selective import SelectiveTally
from flows.report.survey import Survey
from flows.report.timeline import Timeline
from flows.report.unknown import SavingRange, UnknownTally
from flows.saving import FEWEST_LABELS, Interval, Saving, saving, too_few_labels
from flows.text import amount
from learners.arrays import Bools, Floats, Ints

BINS = 1200

PolicyKind = Literal["learner", "static", "hindsight", "taken", "today"]
"""A "static" policy is the baseline, whatever its rule. "taken" is what shadow mode did, and
"today" the user's own rule without the guards."""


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
    guards: GuardTally
    unknown: UnknownTally = field(default_factory=UnknownTally)
    largest: OutlierTally = field(default_factory=OutlierTally)

    @property
    def total(self) -> float:
        return float(self.bin_costs.sum())


class Evaluation:
    """Every policy's costs and error rates over a backtest. `evaluate` fills it in.

    Totals are kept by calendar period, and by bin: equal numbers of consecutive labelled events.
    In shadow mode, a learner's policy is that of its proposals.
    """

    def __init__(self, record: BacktestRecord) -> None:
        self.record, self.baseline = record, baseline_rule(record)
        self.survey = survey = Survey(record)
        self.best_threshold = survey.search.best() if survey.search and survey.labelled else None
        self.periods = periods_between(survey.first_time, survey.last_time)
        self.timeline = Timeline(survey.first_time, survey.last_time, record.has_times)
        self.period_labels = np.zeros((len(self.periods.starts), 2), np.int64)
        """period_labels[period, positive]. Zero unless it is plain what a false positive is."""
        self.bin_events = np.zeros(min(BINS, survey.labelled))
        self.bin_times = np.full(len(self.bin_events), survey.first_time)
        self.keys = KeyTally()
        self.differing = 0
        """The events on which the main policy and the baseline took different actions."""
        self.decided_by = Counter[str]()
        self.selective = None
        if record.feedback == "selective":
            self.selective = SelectiveTally(record.costs.fixed)
        self._chargeback = ChargebackTally() if record.feedback == "chargeback" else None
        self.policies = [self._policy(one.name, "learner", one.column) for one in record.learners]
        """The learners in the record's order, then the rest."""
        self.main = self.policies[0]
        self.acting = self.static = self._add_policy(self.baseline.name, "static", "baseline")
        """Shadow mode parts them: it acts as the baseline does without a capacity or a ceiling."""
        if record.engine.guards.shadow:
            self.main.column, self.static.column = "proposed", "proposed_baseline"
            self.acting = self._add_policy("actions taken", "taken", "action")
        self._today, self._unknown_today = None, UnknownTally()
        self.changed_by_guards = 0
        """The events on which the user's own rule, under the guards, took another action."""
        if self.baseline.guarded and self.baseline.rule != "static":
            self._today = self._add_policy("as it runs today", "today", "unguarded_baseline")
        if self.best_threshold is not None:
            name = "best threshold in hindsight" + " (unguarded)" * self.baseline.guarded
            self._add_policy(name, "hindsight", "scores")

    def add(self, decisions: Decisions) -> None:
        """Add the next batch, in time order."""
        actions = {policy.column: self._actions(policy, decisions) for policy in self.policies}
        slots, theirs = self.keys.slots(decisions.batch["key"]), actions[self.static.column]
        self.keys.add(slots, events=1)
        ours, today = actions[self.main.column], actions[(self._today or self.static).column]
        self.differing += int((ours != theirs).sum())
        self.changed_by_guards += int((today != theirs).sum())
        for policy in self.policies:
            policy.taken += np.bincount(actions[policy.column], minlength=len(policy.taken))
        for side in (self.main, self.static):
            side.guards.add(decisions, slots, actions[side.column])
        for entry in decisions.batch["decided_by"].drop_null().value_counts().to_pylist():
            self.decided_by[entry["values"]] += entry["counts"]
        if (unknown := decisions.marks("unreported") & ~decisions.left_out()).any():
            matrices = decisions.where(unknown).matrices()
            self._unknown_today.add(matrices, ours[unknown], today[unknown])
            for policy in self.policies:
                ends = policy.unknown.add(
                    matrices, actions[policy.column][unknown], theirs[unknown]
                )
                if policy is self.main:
                    self.keys.add(slots[unknown], least_on_unknown=ends[0], most_on_unknown=ends[1])
        if (known := decisions.compared()).any():
            actions = {name: own[known] for name, own in actions.items()}
            self._add_labelled(decisions.where(known), slots[known], actions)

    def amount(self, cost: float | None, /) -> str:
        return amount(cost, self.record.currency)

    @property
    def is_in_money(self) -> bool:
        return bool(self.record.currency or self.record.costs.fields or self.survey.has_losses)

    @property
    def has_figures(self) -> bool:
        """Whether there are enough labels to show costs at all, if not always to judge them."""
        return self.survey.labelled >= FEWEST_LABELS

    @property
    def has_few_labels(self) -> bool:
        return too_few_labels(self.survey.by_label.tolist())

    @property
    def has_rates(self) -> bool:
        """Whether false positives and catches can be counted."""
        return self.record.roles.is_plain and not self.is_censored

    @property
    def saved(self) -> Interval:
        """The least and the most that the main policy saved, whatever the unknown labels are."""
        if self.is_censored and (found := self.saving_range(self.main)):
            return found.total
        return (self.static.total - self.main.total,) * 2

    @property
    def today(self) -> Policy | None:
        """The user's own rule without the guards, if they changed it."""
        return self._today if self.changed_by_guards else None

    @property
    def saved_on_today(self) -> Interval:
        """As `saved`, but against the rule as it runs today."""
        if not self.today:
            return self.saved
        saved = self.today.total - self.main.total
        found = self._unknown_today.range(self.survey.labelled, saved, None)
        return found.total if found and self.is_censored else (saved, saved)

    @property
    def saved_interval(self) -> Interval | None:
        """`saved`, widened by the `margin`."""
        (low, high), margin = self.saved, self.margin
        return None if margin is None else (low - margin, high + margin)

    @property
    def margin(self) -> float | None:
        """How far chance could have moved `saved`, with 95% confidence."""
        found = self.labelled_saving(self.main)
        if not found or not found.per_event_interval:
            return None
        return (found.per_event_interval[1] - found.per_event) * self.survey.labelled

    @property
    def is_sure(self) -> bool:
        """Whether the sign of `saved` is beyond chance."""
        ends = self.saved_interval
        return ends is not None and (ends[0] > 0 or ends[1] < 0)

    @cached_property
    def is_censored(self) -> bool:
        """Whether so many labels are unknown that the labelled events' figures could mislead."""
        saved = self.static.total - self.main.total
        return self.main.unknown.matters(saved, self.static.total)

    @cached_property
    def shown(self) -> list[Policy]:
        """No threshold is the best on a history that hides the labels above one."""
        hidden = ["taken", "today"] + ["hindsight"] * self.is_censored
        return [one for one in self.policies if one.kind not in hidden]

    @cached_property
    def chargeback(self) -> ChargebackEstimate | None:
        """None also where the history lacks the labels that a holdout would have brought."""
        lacks_labels = self.is_censored or self.record.suspect_blocks or not self.survey.labelled
        if not self._chargeback or lacks_labels:
            return None
        live = self._chargeback.estimate(as_share=not self.survey.has_gains)
        if live.estimated_saving and self.outliers(self.main):
            return replace(live, estimated_saving=live.estimated_saving.without_intervals())
        return live

    def outliers(self, policy: Policy) -> Outliers | None:
        """None for a baseline, which has no saving."""
        return policy.largest.outliers() if policy.kind in ("learner", "hindsight") else None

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
        baseline, as_share = self.static.bin_costs, not self.survey.has_gains
        found = saving(policy.bin_costs, baseline, self.bin_events, as_share=as_share)
        return found.without_intervals() if self.is_in_doubt(policy) else found

    def saving_range(self, policy: Policy) -> SavingRange | None:
        whole = self.static.total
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
        costs, guards = np.zeros_like(self.bin_events), GuardTally(self.record)
        return Policy(name, kind, column, costs, taken, outcomes, hits, flagged, guards)

    def _add_policy(self, name: str, kind: PolicyKind, column: str) -> Policy:
        self.policies.append(self._policy(name, kind, column))
        return self.policies[-1]

    def _actions(self, policy: Policy, decisions: Decisions) -> Ints:
        if policy.kind == "hindsight" and self.survey.search and self.best_threshold is not None:
            return self.survey.search.actions(decisions.mean_scores(), self.best_threshold)
        return decisions.actions(policy.column)

    def _add_labelled(self, labelled: Decisions, slots: Ints, actions: dict[str, Ints]) -> None:
        labels, times, prices = labelled.labels(), labelled.times(), labelled.prices()
        each, least = np.arange(len(labels)), prices.min(axis=1)
        bins = (int(self.bin_events.sum()) + each) * len(self.bin_events) // self.survey.labelled
        self.bin_events += np.bincount(bins, minlength=len(self.bin_events))
        np.maximum.at(self.bin_times, bins, times)
        costs = {column: prices[each, taken] for column, taken in actions.items()}
        for policy in self.policies:
            taken, paid = actions[policy.column], costs[policy.column]
            np.add.at(policy.bin_costs, bins, paid)
            _count(policy.outcomes, labels, taken)
            policy.hits += np.bincount(labels[paid == least], minlength=len(policy.hits))
            if labelled.has_own_prices:
                policy.largest.add(labelled, paid, costs[self.static.column])
        ours, theirs = self.main.column, self.static.column
        self.keys.add(slots, labelled=1, total_cost=costs[ours], total_baseline_cost=costs[theirs])
        if self.record.roles.is_plain:
            self._add_mistakes(labelled, slots, actions)
        if self.selective:
            self.selective.allow_for(labelled.matrices(), prices)
            self.selective.add(labelled, costs[ours], costs[theirs])
        if self._chargeback:
            self._chargeback.add(labelled, prices, actions[ours], actions[theirs])

    def _add_mistakes(self, labelled: Decisions, slots: Ints, actions: dict[str, Ints]) -> None:
        roles = self.record.roles
        positive = labelled.labels() != roles.harmless
        periods = self.periods.of(labelled.times())
        flags = np.isin(range(len(self.record.actions)), roles.flagging)
        _count(self.period_labels, periods, positive)
        for policy in self.policies:
            flagged = flags[actions[policy.column]]
            _count(policy.flagged, periods[flagged], positive[flagged])
        ours, theirs = (flags[actions[side.column]] for side in (self.main, self.static))
        self.keys.add(
            slots,
            negatives=~positive,
            false_positives=ours & ~positive,
            baseline_false_positives=theirs & ~positive,
            positives=positive,
            true_positives=ours & positive,
            baseline_true_positives=theirs & positive,
        )


def evaluate(record: BacktestRecord) -> Evaluation:
    evaluation = Evaluation(record)
    columns = ["id", "time", "key", "decided_by", "unreported", "immature"]
    columns += [one.column for one in evaluation.policies]
    columns += ["scores"] * bool(evaluation.main.guards.bounds)
    columns += SelectiveTally.COLUMNS if evaluation.selective else ()
    columns += ChargebackTally.COLUMNS if record.feedback == "chargeback" else ()
    for decisions in read_decisions(record, columns):
        evaluation.add(decisions)
    return evaluation


def _count(counts: Ints, rows: Ints, columns: Ints | Bools) -> None:
    """Adds one at each of these cells."""
    cells = rows * counts.shape[1] + columns
    counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)


def _shares(counts: Ints, totals: Ints) -> Floats:
    return np.asarray(counts / np.where(totals > 0, totals, np.nan))

"""What a backtest's decisions cost, from two passes over them in bounded memory."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np

from flows.backtest.record import BacktestRecord
from flows.report.decisions import Decisions, read_decisions
from flows.report.hindsight import ThresholdSearch
from flows.report.intervals import Saving, saving
from flows.report.periods import periods_between
from flows.report.selective import SelectiveTally
from learners.arrays import Floats, Ints
from learners.costs import flagging_actions
from producers.messages.times import LATEST

BINS = 1200

PolicyKind = Literal["learner", "shadow", "static", "hindsight"]


@dataclass
class Policy:
    """The totals of one way of deciding: a learner, or a threshold to compare it with."""

    name: str
    kind: PolicyKind
    column: str
    bin_costs: Floats
    taken: Ints
    """How often it took each action, labelled or not."""
    outcomes: Ints
    """outcomes[label, action]."""
    flagged: Ints
    """flagged[period, positive]: how many negatives and positives it flagged."""


@dataclass
class Survey:
    """Counts and time ranges from the first pass over the decisions."""

    events: int = 0
    labelled: int = 0
    late_labels: int = 0
    first_label_time: int = LATEST
    first_time: int = 0
    last_time: int = 0
    shadow: bool = False


class Evaluation:
    """Every policy's costs and error rates over a backtest. `evaluate` fills it in.

    Totals are kept by calendar period, and by bin: equal numbers of consecutive labelled events.
    """

    def __init__(self, record: BacktestRecord) -> None:
        self.record = record
        self._search = ThresholdSearch(record.costs) if record.costs.shape == (2, 2) else None
        self.survey = survey = _survey(record, self._search)
        self.best_threshold = self._search.best() if self._search and survey.labelled else None
        self.periods = periods_between(survey.first_time, survey.last_time)
        self.period_labels = np.zeros((len(self.periods.starts), 2), np.int64)
        """period_labels[period, positive]."""
        self.bin_events = np.zeros(min(BINS, survey.labelled))
        self.bin_times = np.full(len(self.bin_events), survey.first_time)
        self.keys: dict[str, Floats] = {}
        """Each key's labelled events, their cost and the static threshold's."""
        self.decided_by = Counter[str]()
        self.selective = SelectiveTally(record.costs) if record.feedback == "selective" else None
        self.policies = [self._policy(one.name, "learner", one.column) for one in record.learners]
        """The learners in the record's order, then the rest."""
        if survey.shadow:
            self.policies.append(
                self._policy(f"{self.main.name}, as proposed", "shadow", "proposed")
            )
        self.policies.append(self._policy("static threshold", "static", "baseline"))
        if self.best_threshold is not None:
            self.policies.append(self._policy("best threshold in hindsight", "hindsight", "scores"))

    def add(self, decisions: Decisions) -> None:
        """Add the next batch, in time order."""
        labels = decisions.labels()
        known = labels >= 0
        labels, times = labels[known], decisions.times()[known]
        positions = int(self.bin_events.sum()) + np.arange(len(labels))
        bins = positions * len(self.bin_events) // max(self.survey.labelled, 1)
        cells = (self.periods.of(times), np.minimum(labels, 1))
        np.add.at(self.bin_events, bins, 1)
        np.maximum.at(self.bin_times, bins, times)
        np.add.at(self.period_labels, cells, 1)
        costs, flags = {}, flagging_actions(*self.record.costs.shape)
        for policy in self.policies:
            actions = self._actions(policy, decisions)
            policy.taken += np.bincount(actions, minlength=len(policy.taken))
            actions = actions[known]
            costs[policy.column] = self.record.costs[labels, actions]
            np.add.at(policy.bin_costs, bins, costs[policy.column])
            np.add.at(policy.outcomes, (labels, actions), 1)
            np.add.at(policy.flagged, cells, flags[actions])
        for entry in decisions.batch["decided_by"].drop_null().value_counts().to_pylist():
            self.decided_by[entry["values"]] += entry["counts"]
        labelled = Decisions(self.record, decisions.batch.filter(known))
        self._add_keys(labelled, costs[self.featured.column], costs["baseline"])
        if self.selective:
            self.selective.add(labelled, costs[self.main.column], costs["baseline"])

    @property
    def main(self) -> Policy:
        return self.policies[0]

    @property
    def featured(self) -> Policy:
        """In shadow mode the actions taken are the static threshold's, and the proposals matter."""
        return next((policy for policy in self.policies if policy.kind == "shadow"), self.main)

    @property
    def static(self) -> Policy:
        return next(policy for policy in self.policies if policy.kind == "static")

    def cost(self, policy: Policy) -> float | None:
        """The mean over labelled events."""
        labelled = self.survey.labelled
        return float((policy.outcomes * self.record.costs).sum()) / labelled if labelled else None

    def ratio(self, cost: float | None, baseline: float | None) -> float | None:
        """None if costs can be negative: a ratio of sums that may cancel means nothing."""
        if cost is None or not baseline or self.record.costs.min() < 0:
            return None
        return cost / baseline

    def saving(self, policy: Policy) -> Saving | None:
        if not self.survey.labelled:
            return None
        as_share = bool(self.record.costs.min() >= 0)
        return saving(policy.bin_costs, self.static.bin_costs, self.bin_events, as_share=as_share)

    def rates(self, policy: Policy) -> Floats:
        """The false-positive rate and the recall, NaN where there is nothing to divide by."""
        return _shares(policy.flagged.sum(axis=0), self.period_labels.sum(axis=0))

    def hit_rates(self, policy: Policy) -> Floats:
        """For each label, the share of its events that got an action of least cost."""
        cheapest = self.record.costs == self.record.costs.min(axis=1, keepdims=True)
        return _shares((policy.outcomes * cheapest).sum(axis=1), policy.outcomes.sum(axis=1))

    def period_rates(self, policy: Policy) -> Floats:
        return _shares(policy.flagged, self.period_labels)

    def _policy(self, name: str, kind: PolicyKind, column: str) -> Policy:
        shapes = len(self.record.actions), self.record.costs.shape, self.period_labels.shape
        counts = (np.zeros(shape, np.int64) for shape in shapes)
        return Policy(name, kind, column, np.zeros_like(self.bin_events), *counts)

    def _actions(self, policy: Policy, decisions: Decisions) -> Ints:
        if policy.kind == "hindsight" and self._search and self.best_threshold is not None:
            return self._search.actions(decisions.mean_scores(), self.best_threshold)
        actions = decisions.actions(policy.column)
        if policy.kind == "shadow":
            return np.where(actions < 0, decisions.actions("baseline"), actions)
        return actions

    def _add_keys(self, labelled: Decisions, costs: Floats, static: Floats) -> None:
        encoded = labelled.batch["key"].dictionary_encode()
        codes = np.asarray(encoded.indices, np.int64)
        totals = np.column_stack([np.bincount(codes, weights) for weights in (None, costs, static)])
        for key, row in zip(encoded.dictionary.to_pylist(), totals, strict=True):
            self.keys[key] = self.keys.get(key, 0) + row


def evaluate(record: BacktestRecord) -> Evaluation:
    evaluation = Evaluation(record)
    columns = ["time", "key", "label", "decided_by", *(one.column for one in evaluation.policies)]
    columns += SelectiveTally.COLUMNS if evaluation.selective else ()
    for decisions in read_decisions(record, columns):
        evaluation.add(decisions)
    return evaluation


def _survey(record: BacktestRecord, search: ThresholdSearch | None) -> Survey:
    survey = Survey()
    columns = ["time", "label", "label_time", "proposed", *(["scores"] if search else [])]
    for decisions in read_decisions(record, columns):
        times, labels = decisions.times(), decisions.labels()
        known = labels >= 0
        survey.first_time = survey.first_time if survey.events else int(times[0])
        survey.last_time = int(times[-1])
        survey.events += len(decisions)
        survey.labelled += int(known.sum())
        label_times = decisions.times("label_time")[known]
        survey.late_labels += int((label_times > times[known]).sum())
        survey.first_label_time = int(label_times.min(initial=survey.first_label_time))
        survey.shadow |= decisions.batch["proposed"].null_count < len(decisions)
        if search:
            search.add(decisions.mean_scores()[known], labels[known])
    return survey


def _shares(counts: Ints, totals: Ints) -> Floats:
    return np.asarray(counts / np.where(totals > 0, totals, np.nan))

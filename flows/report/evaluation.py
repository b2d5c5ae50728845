"""What a backtest's decisions cost, from two passes over them in bounded memory."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np

from flows.backtest.record import BacktestRecord
from flows.report.decisions import Decisions, read_decisions
from flows.report.hindsight import ThresholdSearch
from flows.report.intervals import Saving, saving
from flows.report.periods import Periods, periods_between
from flows.report.selective import SelectiveEstimate, SelectiveTally
from learners.arrays import Floats, Ints
from producers.messages.times import LATEST

BINS = 1200

PolicyKind = Literal["learner", "shadow", "static", "hindsight"]


@dataclass
class Policy:
    """One way of deciding, and its totals."""

    name: str
    kind: PolicyKind
    column: str
    bin_costs: Floats
    taken: Ints
    """How often it took each action, labelled or not."""
    outcomes: Ints
    """outcomes[label, action]."""
    flagged: Ints
    """flagged[period, positive]: the negatives and positives that it did not let pass."""


@dataclass
class Survey:
    events: int = 0
    labelled: int = 0
    late_labels: int = 0
    first_label_time: int = LATEST
    first_time: int = 0
    last_time: int = 0
    shadow: bool = False


@dataclass
class Evaluation:
    record: BacktestRecord
    survey: Survey
    periods: Periods
    policies: list[Policy]
    """The learners in the record's order, then the rest."""
    best_threshold: float | None
    bin_events: Floats
    """Bins hold equal numbers of consecutive labelled events."""
    bin_times: Ints
    period_labels: Ints
    """period_labels[period, positive]."""
    keys: dict[str, Floats]
    """Labelled events, their cost and the static threshold's."""
    decided_by: Counter[str]
    selective: SelectiveEstimate | None = None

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
        """A ratio says nothing where gains and losses can cancel."""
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


def evaluate(record: BacktestRecord) -> Evaluation:
    search = ThresholdSearch(record.costs) if record.costs.shape == (2, 2) else None
    evaluation = _blank(record, _survey(record, search), search)
    selective = SelectiveTally(record.costs) if record.feedback == "selective" else None
    columns = ["time", "key", "label", "decided_by", *(selective.COLUMNS if selective else ())]
    columns += [policy.column for policy in evaluation.policies]
    done = 0
    for decisions in read_decisions(record, columns):
        labels = decisions.labels()
        known = labels >= 0
        labels, times = labels[known], decisions.times()[known]
        bins = np.arange(done, done + len(labels)) * len(evaluation.bin_events)
        bins //= max(evaluation.survey.labelled, 1)
        cells = (evaluation.periods.of(times), np.minimum(labels, 1))
        done += len(labels)
        np.add.at(evaluation.bin_events, bins, 1)
        np.maximum.at(evaluation.bin_times, bins, times)
        np.add.at(evaluation.period_labels, cells, 1)
        costs = {}
        for policy in evaluation.policies:
            actions = _actions(policy, decisions, search, evaluation.best_threshold)
            policy.taken += np.bincount(actions, minlength=len(policy.taken))
            actions = actions[known]
            costs[policy.column] = record.costs[labels, actions]
            np.add.at(policy.bin_costs, bins, costs[policy.column])
            np.add.at(policy.outcomes, (labels, actions), 1)
            flagged = actions == 1 if len(record.labels) == 2 else actions > 0
            np.add.at(policy.flagged, cells, flagged)
        for entry in decisions.batch["decided_by"].drop_null().value_counts().to_pylist():
            evaluation.decided_by[entry["values"]] += entry["counts"]
        labelled = Decisions(record, decisions.batch.filter(known))
        _add_keys(evaluation.keys, labelled, costs[evaluation.featured.column], costs["baseline"])
        if selective:
            selective.add(labelled, costs[evaluation.main.column], costs["baseline"])
    evaluation.selective = selective.estimate() if selective else None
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


def _blank(record: BacktestRecord, survey: Survey, search: ThresholdSearch | None) -> Evaluation:
    periods = periods_between(survey.first_time, survey.last_time)
    bins = min(BINS, survey.labelled)
    best_threshold = search.best() if search and survey.labelled else None

    def policy(name: str, kind: PolicyKind, column: str) -> Policy:
        shapes = (len(record.actions), record.costs.shape, (len(periods.starts), 2))
        return Policy(name, kind, column, np.zeros(bins), *(np.zeros(s, np.int64) for s in shapes))

    policies = [policy(learner.name, "learner", learner.column) for learner in record.learners]
    if survey.shadow:
        policies.append(policy(f"{record.learners[0].name}, as proposed", "shadow", "proposed"))
    policies.append(policy("static threshold", "static", "baseline"))
    if best_threshold is not None:
        policies.append(policy("best threshold in hindsight", "hindsight", "scores"))
    return Evaluation(
        record=record,
        survey=survey,
        periods=periods,
        policies=policies,
        best_threshold=best_threshold,
        bin_events=np.zeros(bins),
        bin_times=np.full(bins, survey.first_time),
        period_labels=np.zeros((len(periods.starts), 2), np.int64),
        keys={},
        decided_by=Counter(),
    )


def _actions(
    policy: Policy, decisions: Decisions, search: ThresholdSearch | None, threshold: float | None
) -> Ints:
    if policy.kind == "hindsight" and search and threshold is not None:
        return search.actions(decisions.mean_scores(), threshold)
    actions = decisions.actions(policy.column)
    if policy.kind == "shadow":
        return np.where(actions < 0, decisions.actions("baseline"), actions)
    return actions


def _add_keys(keys: dict[str, Floats], labelled: Decisions, costs: Floats, static: Floats) -> None:
    encoded = labelled.batch["key"].dictionary_encode()
    codes = np.asarray(encoded.indices, np.int64)
    totals = np.column_stack([np.bincount(codes, weights) for weights in (None, costs, static)])
    for key, row in zip(encoded.dictionary.to_pylist(), totals, strict=True):
        keys[key] = keys.get(key, 0) + row


def _shares(counts: Ints, totals: Ints) -> Floats:
    return np.asarray(counts / np.where(totals > 0, totals, np.nan))

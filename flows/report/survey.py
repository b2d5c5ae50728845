"""The first pass over a backtest's decisions: counts, times, and what the scores are worth."""

import numpy as np

from flows.backtest.record import BacktestRecord
from flows.baseline_check import BaselineCheck
from flows.class_order import ClassOrder
from flows.report.calibration import CalibrationTally
from flows.report.decisions import Decisions, read_decisions
from flows.report.hindsight import ThresholdSearch
from learners.costs import cheapest_actions
from producers.messages.times import LATEST

_COLUMNS = "time", "label_time", "scores", "risk", "assumed", "unreported", "immature"


class Survey:
    """What has to be known of all the decisions before they can be totalled."""

    def __init__(self, record: BacktestRecord) -> None:
        self.events = self.labelled = self.assumed = self.positives = 0
        self.unreported = self.left_out = self.young_labelled = 0
        """Rows whose truth the table cannot tell, and young ones without and with a price."""
        self.given_labels = self.late_labels = 0
        self.first_label_time, self.first_time, self.last_time = LATEST, 0, 0
        self.total_delay, self.has_losses = 0.0, False
        self.by_label = np.zeros(len(record.labels), np.int64)
        self.has_gains = record.costs.can_be_negative
        self.calibrations = {"risk": CalibrationTally(), "score": CalibrationTally()}
        self.check, self.static_cost = BaselineCheck(), 0.0
        """With the total cost of the static threshold, without guards, on the checked events."""
        self.class_order = ClassOrder(record.labels, record.costs.harmless)
        self.search = None
        if record.costs.matrix.shape == (2, 2):
            harmless_first = record.costs.matrix[[record.costs.harmless, 1 - record.costs.harmless]]
            self.search = ThresholdSearch(harmless_first, record.engine.baseline_threshold)
        for decisions in read_decisions(record, _COLUMNS):
            self._add(decisions)

    @property
    def has_only_positives(self) -> bool:
        """And rows without a label, which may well be the negatives."""
        return 0 < self.positives == self.labelled < self.events

    def _add(self, decisions: Decisions) -> None:
        times, left_out = decisions.times(), decisions.left_out()
        self.first_time = self.first_time if self.events else int(times[0])
        self.last_time = int(times[-1])
        self.events += len(decisions)
        self.left_out += int(left_out.sum())
        self.unreported += int((decisions.marks("unreported") & ~left_out).sum())
        given = (decisions.labels() >= 0) & ~decisions.marks("assumed")
        label_times = decisions.times("label_time")[given]
        self.given_labels += len(label_times)
        self.late_labels += int((label_times > times[given]).sum())
        self.first_label_time = int(label_times.min(initial=self.first_label_time))
        self.total_delay += float((label_times - times[given]).sum(dtype=np.float64))
        self.has_losses = decisions.has_losses
        if len(labelled := decisions.where(decisions.compared())):
            self._add_labelled(labelled)

    def _add_labelled(self, labelled: Decisions) -> None:
        labels, beliefs, prices = labelled.labels(), labelled.beliefs(), labelled.prices()
        self.class_order.add(beliefs, labels)
        costs, blanks = labelled.record.costs, labelled.record.blanks
        scores, positive = costs.risk(beliefs), labels != costs.harmless
        self.by_label += np.bincount(labels, minlength=len(self.by_label))
        self.labelled += len(labelled)
        self.positives += int(positive.sum())
        self.assumed += int(labelled.marks("assumed").sum())
        self.has_gains |= bool(prices.min() < 0)
        young = labelled.marks("immature") & bool(blanks and blanks.positives_only)
        self.young_labelled += int(young.sum())
        self.calibrations["score"].add(scores[~young], positive[~young])
        self.calibrations["risk"].add(labelled.numbers("risk")[~young], positive[~young])
        extra, flagged = np.zeros(len(labels)), np.zeros(len(labels), bool)
        if self.search:
            self.search.add(scores, prices)
            static = cheapest_actions(beliefs, labelled.matrices())
            self.static_cost += float(prices[np.arange(len(static)), static].sum())
            # A bandit's loss is that of the action taken, and says nothing of another cut.
            if labelled.record.feedback != "bandit" or not labelled.has_losses:
                extra = prices[:, costs.allow] - prices[:, 1 - costs.allow]
                flagged = static != costs.allow
        self.check.add(scores, 1 * positive, np.ones(len(labels)), extra, flagged)

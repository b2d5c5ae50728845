"""The first pass over a backtest's decisions: counts, times, and what the scores are worth."""

import numpy as np

from flows.backtest.record import BacktestRecord
from flows.baseline_check import BaselineCheck
from flows.class_order import ClassOrder
from flows.report.calibration import CalibrationTally
from flows.report.decisions import Decisions, read_decisions
from flows.report.hindsight import ThresholdSearch
from learners.costs import ALLOW, NEGATIVE, cheapest_actions, risk_of
from producers.messages.times import LATEST

_COLUMNS = (
    *("time", "label_time", "scores", "risk", "baseline", "proposed_baseline"),
    *("assumed", "unreported", "immature"),
)


class Survey:
    """What has to be known of all the decisions before they can be totalled."""

    def __init__(self, record: BacktestRecord) -> None:
        self.events = self.labelled = self.assumed = self.positives = 0
        self.unreported = self.left_out = self.young_labelled = 0
        """Rows whose truth the table cannot tell, and young ones without and with a price."""
        self.given_labels = self.late_labels = 0
        self.first_label_time, self.first_time, self.last_time = LATEST, 0, 0
        self.baselines_differ = False
        """In shadow mode: the proposals' baseline is under guards that the actions' is not."""
        self.has_gains = record.costs.can_be_negative
        self.calibrations = {"risk": CalibrationTally(), "score": CalibrationTally()}
        self.check, self.static_cost = BaselineCheck(), 0.0
        """With the total cost of the static threshold, without guards, on the checked events."""
        self.class_order = ClassOrder(record.labels)
        self.search = None
        if record.costs.matrix.shape == (2, 2):
            self.search = ThresholdSearch(record.costs.matrix, record.engine.baseline_threshold)
        for decisions in read_decisions(record, _COLUMNS):
            self._add(decisions)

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
        limited = decisions.actions("proposed_baseline")
        self.baselines_differ |= bool(
            (limited != decisions.actions("baseline"))[limited >= 0].any()
        )
        if len(labelled := decisions.where(decisions.compared())):
            self._add_labelled(labelled)

    def _add_labelled(self, labelled: Decisions) -> None:
        labels, beliefs, prices = labelled.labels(), labelled.beliefs(), labelled.prices()
        self.class_order.add(beliefs, labels)
        scores = risk_of(beliefs)
        blanks, positive = labelled.record.blanks, labels > NEGATIVE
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
            static = cheapest_actions(np.column_stack([1 - scores, scores]), labelled.matrices())
            self.static_cost += float(prices[np.arange(len(static)), static].sum())
            # A bandit's loss is that of the action taken, and says nothing of another cut.
            if labelled.record.feedback != "bandit" or "loss" not in labelled.batch.schema.names:
                extra, flagged = prices[:, ALLOW] - prices[:, 1], static != ALLOW
        self.check.add(scores, labels, np.ones(len(labels)), extra, flagged)

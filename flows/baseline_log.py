"""Warns once if an engine's outcomes show reversed classes, or a straw man for a baseline."""

import logging

import numpy as np

from flows.baseline_check import BaselineCheck
from flows.class_order import ClassOrder
from flows.settings.setup import Setup
from learners.arrays import Floats, Ints
from learners.costs import cheapest_actions
from learners.engine.engine import Engine
from learners.engine.pricing import action_costs, matrices_of
from learners.engine.results import Labelled, Outcomes
from learners.engine.scoring import beliefs
from learners.problem import mean_scores

_FIRST_NEGATIVES = 100
"""Positives often come sooner, so nothing counts until this many negatives have come."""
_FIRST_LOOK, _LAST_LOOK = 5_000, 320_000
"""In labels since the start. It looks again whenever their number has doubled."""
_GATHERED = 64
"""Single outcomes are looked at together, which costs no more than one."""

log = logging.getLogger(__name__)


class BaselineLog:
    """Runs a `ClassOrder` on one partition, and a `BaselineCheck` unless a baseline is given."""

    def __init__(self, setup: Setup, engine: Engine, partition: int) -> None:
        self._setup, self._counters, self._partition = setup, engine.counters, partition
        self._check, self._negatives, self._labels, self._next_look = (
            BaselineCheck(),
            0,
            0,
            _FIRST_LOOK,
        )
        self._singles: list[Labelled] = []
        config, self._costs = setup.engine, setup.problem.costs
        can_tell = config.sampling.labelled_actions.all() or config.sampling.share > 0
        self._is_on = can_tell and setup.problem.labels == 2 and config.baseline_threshold is None
        # Under other feedback, the labels that come depend on the scores.
        is_fair = setup.problem.feedback == "full"
        self._order = ClassOrder(setup.vocabulary.labels, self._costs.harmless) if is_fair else None

    def add(self, outcomes: Outcomes) -> None:
        if not self._is_on and not self._order:
            return
        first = (outcomes.matches["revision"] == 0) & (outcomes.costs.label >= 0)
        self.flush()
        table, rows, labels = outcomes.table, outcomes.rows[first], outcomes.costs.label[first]
        if "scores" in table:
            matrices = matrices_of(self._counters.matrix, table, rows)
            self._add(mean_scores(table["scores"][rows]), labels, table["weight"][rows], matrices)

    def add_one(self, outcome: Labelled) -> None:
        if self._is_on or self._order:
            self._singles.append(outcome)
            if len(self._singles) >= _GATHERED:
                self.flush()

    def flush(self) -> None:
        """Look at the single outcomes that were gathered."""
        if singles := self._singles:
            self._singles = []
            rows = ((one.scores, one.label, one.weight, one.matrix) for one in singles)
            scores, labels, weights, matrices = map(np.array, zip(*rows, strict=True))
            self._add(beliefs(scores, self._setup.problem.labels), labels, weights, matrices)

    def _add(self, belief: Floats, labels: Ints, weights: Floats, matrices: Floats) -> None:
        if self._order:
            self._check_order(self._order, belief, labels)
        if not self._is_on:
            return
        positive, allow = labels != self._costs.harmless, self._costs.allow
        if self._negatives < _FIRST_NEGATIVES:
            self._negatives += int((~positive).sum())
            return
        costs, flagged = action_costs(matrices, labels), cheapest_actions(belief, matrices) != allow
        # With further actions, no one cut is a rival.
        extra = (
            costs[:, allow] - costs[:, 1 - allow] if costs.shape[1] == 2 else np.zeros(len(labels))
        )
        self._check.add(self._costs.risk(belief), 1 * positive, weights, extra, flagged)
        self._labels += len(labels)
        if self._labels >= self._next_look:
            self._next_look = 2 * self._labels
            self._is_on = not self._warn() and self._labels < _LAST_LOOK

    def _check_order(self, order: ClassOrder, belief: Floats, labels: Ints) -> None:
        # After a swap, an earlier decision has no scores of the deployed models.
        scored = belief.any(axis=1)
        order.add(belief[scored], labels[scored])
        if order.is_settled:
            self._order = None
            if warning := order.warning(self._setup.settings.models):
                log.warning("Partition %d: %s", self._partition, warning)

    def _warn(self) -> bool:
        if self._counters.by_name()["events_with_baseline"] or not (
            fault := self._check.straw_man()
        ):
            return False
        causes = [fault.calibration_fault()] * fault.miscalibrated
        if fault.cut is not None:
            cut = self._setup.settings.models.as_score(fault.cut)
            causes.append(f"a fixed cut at {cut:g} costs much less")
        log.warning(
            "Partition %d: the static threshold is a straw man, so a saving against it means "
            "little: %s. Give the rule that you use as --baseline-threshold.",
            *(self._partition, ", and ".join(causes)),
        )
        return True

"""What a live job would have estimated, from only the labels that chargebacks bring."""

from dataclasses import dataclass

import numpy as np

from flows.estimates.holdout import HoldoutTally, MatureEvents
from flows.estimates.totals import Total
from flows.report.decisions import Decisions
from flows.saving import Interval, Saving
from learners.arrays import Floats, Ints
from learners.batch import NO_LABEL
from learners.engine.pricing import action_costs


@dataclass(frozen=True)
class ChargebackEstimate:
    """A live job's view once every event is mature, and what the holdout really cost."""

    labels_received: int
    """Reported or assumed."""
    held_out: int
    holdout_cost: float
    """In all, over that of the actions that it replaced."""
    estimated_saving: Saving | None
    reason: str | None
    """Why there is no estimate."""


class ChargebackTally:
    """Hides from a `HoldoutTally` what the backtest knows and a job would not."""

    COLUMNS = ("label_chance", "holdout", "held_back", "risk", "label_time")

    def __init__(self) -> None:
        self._tally = HoldoutTally()
        self._received = self._held_out = 0
        self._holdout_cost = 0.0

    def add(self, labelled: Decisions, prices: Floats, actions: Ints, baseline: Ints) -> None:
        """`actions` are those taken or, in shadow mode, those proposed."""
        config, chances = labelled.record.engine, labelled.numbers("label_chance")
        held_out, (harmless, allow, *_) = labelled.marks("holdout"), config.problem.costs.roles
        held_back = np.where(held_out, labelled.actions("held_back"), allow)
        self._held_out += int(held_out.sum())
        self._holdout_cost += float(
            (prices[:, allow] - prices[range(len(prices)), held_back]).sum()
        )
        came, labels, matrices = held_out | (chances >= 1), labelled.labels(), labelled.matrices()
        self._received += int(came.sum())
        # A negative is never reported, nor is its loss; and the ledger forgets.
        too_late = labelled.times("label_time") - labelled.times() > config.ledger.label_window
        silent = (labels == harmless) | (too_late & (labelled.actions("action") == allow))
        labels = np.where(silent, harmless, labels)
        self._tally.add(
            MatureEvents(
                actions,
                np.full_like(held_back, allow) if config.guards.shadow else held_back,
                baseline,
                chances,
                labelled.numbers("risk"),
                matrices,
                np.where(came, labels, NO_LABEL),
                np.where(silent[:, None], action_costs(matrices, labels), prices),
            ),
            harmless,
            allow,
        )

    def estimate(self, *, as_share: bool) -> ChargebackEstimate:
        live, saving = self._tally.saving(), None
        if live.per_event:
            share = _with_interval(live.share) if as_share and live.share else (None, None)
            saving = Saving(*_with_interval(live.per_event), *share)
        counts = self._received, self._held_out
        return ChargebackEstimate(*counts, self._holdout_cost, saving, live.reason)


def _with_interval(total: Total) -> tuple[float, Interval]:
    return total.value, (total.low, total.high)

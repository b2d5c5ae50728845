"""The rule that a backtest compares with, and what texts call it."""

from dataclasses import dataclass, replace
from typing import Literal

from flows.backtest.record import BacktestRecord
from learners.guards.stack import GuardOptions


@dataclass(frozen=True)
class BaselineRule:
    """The baseline of a backtest."""

    rule: Literal["static", "threshold", "present_system"]
    threshold: float | None
    """The user's, on the scale of their scores."""
    guarded: bool

    @property
    def name(self) -> str:
        """For a row or a legend."""
        return "static threshold" if self.rule == "static" else self.in_text

    @property
    def in_text(self) -> str:
        return "your present system" if self.rule == "present_system" else self.stand_in

    @property
    def stand_in(self) -> str:
        """What decides for an event that names no action."""
        if self.threshold is None:
            return "the static threshold"
        return f"your threshold of {self.threshold:g}"

    @property
    def decisions(self) -> str:
        """As in "less than ..."."""
        if self.rule == "threshold":
            return f"those of {self.in_text}"
        return "a static threshold's" if self.rule == "static" else f"{self.in_text}'s"


def baseline_rule(record: BacktestRecord) -> BaselineRule:
    threshold = record.settings.decisions.baseline_threshold
    guarded = replace(record.engine.guards, shadow=False) != GuardOptions()
    if record.named_baselines:
        return BaselineRule("present_system", threshold, guarded)
    return BaselineRule("static" if threshold is None else "threshold", threshold, guarded)

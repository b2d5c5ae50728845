"""What every learner offers the engine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec
import numpy as np

from learners.arrays import Floats, Ints
from learners.batch import Batch
from learners.keyed_state import KeyedState
from learners.problem import FeedbackKind, Problem


class LearnerOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The keys that a learner takes from the `[learner]` table."""


class Learner(ABC):
    """One learner per key, all run by one loop.

    A subclass is built as `Subclass(problem, options)`. All that it learns lives in `state`.
    The state outlasts a change of costs, so it should be free of them where it can be.
    """

    Options: ClassVar[type[LearnerOptions]] = LearnerOptions
    feedback: ClassVar[tuple[FeedbackKind, ...]] = ("full",)
    """The kinds of feedback that it can learn from."""
    backtest_only: ClassVar[bool] = False
    takes_lineups: ClassVar[bool] = False
    """Whether several sets of models can decide together, so that a swap forgets nothing."""
    takes_outside_scores: ClassVar[bool] = False
    earlier_defaults: ClassVar[Mapping[int, Mapping[str, Any]]] = {}
    """By the `RULES` number that changed them, the options that were the defaults before."""

    problem: Problem
    state: KeyedState
    parts: Mapping[str, KeyedState] = {}
    """Further state, whose slots are not keys. The learner says which of them `will_change`."""
    experts: tuple[str, ...]
    """The names behind `Rows.expert`."""
    context_fields: Mapping[str, np.dtype[Any]] = {}
    """What is saved with each decision, such as `{"votes": np.dtype((np.uint8, (12,)))}`."""
    uses_leaves: bool = False
    input_fields: Mapping[str, np.dtype[Any]] = {}
    """What other classifiers than the deployed models say. It comes with the decision context."""

    @abstractmethod
    def process(self, batch: Batch) -> None:
        """Take the batch's steps in order. `state` has room for every slot in the batch."""

    def reset(self, slots: Ints) -> None:
        """Forget these keys, between batches: they were dropped, or an operator asked for it."""
        self.state.reset(slots)

    def expert_weights(self, slot: int) -> Floats:
        """Each expert's present share of a key's decisions."""
        return np.full(len(self.experts), 1 / len(self.experts))

    def describe(self, slot: int) -> dict[str, Any]:
        """Plain values about one key, such as its regret, for summaries and operators."""
        return {}

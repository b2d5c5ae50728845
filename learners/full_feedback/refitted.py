"""The paper's baselines: regressions of each action's cost, refitted on a sliding window."""

import warnings
import zlib
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable
from importlib.util import find_spec
from typing import Annotated

import numpy as np
from msgspec import Meta

from learners.arrays import Array, Floats, Floats32, Ints
from learners.batch import NO_LABEL, Batch, Rows
from learners.costs import cheapest_actions
from learners.errors import LearnerError
from learners.full_feedback.contexts import Context, class_count, class_shares
from learners.keyed_state import COUNT, KeyedState
from learners.learner import Learner, LearnerOptions
from learners.problem import Problem

Estimate = Callable[[Floats32], Array]
"""From contexts to [context, target]."""

MAX_WINDOW_VALUES = 20_000_000


def has_scikit_learn() -> bool:
    return find_spec("sklearn") is not None


class RefittedOptions(LearnerOptions, frozen=True):
    """The options of `svm` and `mlp`. Sizes are in labels."""

    window: Annotated[int, Meta(ge=10, le=100_000)] = 10_000
    refit_every: Annotated[int, Meta(ge=10, le=10**15)] = 10_000
    context: Context = "joint"


class Refitted(Learner):
    """A regression that is fitted again every so many labels, and the threshold until then.

    The state holds the window of the last fit, from which that fit can be made again.
    """

    Options = RefittedOptions
    backtest_only = True

    def __init__(self, problem: Problem, options: RefittedOptions) -> None:
        if not has_scikit_learn():
            raise LearnerError(
                f"learner {self.experts[0]} needs scikit-learn: pip install scikit-learn"
            )
        self.problem, self._options = problem, options
        self._classes = class_count(options.context, problem)
        if options.window * self._classes > MAX_WINDOW_VALUES:
            raise LearnerError(
                f"[learner] {self.experts[0]}: {self._classes:,} classes allow a window of at "
                f"most {MAX_WINDOW_VALUES // self._classes:,}"
            )
        # Against the first action, which spares one regression and changes no choice.
        costs = problem.costs.matrix
        self._targets = (costs - costs[:, :1])[:, 1:] / (np.ptp(costs) or 1)
        if problem.costs.fields:
            # Only the labels' chances carry over between events whose costs differ.
            self._targets = np.eye(problem.labels)[:, 1:]
        contexts = np.zeros((options.window, self._classes), np.float32)
        labels = np.full(options.window, NO_LABEL, np.int32)
        initial = {"recent_contexts": contexts, "recent_labels": labels}
        initial |= {"fitted_contexts": contexts, "fitted_labels": labels}
        initial |= {"fitted_checksum": np.array(-1), "labels_seen": np.array(0)}
        limits = dict.fromkeys(("recent_labels", "fitted_labels"), (NO_LABEL, problem.labels - 1))
        self.state = KeyedState(initial, {"labels_seen": COUNT} | limits)
        self._fits: dict[int, tuple[int, Estimate]] = {}

    @abstractmethod
    def fit(self, contexts: Floats32, targets: Floats) -> Estimate: ...

    def process(self, batch: Batch) -> None:
        rows, feedback, state, options = batch.rows, batch.feedback, self.state, self._options
        contexts = class_shares(options.context, rows, self._classes)
        slots, seen = rows.slot.tolist(), state["labels_seen"]
        # Between fits a key's events are decided together.
        waiting: defaultdict[int, list[int]] = defaultdict(list)
        for step in batch.steps.tolist():
            if step >= 0:
                waiting[slots[step]].append(step)
                continue
            row, label = feedback.row[~step], feedback.label[~step]
            slot = slots[row]
            if feedback.previous[~step] != NO_LABEL and rows.learned_at[row] > 0:
                if 0 <= seen[slot] - rows.learned_at[row] < options.window:
                    state["recent_labels"][slot, int(rows.learned_at[row]) % options.window] = label
            elif label >= 0:
                seen[slot] += 1
                rows.learned_at[row] = seen[slot]
                state["recent_contexts"][slot, seen[slot] % options.window] = contexts[row]
                state["recent_labels"][slot, seen[slot] % options.window] = label
                if seen[slot] % options.refit_every == 0:
                    self._decide(slot, waiting.pop(slot, []), rows, contexts)
                    self._close_window(slot)
        for slot, events in waiting.items():
            self._decide(slot, events, rows, contexts)

    def expert_weights(self, slot: int) -> Floats:
        fitted = self.state["fitted_checksum"][slot] >= 0
        return np.array([fitted, not fitted], np.float64)

    def _close_window(self, slot: int) -> None:
        checksum = 0
        for part in ("contexts", "labels"):
            self.state[f"fitted_{part}"][slot] = self.state[f"recent_{part}"][slot]
            checksum = zlib.crc32(self.state[f"fitted_{part}"][slot].data, checksum)
        self.state["fitted_checksum"][slot] = checksum

    def _decide(self, slot: int, events: list[int], rows: Rows, contexts: Floats32) -> None:
        if not events:
            return
        fitted = self.state["fitted_checksum"][slot] >= 0
        if fitted:
            distinct, places = _distinct_rows(contexts[events])
            estimates = self._estimate(slot)(distinct)[places]
            if self.problem.costs.fields:
                belief = np.column_stack([1 - estimates.sum(axis=1), estimates])
                rows.action[events] = cheapest_actions(belief, rows.costs[events])
            else:
                rows.action[events] = np.column_stack([np.zeros(len(events)), estimates]).argmin(1)
        else:
            rows.action[events] = rows.baseline[events]
        rows.probabilities[events] = np.eye(self.problem.actions)[rows.action[events]]
        rows.expert[events] = not fitted

    def _estimate(self, slot: int) -> Estimate:
        checksum = int(self.state["fitted_checksum"][slot])
        if slot not in self._fits or self._fits[slot][0] != checksum:
            contexts = self.state["fitted_contexts"][slot]
            labels = self.state["fitted_labels"][slot]
            known = labels != NO_LABEL
            self._fits[slot] = checksum, self.fit(contexts[known], self._targets[labels[known]])
        return self._fits[slot][1]


class Svm(Refitted):
    """Support vector regression with a radial basis kernel."""

    experts = ("svm", "threshold")

    def fit(self, contexts: Floats32, targets: Floats) -> Estimate:
        from sklearn.svm import SVR

        width = contexts.shape[1]
        gamma = 1 / (width * (float(contexts.var()) or 1.0))
        # One weighted row in place of its repeats is the same problem, and far quicker.
        pairs, places = _distinct_rows(np.hstack([contexts, targets]))
        repeats = np.bincount(places)
        machines = [
            SVR(gamma=gamma).fit(pairs[:, :width], target, sample_weight=repeats)
            for target in pairs[:, width:].T
        ]
        return lambda contexts: np.column_stack([each.predict(contexts) for each in machines])


class Mlp(Refitted):
    """A perceptron with two hidden layers of 50."""

    experts = ("mlp", "threshold")

    def fit(self, contexts: Floats32, targets: Floats) -> Estimate:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPRegressor

        network = MLPRegressor(
            hidden_layer_sizes=(50, 50), learning_rate_init=0.01, n_iter_no_change=5, random_state=0
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            network.fit(contexts, targets[:, 0] if targets.shape[1] == 1 else targets)
        return lambda contexts: np.reshape(network.predict(contexts), (len(contexts), -1))


def _distinct_rows(table: Array) -> tuple[Array, Ints]:
    """Also each row's place among them. Bytes compare far quicker than with `axis=0`."""
    as_bytes = table.view(f"V{table[0].nbytes}").ravel()
    _, first, places = np.unique(as_bytes, return_index=True, return_inverse=True)
    return table[first], places

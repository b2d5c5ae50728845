"""A newcomer among the models, against those that decided before it: the incumbents.

It is one more mixture, whose baseline is the incumbents' decision. So the newcomer counts only
once it has saved cost, on events that came after it joined and cannot have trained it.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from learners.adaptive import baselines, losses, mixture, regression
from learners.adaptive.mixer import Mixer, prefixed
from learners.adaptive.odds import BASE, BIAS, WIDTH, head_count, label_of, log_odds
from learners.adaptive.updates import UPDATE, ExpertBatch, Weighted
from learners.arrays import Array, Floats
from learners.batch import NO_LABEL, Rows
from learners.compiled import stage
from learners.keyed_state import KeyedState
from learners.problem import Problem

_INCUMBENTS, _NEWCOMER, _MEAN, _STACK, _EXPERTS = range(5)
"""The mean is that of the incumbents' log-odds and the newcomer's under its slow leaf weights."""
_SHIFTS = "leaves-slow", "leaves-middle", "leaves-fast", "stack"
PARTS = 1 + len(_SHIFTS)
"""What the stack sees of each side: its models' own log-odds, and those experts' shifts."""
_THEIRS, _ITS, _INPUTS = BASE + 1, BASE + 1 + PARTS, BASE + 1 + 2 * PARTS
"""Where the incumbents' parts and the newcomer's begin among the stack's inputs."""
_PRIOR, _DRIFT = (0.1, 0.01, 0.05), (1e-8, 3e-10, 1e-8)
"""Of the stack's coefficients: the bias, the incumbents' log-odds, and each part."""
_STACK_PRIOR = 1000.0
"""Each side follows passing drift by itself, so a good spell must not draw weight off the stack."""
_JUDGED_AT = losses.LONGEST - 1

PREFIX = "contest_"
NAMES = {PREFIX + name for name in ("stack", "inputs", "share", "actions", *mixture.NAMES)}
"""Of all that a contest has in the state and in a decision's record."""


class Standing(NamedTuple):
    """How a newcomer has done."""

    labels: float
    """Those that it was judged on. Old ones count for less."""
    lead: float
    """What it would have saved alone, in standard errors."""
    share: float
    """Its part of the weight."""


class Sides(NamedTuple):
    """The `parts_of` both sides, and by row the newcomer's own belief."""

    incumbents: Floats
    newcomer: Floats
    belief: Floats


class Contest:
    """`prefix` begins the names of its state and its decision context."""

    def __init__(self, problem: Problem, prefix: str) -> None:
        self.prefix = prefix = prefix + PREFIX
        heads, repeats = head_count(problem.labels), (1, 1, 2 * PARTS)
        self.mixer = Mixer(problem, _EXPERTS, _MEAN, prefix)
        self.mixer.constants = self.mixer.constants._replace(stack_prior=_STACK_PRIOR)
        prior, drift = np.repeat(_PRIOR, repeats), np.repeat([_DRIFT], repeats, axis=1)
        self._stack = regression.Regressions(prior, drift, np.zeros((2, WIDTH)))
        self.initial_state = {prefix + "stack": self._stack.initial(heads)}
        self.initial_state |= self.mixer.initial_state
        own: dict[str, Any] = {
            "inputs": np.dtype((np.float32, (heads, _INPUTS - BASE))),
            "share": np.dtype(np.float32),
            "actions": np.dtype((np.uint16, (2,))),  # The incumbents', and the contest's.
        }
        self.context_fields = self.mixer.context_fields | prefixed(prefix, own)

    def run(
        self,
        state: KeyedState,
        rows: Rows,
        saved: Mapping[str, Array],
        weighted: Weighted,
        sides: Sides,
    ) -> None:
        """`rows` has the incumbents' decisions, and gets the contest's."""
        events, heads, _ = sides.newcomer.shape
        own, updates = self.prefix, weighted.updates
        inputs, shifts = (
            np.empty((len(rows.slot), heads, _INPUTS)),
            np.zeros((events, heads, WIDTH)),
        )
        batch = ExpertBatch(weighted.for_experts(), inputs, shifts)
        _write_inputs(batch, rows.belief, sides, saved[own + "inputs"])
        coefficients, weights = np.zeros((2, events, WIDTH))
        stack = self._stack._replace(used=coefficients)
        regression.process(batch, stack, state[own + "stack"], regression.NO_LOGITS, _STACK)
        rows, marks = (
            rows._replace(baseline=rows.action.copy()),
            saved[own + baselines.CONTEXT_NAME],
        )
        baselines.mark_rows(updates, rows.belief, rows.costs, rows.baseline, marks)
        self.mixer.run(batch._replace(updates=updates), state, rows, saved, weighted, used=weights)
        decided = updates["row"][updates["label"] == NO_LABEL]
        saved[own + "share"][decided] = _share(weights[decided], coefficients[decided])
        saved[own + "actions"][decided] = np.column_stack([rows.baseline, rows.action])[decided]

    def shares(self, state: KeyedState, slots: slice) -> Floats:
        """The newcomer's part of the weight, in each of these slots."""
        weights = self.mixer.arrays(state).weights[slots, -1]
        return _share(weights, state[self.prefix + "stack"][slots, 0, -1, -1])

    def standing(self, state: KeyedState) -> Standing:
        """Over all slots."""
        slots = slice(state.slots)
        sums = self.mixer.arrays(state).losses[slots, _JUDGED_AT].sum(axis=1)
        labels, total = sums[:, losses.SUM, losses.LABELS], sums.sum(axis=0)
        extra, variance = total[:, losses.FIRST_LOSS + _NEWCOMER]
        share = labels @ self.shares(state, slots) / max(labels.sum(), 1e-9)
        lead = -extra / math.sqrt(1.0 + max(variance, 0.0))
        return Standing(float(labels.sum()), float(lead), float(share))


def parts_of(work: ExpertBatch, experts: tuple[str, ...]) -> Floats:
    """[event, head, part], from what a member's experts have said."""
    events, places = len(work.shifts), [*map(experts.index, _SHIFTS)]
    parts = np.empty((*work.shifts.shape[:2], PARTS))
    parts[:, :, 0], parts[:, :, 1:] = work.inputs[:events, :, BASE], work.shifts[:, :, places]
    return parts


def compile_now() -> None:
    """Or the first swap would hold up decisions for it."""
    parts, beliefs = np.zeros((0, 1, PARTS)), np.zeros((0, 2))
    batch, saved = ExpertBatch(np.zeros(0, UPDATE), parts, parts), parts.astype(np.float32)
    _write_inputs(batch, beliefs, Sides(parts, parts, beliefs), saved)


def _share(weights: Floats, coefficients: Floats) -> Floats:
    by_stack = weights[:, _STACK] * coefficients[:, _ITS].clip(0, 1)
    return np.asarray(weights[:, _NEWCOMER] + weights[:, _MEAN] / 2 + by_stack)


@stage
def _write_inputs(batch: ExpertBatch, beliefs: Floats, sides: Sides, saved: Array) -> None:
    heads = batch.inputs.shape[1]
    for update in batch.updates:
        row = update["row"]
        for head in range(heads):
            kept = saved[row, head]
            if update["label"] == NO_LABEL:
                label, shifts = label_of(head, heads), batch.shifts[row, head]
                kept[0] = base = log_odds(beliefs[row, label])
                for part in range(PARTS):
                    less = 0.0 if part else base
                    kept[_THEIRS - BASE + part] = sides.incumbents[row, head, part] - less
                    kept[_ITS - BASE + part] = sides.newcomer[row, head, part] - less
                shifts[_NEWCOMER] = log_odds(sides.belief[row, label]) - base
                shifts[_MEAN] = (kept[_ITS - BASE] + kept[_ITS - BASE + 1]) / 2
            batch.inputs[row, head, BIAS] = 1.0
            for column in range(BASE, _INPUTS):
                batch.inputs[row, head, column] = kept[column - BASE]

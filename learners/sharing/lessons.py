"""A lesson is a label with all that another partition needs to learn from it."""

from typing import Any

import numpy as np

from learners.adaptive.updates import UPDATE, Weighted
from learners.arrays import Array, Ints
from learners.batch import NO_LABEL, Batch, Rows
from learners.errors import LearnerError
from learners.problem import LeafLayout, Problem
from learners.sharing.model import UNREPORTED, SharedModel
from learners.sharing.routing import NOTE

_ROW_COLUMNS = "scores", "leaves", "has_leaves", "context"
_CONTEXT = "memo_"
_LARGEST = 2.0**53


class Lessons:
    """Writes a shared model's labels as records of one layout, and teaches it such records."""

    def __init__(self, problem: Problem, model: SharedModel) -> None:
        self._problem, self._model = problem, model
        leaves = problem.leaves or LeafLayout(0, ())
        self._context = model.context_fields | dict(model.first.input_fields)
        columns: dict[str, Any] = {
            "update": UPDATE,
            "note": NOTE,
            "events": "<i8",  # Decided in its partition since the lesson before.
            "expert_weight": "<f8",
            "scores": ("<f8", (problem.models, problem.labels)),
            "leaves": (leaves.stored_type, (len(leaves.counts),)),
            "has_leaves": "?",
            "context": "<i4",
            **{_CONTEXT + name: kind for name, kind in self._context.items()},
        }
        if problem.costs.fields:
            columns["regrets"] = "<f8", (problem.labels, problem.actions)
        self.layout = np.dtype(list(columns.items()))
        self._none = np.zeros(0, self.layout)

    def write(self, batch: Batch, weighted: Weighted, notes: Array) -> Array:
        updates, counts = weighted.updates, self._model.state["local_counts"][0]
        if not len(batch.feedback.row):
            counts[UNREPORTED] += len(updates)
            return self._none
        at = np.flatnonzero(updates["label"] != NO_LABEL)
        events = np.diff(at, prepend=-1 - counts[UNREPORTED], append=len(updates)) - 1
        lessons, rows = np.zeros(len(at), self.layout), updates["row"][at]
        lessons["events"], counts[UNREPORTED] = events[:-1], events[-1]
        lessons["update"], lessons["note"] = updates[at], notes[at]
        lessons["expert_weight"] = weighted.for_experts()["weight"][at]
        for name in _ROW_COLUMNS:
            lessons[name] = getattr(batch.rows, name)[rows]
        for name, column in batch.decision_context.items():
            lessons[_CONTEXT + name] = column[rows]
        if weighted.regrets is not None:
            lessons["regrets"] = weighted.regrets[rows]
        return lessons

    def read(self, data: bytes, count: int | None = None) -> Array:
        whole, rest = divmod(len(data), self.layout.itemsize)
        if (
            rest
            or count not in (None, whole)
            or not self._are_sound(np.frombuffer(data, self.layout))
        ):
            raise LearnerError("its lessons cannot be right")
        return np.frombuffer(data, self.layout)

    def joined(self, parts: list[Array]) -> Array:
        """NumPy would compare the layouts, and copy field by field."""
        return (
            parts[0]
            if len(parts) == 1
            else np.frombuffer(b"".join(part.tobytes() for part in parts), self.layout)
        )

    def reordered(self, lessons: Array, order: Ints) -> Array:
        return lessons.view(np.dtype((np.void, lessons.itemsize)))[order].view(self.layout)

    def _are_sound(self, lessons: Array) -> bool:
        """Anyone may have written them, and compiled code checks no index."""
        update, note, scores = lessons["update"], lessons["note"], lessons["scores"]
        labels_fit = (update["label"] >= 0) & (update["label"] < self._problem.labels)
        shares = np.concatenate([scores.ravel(), note["disagreement"], note["mass"]])
        numbers = [update["weight"], update["age"], lessons["events"], lessons["expert_weight"]]
        floats = (name for name in self.layout.names or () if self.layout[name].base.kind == "f")
        numbers += [lessons[name].ravel() for name in floats]
        return bool(
            labels_fit.all()
            and (abs(shares - 0.5) < 0.501).all()
            and (abs(np.concatenate(numbers)) < _LARGEST).all()
            and (lessons["events"] >= 0).all()
            and (update["age"] >= 0).all()
        )

    def teach(self, lessons: Array) -> None:
        if not (count := len(lessons)):
            return
        model, problem, updates = self._model, self._problem, lessons["update"].copy()
        updates["row"] = np.arange(count)
        updates["decided"] = model.decided + lessons["events"].cumsum()
        reals, wholes, by_label = np.zeros(count), np.zeros(count, np.int64), np.zeros((count, 0))
        rows = Rows(
            slot=wholes,
            time=wholes,
            scores=lessons["scores"].copy(),
            leaves=lessons["leaves"].astype(np.uint16, order="C"),
            has_leaves=lessons["has_leaves"].copy(),
            context=lessons["context"].astype(np.int64),
            baseline=wholes,
            costs=problem.costs.matrix[None],
            draw=reals,
            belief=by_label,
            risk=reals,
            probabilities=by_label,
            action=wholes,
            expert=wholes,
            learned_at=reals,
        )
        saved = {name: lessons[_CONTEXT + name].copy() for name in self._context}
        weights = lessons["expert_weight"].copy() if problem.feedback == "chargeback" else None
        regrets = lessons["regrets"].copy() if problem.costs.fields else None
        model.learn(rows, saved, Weighted(updates, weights, regrets), lessons["note"].copy())
        model.decided = updates["decided"][-1]

"""Scored streams in memory, and what `adaptive` and the static threshold cost on them."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from flows.settings.loading import load_settings
from flows.settings.setup import load_setup
from learners.batch import NO_LABEL
from learners.costs import CostModel
from learners.problem import LeafLayout, Problem, mean_scores
from learners.registry import build_learner
from learners.stream import stream_batch
from producers.tables.reader import FeatureSpec, open_table
from producers.tables.timeline import timeline

RATIOS = {"1:1": (1, 1), "5:1": (5, 1), "1:5": (1, 5)}
"""False positive to false negative."""


@dataclass(frozen=True)
class History:
    scores: np.ndarray
    labels: np.ndarray
    """What decisions are charged by. NO_LABEL costs nothing."""
    reported: np.ndarray
    times: np.ndarray
    label_times: np.ndarray
    leaves: np.ndarray | None = None
    layout: LeafLayout | None = None

    def without_leaves(self):
        return replace(self, leaves=None, layout=None)

    def cost_matrices(self):
        classes = self.scores.shape[2]
        if classes > 2:
            return {"0/1": 1 - np.eye(classes)}
        return {name: np.array([[0.0, fp], [fn, 0.0]]) for name, (fp, fn) in RATIOS.items()}

    def adaptive(self, costs):
        model = costs if isinstance(costs, CostModel) else CostModel(costs)
        return build_learner("adaptive", Problem(model, self.scores.shape[1], self.layout))

    def batch(self, learner, part=slice(None), slots=None, **more):
        return stream_batch(
            learner,
            self.scores[part],
            self.reported[part],
            times=self.times[part],
            label_times=self.label_times[part],
            leaves=None if self.leaves is None else self.leaves[part],
            slots=slots,
            **more,
        )

    def rows(self, costs, **more):
        """Adaptive's decisions. `more` goes to `stream_batch`."""
        learner = self.adaptive(costs)
        batch = self.batch(learner, **more)
        learner.process(batch)
        return batch.rows

    def decide(self, costs):
        """Adaptive's actions, and the CPU seconds that they took once compiled."""
        spare, learner = self.adaptive(costs), self.adaptive(costs)
        spare.process(self.batch(spare, slice(10)))
        batch = self.batch(learner)
        started = time.process_time()
        learner.process(batch)
        return batch.rows.action, time.process_time() - started

    def cost_ratio(self, costs, actions, among=True):
        """To the static threshold's, over the labelled events `among` all."""
        static = CostModel(costs).cheapest_actions(mean_scores(self.scores))
        counted = (self.labels != NO_LABEL) & among
        own, usual = (costs[self.labels, taken][counted].sum() for taken in (actions, static))
        return own / usual


def add_table_arguments(parser):
    parser.add_argument("training", type=Path, help="the table that the models were trained on")
    parser.add_argument("stream", type=Path)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--label-delay", help="as in backtest; else the table's label times")
    parser.add_argument("--config", type=Path, help="for the names of columns and labels")


class Tables:
    """Reads the tables of `add_table_arguments` as a backtest would."""

    def __init__(self, arguments):
        self._arguments = arguments
        settings = load_settings(arguments.config, {"models.path": arguments.models})
        self._setup = load_setup(settings)

    @property
    def feature_names(self):
        return list(self._setup.scorer.feature_names)

    def training(self, keep):
        """`keep` of each chunk's features, and all the labels."""
        parts = [(keep(chunk.features), labels) for chunk, labels in self._read("training")]
        kept, labels = zip(*parts, strict=True)
        return kept, np.concatenate(labels)

    def stream(self, keep):
        """`keep` of each chunk's features, and the scored stream."""
        scorer, kept, parts = self._setup.scorer, [], []
        for chunk, labels in self._read("stream"):
            kept.append(keep(chunk.features))
            parts.append((*scorer.score(chunk.features), labels, chunk.times, chunk.label_times))
        scores, leaves, labels, times, label_times = map(np.concatenate, zip(*parts, strict=True))
        return kept, History(scores, labels, labels, times, label_times, leaves, scorer.leaves)

    def _read(self, name):
        scorer, index = self._setup.scorer, self._setup.vocabulary.label_index
        wanted = FeatureSpec(scorer.width, scorer.feature_names, scorer.categories)
        path = getattr(self._arguments, name)
        with open_table(path, self._setup.settings.table, wanted) as table:
            codes = {value: index(value) for value in table.label_values} | {None: NO_LABEL}
            if None in codes.values():
                raise SystemExit(f"{path} has labels that the models do not: {table.label_values}")
            for batch in timeline(table, self._arguments.label_delay):
                if len(batch.events):
                    yield batch.events, np.array([codes[one] for one in batch.events.labels])


def print_row(name, cells):
    shown = (f"{cell:.3f}" if isinstance(cell, float) else cell for cell in cells)
    print(f"{name:<42}" + "".join(f"{cell:>14}" for cell in shown), flush=True)

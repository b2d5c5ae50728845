"""A little invented traffic through an engine that is then thrown away.

A kernel is compiled, or loaded, for the types of its arguments, and only a run tells those.
"""

from dataclasses import replace

import numpy as np

from flows.codecs.codec import Decoded
from flows.processor import MicroBatch, Processor
from flows.settings.setup import Setup
from learners.arrays import Array, Ints
from learners.engine.config import Secrets
from learners.engine.engine import Engine
from learners.engine.inputs import Events, Labels, Timed
from learners.engine.short_path import MOST_STEPS
from learners.sharing.learner import SharedAdaptive
from learners.state.store import MemoryStore

_TIME = 1_700_000_000_000
_KEYS = 2
_MANY = max(48, MOST_STEPS + 1)
"""Too many for the short path, and labels enough for each key to get a learner of its own."""
_BATCHES = (_MANY, 0), (0, _MANY), (_MANY, 1), (1, _MANY), (1, 0), (0, 1), (2, 2)
"""Events and labels. A column of one row, or of none, can have another layout than a longer one."""


def rehearse(setup: Setup) -> None:
    """Calls every kernel that a partition with this setup will. It may log advice."""
    # Whatever is decided on these events, their labels must be learned.
    sampling = setup.engine.sampling._replace(labelled_actions=np.ones(setup.problem.actions, bool))
    setup = replace(setup, engine=replace(setup.engine, sampling=sampling))
    engine = Engine(setup.engine.for_partition(0, 1), MemoryStore(), Secrets("", ""))
    processor = Processor(setup, engine, "", 0)
    lessons: list[Array] = []
    if isinstance(learner := engine.policy.learner, SharedAdaptive):
        learner.on_lessons = lessons.append
    decided = labelled = 0
    for turn, (events, labels) in enumerate(_BATCHES):
        precision = np.float64 if turn % 2 else np.float32
        batch = MicroBatch(
            _records(_events(setup, np.arange(decided, decided + events), precision)),
            _records(_labels(np.arange(labelled, labelled + labels))),
            np.zeros(events, np.int64),
            0,
        )
        processor.process(batch, processor.score(batch))
        decided, labelled = decided + events, labelled + labels
    if isinstance(learner, SharedAdaptive):
        # As from other partitions.
        for some in lessons:
            learner.lessons.teach(some)


def _names(numbers: Ints) -> tuple[list[str], list[str], Ints]:
    return list(map(str, numbers)), list(map(str, numbers % _KEYS)), np.full(len(numbers), _TIME)


def _events(setup: Setup, numbers: Ints, precision: type) -> Events:
    (ids, keys, times), count, problem = _names(numbers), len(numbers), setup.problem
    score = np.nan if setup.scorer else 1 / problem.labels
    return Events(
        ids,
        keys,
        times,
        contexts=np.zeros(count, np.int64),
        features=np.zeros((count, setup.features.width if setup.features else 0), precision),
        scores=np.full((count, setup.score_width), score),
        timestamps=times,
        amounts=np.ones((count, len(problem.costs.fields))) if problem.costs.fields else None,
    )


def _labels(numbers: Ints) -> Labels:
    ids, keys, times = _names(numbers)
    none = np.zeros(len(numbers))
    values, ranks = numbers // _KEYS % 2, none.astype(np.int64)
    return Labels(ids, keys, times, values, none, times, none * np.nan, ranks)


def _records(columns: Timed) -> Decoded[Timed]:
    count = len(columns.ids)
    return Decoded("", np.arange(count), [b""] * count, lambda row: None, columns, {})

"""The shared model as the control log defines it: the same in every partition, at each offset."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
from crc32c import crc32c

from learners.arrays import Array
from learners.errors import LearnerError
from learners.problem import Problem
from learners.sharing.lessons import Lessons
from learners.sharing.model import ONLY_SLOT, SharedModel
from learners.sharing.rounds import Round

NO_SEED = -1, 0
_CACHE_BYTES = 64 << 20

log = logging.getLogger(__name__)


class Common(NamedTuple):
    """A `SharedModel.export`, with its checksum."""

    model: bytes
    checksum: int
    seed: tuple[int, int]
    """The labels and the checksum of the seed that it goes on from."""

    @classmethod
    def of(cls, model: bytes, seed: tuple[int, int] = NO_SEED) -> "Common":
        return cls(model, crc32c(model), seed)


class RoundCache:
    """What the latest rounds led to, so that a process learns each once for all its partitions."""

    def __init__(self) -> None:
        self._results, self._lock = OrderedDict[Hashable, Common](), threading.Lock()

    def get(self, key: Hashable, compute: Callable[[], Common]) -> Common:
        with self._lock:
            if (found := self._results.get(key)) is None:
                found = self._results[key] = compute()
                while len(self._results) > _CACHE_BYTES // len(found.model) + 1:
                    self._results.popitem(last=False)
            return found


class Replica:
    """Learns rounds, in a model that decides nothing."""

    def __init__(self, problem: Problem, cache: RoundCache) -> None:
        self._model, self._cache = SharedModel(problem), cache
        self._lessons, self.blank = Lessons(problem, self._model), Common.of(self._model.export())

    def after(self, before: Common, round: Round) -> Common:
        if not round.reports:
            return before
        taken = [(one.lineage, one.partition, one.first, known) for one, known in round.reports]
        key = before.checksum, before.seed, round.end_offset, *taken
        return self._cache.get(key, lambda: self._learn(before, round))

    def check(self, model: bytes) -> None:
        if len(model) != self._model.size:
            raise LearnerError("the shared model has another size")
        self._model.restore(model)
        self._model.state.check(ONLY_SLOT)

    def _learn(self, common: Common, round: Round) -> Common:
        by_partition: dict[int, list[Array]] = {}
        for report, known in round.reports:
            if report.seed == b"":
                return self.blank
            try:
                if report.seed:
                    common = self._seeded(common, report.seed, report.seed_labels)
                else:
                    lessons = self._lessons.read(report.lessons, report.count)[known:]
                    by_partition.setdefault(report.partition, []).append(lessons)
            except LearnerError as error:
                log.warning(
                    "A control record of partition %d is ignored: %s.", report.partition, error
                )
        parts = [part for _, own in sorted(by_partition.items()) for part in own]
        if not parts:
            return common
        # Each partition's lessons are spread evenly over the round, whichever report came first.
        counts = [sum(map(len, own)) for _, own in sorted(by_partition.items())]
        places = np.concatenate([(np.arange(count) + 0.5) / count for count in counts])
        self._model.restore(common.model)
        joined = self._lessons.joined(parts)
        self._lessons.teach(self._lessons.reordered(joined, places.argsort(kind="stable")))
        return Common.of(self._model.export(), common.seed)

    def _seeded(self, common: Common, model: bytes, labels: int) -> Common:
        self.check(model)
        seed = labels, crc32c(model)
        return Common(model, seed[1], seed) if seed > common.seed else common

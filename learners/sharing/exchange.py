"""One partition's end of the control log.

The partition decides with a working copy of the shared model, which learns its own labels at once.
Beside it, the common model follows the log. Just before an event, the working copy can be made anew
from the common model and the own labels that this lacks. A decision says at which offset that last
happened, which is all that recovery needs.
"""

import logging
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from learners.arrays import Array
from learners.errors import LearnerError
from learners.sharing.learner import SharedAdaptive
from learners.sharing.model import UNREPORTED
from learners.sharing.replica import NO_SEED, Common, Replica, RoundCache
from learners.sharing.rounds import NEVER, Report, Round, Rounds, Schedule, Time
from learners.state.patches import apply_patch, make_patch
from learners.state.records import Count

_MOST_RELEARNED = 4096

log = logging.getLogger(__name__)


class Link(NamedTuple):
    """What ties an engine to the other partitions."""

    partition: int
    partitions: int
    cache: RoundCache
    start: int = 0
    """The offset at which an exchange that is new begins. All partitions have the same."""
    most_seed_bytes: int = 2**62


class SavedExchange(msgspec.Struct):
    """What a snapshot holds of an exchange."""

    lineage: str
    offset: Count
    seen: Count
    schedule: Schedule
    common: bytes
    """As a patch to the working copy."""
    seed: tuple[int, int]
    times: tuple[Time, Time]
    adopted: Count
    lessons: bytes
    next_lesson: Count
    totals: tuple[Count, Count, Count]
    offer: tuple[Count, Count, bytes] | None

    def skip(self) -> None:
        """Past any lessons that were reported after this snapshot, lest new ones pass for them."""
        self.lessons, self.next_lesson = b"", self.next_lesson + 2**40


class Exchange:
    """Reports a learner's lessons, and brings it those of the other partitions."""

    def __init__(
        self, learner: SharedAdaptive, link: Link, lineage: str, saved: SavedExchange | None
    ) -> None:
        self._learner, self._model = learner, learner.model
        self._link, self._lineage = link, lineage
        self.partition = link.partition
        self._replica, working = Replica(learner.problem, link.cache), learner.model.export()
        if not saved or saved.lineage != lineage:
            saved = self._first(working)
        schedule = saved.schedule
        lengths = {len(schedule.next_times), len(schedule.next_lessons), len(schedule.totals)}
        if lengths != {link.partitions}:
            raise LearnerError("its rounds are for another number of partitions")
        self._common = Common.of(apply_patch(working, saved.common), saved.seed)
        self._replica.check(self._common.model)
        self.schedule, self.offset = schedule, saved.offset
        """Both as of the common model."""
        self.seen, self._adopted = saved.seen, saved.adopted
        """The offset and the checksum of the common model behind the working copy."""
        self.rounds, self.received = Rounds(schedule), saved.offset
        self.closed, self.closed_bytes = deque[Round](), 0
        """Those that the common model has yet to learn."""
        self._common_time, self._own_time = saved.times
        self._lessons = [learner.lessons.read(saved.lessons)]
        """The own ones that the common model lacks."""
        self._next_lesson, self._totals, self._offer = saved.next_lesson, saved.totals, saved.offer
        self._reported = 0
        """The number of the first lesson that has not been reported since the start."""
        learner.on_lessons = self._add_lessons

    @property
    def has_news(self) -> bool:
        return self._next_lesson > max(self._reported, self._first_lacking)

    @property
    def others_have_taught(self) -> bool:
        """By the records that it has received, which the working copy may not know of yet."""
        lessons = self.rounds.schedule.next_lessons
        return sum(lessons) > lessons[self.partition]

    def note_time(self, time: int) -> None:
        """Of a message whose labels may be among the next lessons."""
        self._own_time = max(self._own_time, time)

    def reports(
        self,
        next_time: int,
        until: int,
        most_bytes: int,
        *,
        live: bool,
        given_up: Sequence[int] = (),
    ) -> list[Report]:
        """All that is new, and where the partition stands. No label counts as after `until`."""
        lessons, reports = self._own_lessons(), []
        start = self._next_lesson - len(lessons)
        own = Report(self._lineage, self.partition, self._next_lesson, 0, b"", NEVER)
        if self._offer and self._offer[0] >= self._reported:
            number, labels, seed = self._offer
            reports.append(replace(own, first=number, count=1, seed=seed, seed_labels=labels))
        step, time = max(1, most_bytes // lessons.itemsize), min(self._own_time, until)
        for at in range(max(self._reported - start, 0), len(lessons), step):
            part = lessons[at : at + step]
            reports.append(
                replace(own, first=start + at, count=len(part), lessons=part.tobytes(), time=time)
            )
        self._reported, self._own_time = self._next_lesson, NEVER
        events, *labels_and_delays = self._totals
        last = replace(
            reports.pop() if reports else own,
            live=live,
            next_time=next_time,
            given_up=tuple(given_up),
            round=(self.schedule.end, self.schedule.span),
            totals=(events + self._unreported, *labels_and_delays),
        )
        return [*reports, last]

    def receive(self, offset: int, report: Report | None) -> None:
        """Take the log's next record. None stands for one that is no report of this job."""
        self.received = offset + 1
        if (
            not report
            or report.lineage != self._lineage
            or report.partition >= self._link.partitions
        ):
            return
        if round := self.rounds.add(offset, report):
            self.closed.append(round)
            self.closed_bytes += round.size

    def skip_to(self, offset: int) -> None:
        """Go on at this offset, without the records between."""
        self.closed, self.closed_bytes = deque(), 0
        self.rounds, self.received, self.offset = Rounds(self.schedule), offset, offset
        self.seen = min(self.seen, offset)

    def learn_round(self) -> None:
        """The common model learns the oldest closed round. No decision changes by that."""
        self.closed_bytes -= (round := self.closed.popleft()).size
        is_own = all(
            one.partition == self.partition and one.seed is None for one, _ in round.reports
        )
        is_known = is_own and self._common.checksum == self._adopted
        self._common = self._replica.after(self._common, round)
        if is_known:
            # The working copy has learned all of it already.
            self._adopted = self._common.checksum
        self.schedule, self.offset = round.after, round.end_offset
        self._common_time = max(self._common_time, round.time)
        if self._offer and self._offer[0] < self._first_lacking:
            self._offer = None

    def catch_up(self, time: int, next_time: int | None = None) -> None:
        """Learn the rounds whose labels are all from before this time. To keep in step, it stops
        in the round that the `next_time` falls into."""
        while self.closed and self.closed[0].time < time:
            if next_time is not None and next_time < self.schedule.end:
                break
            self.learn_round()

    def adopt_before(self, time: int) -> None:
        """Have the next event decided with the common model, if its labels are all earlier."""
        is_new = self._common.checksum != self._adopted and self.offset != self.seen
        is_due = is_new and not self._offer and self._common_time < time
        self._learner.before_next_event = self._adopt if is_due else None

    def adopt_at(self, offset: int) -> None:
        """Have the next event decided as one was that had seen the log up to this offset."""
        while self.closed and self.closed[0].end_offset <= offset:
            self.learn_round()
        self._learner.before_next_event = (
            self._adopt if self.offset == offset != self.seen else None
        )

    def adopt_now(self) -> None:
        """No decision records this, so a snapshot must follow before the next."""
        if self._common.checksum != self._adopted and not self._offer:
            self._adopt()

    def forget(self) -> None:
        """Have all partitions start the shared model afresh, as this one just has."""
        self._lessons, self._offer = [], (self._next_lesson, 0, b"")
        self._next_lesson += 1

    def close(self) -> None:
        """A learner that is parked must go on as it would after a restart, without peers."""
        self._learner.on_lessons = self._learner.before_next_event = None

    def save(self) -> SavedExchange:
        return SavedExchange(
            self._lineage,
            self.offset,
            self.seen,
            self.schedule,
            make_patch(self._model.export(), self._common.model),
            self._common.seed,
            (self._common_time, self._own_time),
            self._adopted,
            self._own_lessons().tobytes(),
            self._next_lesson,
            self._totals,
            self._offer,
        )

    @property
    def _first_lacking(self) -> int:
        return self.schedule.next_lessons[self.partition]

    @property
    def _unreported(self) -> int:
        return int(self._model.state["local_counts"][0, UNREPORTED])

    def _first(self, working: bytes) -> SavedExchange:
        """Partitions that have learned something already agree on the model with most labels."""
        start, labels = self._link.start, self._model.labels
        schedule = Schedule.first(self._link.partitions)
        offer = (0, labels, working) if labels else None
        common = make_patch(working, self._replica.blank.model)
        adopted = 0 if labels else self._replica.blank.checksum
        if labels and len(working) > self._link.most_seed_bytes:
            log.warning(
                "Partition %d goes on from its own copy of the shared model, which costs more CPU: "
                "the control topic needs a max.message.bytes of %d or more to take it.",
                *(self.partition, 2 * len(working)),
            )
            offer, common, adopted = None, b"", Common.of(working).checksum
        rest = NO_SEED, (NEVER, NEVER), adopted, b"", int(bool(offer)), (0, 0, 0), offer
        return SavedExchange(self._lineage, start, start, schedule, common, *rest)

    def _add_lessons(self, lessons: Array) -> None:
        if len(lessons):
            self._lessons.append(lessons)
            self._next_lesson += len(lessons)
            delays = np.maximum(lessons["note"]["delay"], 0) // 1000
            added = int(lessons["events"].sum()), len(lessons), int(delays.sum())
            self._totals = tuple(map(sum, zip(self._totals, added, strict=True)))  # type: ignore[assignment]

    def _own_lessons(self) -> Array:
        lessons = self._learner.lessons.joined(self._lessons)
        needed = min(self._reported, self._next_lesson - _MOST_RELEARNED)
        lacking = max(self._next_lesson - max(self._first_lacking, needed), 0)
        self._lessons = [lessons[max(len(lessons) - lacking, 0) :]]
        return self._lessons[0]

    def _adopt(self) -> None:
        self._model.restore(self._common.model)
        self._learner.lessons.teach(self._own_lessons()[-_MOST_RELEARNED:])
        self._model.decided += self._unreported
        self.seen, self._adopted = self.offset, self._common.checksum

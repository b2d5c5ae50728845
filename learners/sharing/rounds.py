"""The control log, cut into rounds by a rule that needs nothing but the log.

Live, each report is a round. Over history, where one partition could run months ahead, a round is
a stretch of stream time, and closes once every partition has reported that it is through.
"""

import copy
from typing import Annotated, NamedTuple

import msgspec

from learners.state.records import Count

Time = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
NEVER, NOT_AWAITED = -(2**62), 2**62
_Span = Annotated[int, msgspec.Meta(ge=1, le=2**50)]
_FIRST_SPAN, _USUAL_SPAN = 1000, 60_000
_FEWEST_EVENTS, _USUAL_EVENTS, _EVENTS_BY_PARTITION = 128, 2048, 4096
"""A round costs each partition a batch, so it has _USUAL_EVENTS, or more if those come quickly or
labels take longer anyway. The first are shorter, since a young model learns fast."""
_DELAYS, _AGE_SHARE, _GROWTH, _KEPT = 2, 1 / 4, 4, 0.75
_NEXT_TO_NONE = 1e-9


class Report(msgspec.Struct, frozen=True, omit_defaults=True):
    """A control record: what a partition has learned since its last one, and where it stands."""

    lineage: str
    """Names the models and settings. A report for any others is passed over."""
    partition: Count
    first: Count
    """The number of its first lesson, or of its seed. What comes again is taken once."""
    count: Count
    lessons: bytes
    time: Time
    """None of its labels is dated later."""
    seed: bytes | None = None
    """A whole model to go on from, if no other has more labels. Empty to start afresh."""
    seed_labels: Count = 0
    live: bool = False
    next_time: Time | None = None
    """Of its next message, or NOT_AWAITED. None if another report follows at once."""
    given_up: tuple[Count, ...] = ()
    """The partitions that it has waited for in vain."""
    round: tuple[Time, _Span] = NEVER, 1
    """The end and span of its round, by which a partition that has missed reports catches on."""
    totals: tuple[Count, Count, Count] = 0, 0, 0
    """Its events, its labels, and the sum of their delays in seconds."""


class Schedule(msgspec.Struct):
    """Where the rounds stand at some offset of the log. The lists are by partition."""

    next_times: list[Time]
    next_lessons: list[Count]
    totals: list[tuple[Count, Count, Count]]
    start: Time = NEVER
    end: Time = NEVER + 1
    span: _Span = _FIRST_SPAN
    recent: tuple[float, float, float, float] = 0.0, 0.0, 0.0, 0.0
    """Discounted sums of the rounds' totals and spans."""

    @classmethod
    def first(cls, partitions: int) -> "Schedule":
        return cls([NEVER] * partitions, [0] * partitions, [(0, 0, 0)] * partitions)

    def copy(self) -> "Schedule":
        return Schedule(*map(copy.copy, msgspec.structs.astuple(self)))


class Round(NamedTuple):
    """Reports that are learned together, each with how many of its lessons came before."""

    reports: list[tuple[Report, int]]
    time: int
    end_offset: int
    after: Schedule

    @property
    def size(self) -> int:
        """About how many bytes of memory it takes."""
        lessons = sum(len(report.lessons) for report, _ in self.reports)
        return lessons + 24 * len(self.after.totals) + 1024


class Rounds:
    """Takes the log's reports in order."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule.copy()
        self._open: list[tuple[Report, int]] = []
        self._added = [0, 0, 0]

    def awaited(self) -> list[int]:
        end = self.schedule.end
        return [at for at, time in enumerate(self.schedule.next_times) if time < end]

    def add(self, offset: int, report: Report) -> Round | None:
        """Returns the round that this report closes."""
        schedule, own = self.schedule, report.partition
        if (known := max(schedule.next_lessons[own] - report.first, 0)) < report.count:
            schedule.next_lessons[own] = report.first + report.count
            self._open.append((report, known))
        if report.next_time is None:
            return None
        if report.totals > schedule.totals[own]:
            for at, (now, before) in enumerate(
                zip(report.totals, schedule.totals[own], strict=True)
            ):
                self._added[at] += max(now - before, 0)
            schedule.totals[own] = report.totals
        if is_ahead := report.round[0] > schedule.end:
            schedule.end, schedule.span = report.round
        # One that lags behind the round is not waited for again until it has caught up.
        if report.next_time >= schedule.end:
            schedule.next_times[own] = report.next_time
        for silent in set(report.given_up).intersection(self.awaited()) if report.given_up else ():
            schedule.next_times[silent] = NOT_AWAITED
        soonest = min(schedule.next_times)
        if soonest < schedule.end and not report.live and not is_ahead:
            return None
        return self._close(offset, soonest)

    def _close(self, offset: int, soonest: int) -> Round:
        schedule, reports, self._open = self.schedule, self._open, []
        time = max((report.time for report, _ in reports), default=NEVER)
        if time >= schedule.end:
            schedule.start = schedule.end = time + 1
        elif schedule.end <= soonest < NOT_AWAITED:
            self._choose_span()
            # Whole spans, so that a message which is never decided moves no boundary.
            steps = (soonest - schedule.end) // schedule.span + 1
            schedule.start, schedule.end = soonest, schedule.end + steps * schedule.span
        self._added = [0, 0, 0]
        return Round(reports, time, offset + 1, schedule.copy())

    def _choose_span(self) -> None:
        schedule = self.schedule
        if schedule.start == NEVER:
            return
        added = zip(schedule.recent, (*self._added, schedule.span), strict=True)
        events, labels, delays, span = (_KEPT * old + new for old, new in added)
        schedule.recent = events, labels, delays, span
        each, age = (
            span / max(events, _NEXT_TO_NONE),
            _AGE_SHARE * sum(own[0] for own in schedule.totals),
        )
        wanted = max(_DELAYS * 1000 * delays / max(labels, 1.0), _USUAL_EVENTS * each, _USUAL_SPAN)
        most = min(max(age, _FEWEST_EVENTS), _EVENTS_BY_PARTITION * len(schedule.totals))
        schedule.span = max(int(min(wanted, most * each, _GROWTH * schedule.span, 2**40)), 1)

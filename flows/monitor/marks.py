"""What changed about the job, and where in the events' time, for the charts to mark."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Literal, NamedTuple

from flows.messages import Decision, Progress, Start, Versions
from flows.monitor.job_status import mode_of
from flows.text import moment
from producers.messages.times import EARLIEST, LATEST, duration

MAX_MARKS = 100
"""Of changes, and of restarts. The latest are kept."""
_MAX_PARTITIONS = 1024
_SAME_RESTART = duration("10m")
_LONGEST_VERSION = 64

Kind = Literal["models", "settings", "mode", "restart", "state"]


class Mark(NamedTuple):
    """One change, at a time of the events."""

    time: int
    kind: Kind
    title: str
    detail: str = ""


class _Change(NamedTuple):
    """As one partition's decisions show it."""

    time: int
    part: str
    """Of `Versions`."""
    before: str
    after: str


class Marks:
    """Finds changes in each partition's decisions, and restarts in its `Progress`."""

    def __init__(self) -> None:
        self._last: dict[int, Decision] = {}
        self._changes: dict[int, deque[_Change]] = {}
        self._starts: dict[int, dict[Start, None]] = {}
        self._shadow: dict[str, bool] = {}
        """By the settings' version."""

    def add_decisions(self, decisions: Sequence[Decision]) -> None:
        """Of one partition, in their order."""
        if not decisions or not 0 <= (number := decisions[0].offsets.partition) < _MAX_PARTITIONS:
            return
        for _, same in groupby(decisions, attrgetter("versions")):
            run = list(same)
            if last := self._last.get(number):
                changes = self._changes.setdefault(number, deque(maxlen=MAX_MARKS))
                changes.extend(_changes(last.versions, run[0].versions, _time_between(last, run)))
            self._last[number] = run[-1]
            # A fallback has no scores, and no proposal even in shadow mode.
            if scored := next((one for one in run if one.scores), None):
                settings = scored.versions.settings[:_LONGEST_VERSION]
                self._shadow.pop(settings, None)
                self._shadow[settings] = scored.proposed is not None
                if len(self._shadow) > 2 * MAX_MARKS:
                    del self._shadow[next(iter(self._shadow))]

    def add_progress(self, progress: Mapping[int, Progress]) -> None:
        """By partition."""
        for number, one in progress.items():
            known = self._starts.get(number, {}) | dict.fromkeys(one.starts)
            self._starts[number] = dict.fromkeys(list(known)[-MAX_MARKS:])

    def marks(self) -> list[Mark]:
        """In order of time. A restart that brought a change has only that change's mark."""
        modes = {version: mode_of(shadow, False) for version, shadow in self._shadow.items()}
        starts = list(self._job_starts())[-MAX_MARKS:]
        modes |= {one.settings: mode_of(one.shadow, one.frozen) for _, one in starts}
        # Starts show new settings even before a decision does.
        announced = [
            _Change(time, "settings", before.settings, after.settings)
            for (_, before), (time, after) in pairwise(starts)
            if time is not None and before.settings != after.settings
        ]
        changes = _distinct([*self._changes.values(), announced])[-MAX_MARKS:]
        restarts = (
            Mark(time, "restart", "Restart", f"started {moment(start.time)}")
            for time, start in starts
            if time is not None and not start.changed
        )
        return sorted([*(_mark(change, modes) for change in changes), *restarts])

    def _job_starts(self) -> Iterator[tuple[int | None, Start]]:
        """One for all partitions that started together, and the events' time at that point."""
        every = [(start, number) for number, starts in self._starts.items() for start in starts]
        groups: list[dict[int, Start]] = []
        began = 0
        for start, number in sorted(every, key=lambda each: each[0].time):
            if not groups or number in groups[-1] or start.time - began > _SAME_RESTART:
                groups.append({})
                began = start.time
            groups[-1][number] = start
        for group in groups:
            times = (one.stream_time for one in group.values() if one.stream_time is not None)
            # The latest, since an idle partition's time stands still.
            time = max((time for time in times if EARLIEST <= time <= LATEST), default=None)
            yield time, max(group.values(), key=attrgetter("changed"))


def _distinct(sources: Iterable[Iterable[_Change]]) -> list[_Change]:
    """Partitions meet a change at different times, on a backlog even days apart. So the nth
    change to a version is taken for the same in all, and the earliest time stands."""
    earliest: dict[tuple[str, str, int], _Change] = {}
    for changes in sources:
        seen = Counter[tuple[str, str]]()
        for change in changes:
            seen[to := (change.part, change.after)] += 1
            name = (*to, seen[to])
            earliest[name] = min(earliest.get(name, change), change)
    return sorted(earliest.values())


def _time_between(last: Decision, run: Sequence[Decision]) -> int:
    """That of the run's first decision, unless it is out of line with its neighbours."""
    first = run[0].time
    return sorted([last.time, first, run[1].time if len(run) > 1 else max(last.time, first)])[1]


def _changes(before: Versions, after: Versions, time: int) -> Iterator[_Change]:
    for part in ("job",) if before.job != after.job else ("models", "settings"):
        if (old := getattr(before, part)) != (new := getattr(after, part)):
            yield _Change(time, part, old[:_LONGEST_VERSION], new[:_LONGEST_VERSION])


def _mark(change: _Change, modes: dict[str, str]) -> Mark:
    time, part, before, after = change
    detail = f"{part} {before} to {after}"
    if part == "job":
        return Mark(time, "state", "New state", detail)
    if part == "models":
        return Mark(time, "models", "Models swapped", detail)
    if (old := modes.get(before)) and (new := modes.get(after)) and old != new:
        title = "Went live" if new == "live" else f"{new.capitalize()} mode"
        return Mark(time, "mode", title, f"{old} to {new}")
    return Mark(time, "settings", "Settings changed", detail)

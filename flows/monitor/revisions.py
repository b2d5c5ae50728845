"""Which of a partition's outcomes to count, and when the labels came that others revise."""

from collections.abc import Iterable, Sequence

from flows.messages import Outcome

REMEMBERED = 200_000
"""So many first labels' times are kept, and at most twice as many."""


class Revisions:
    """Passes over repeated outcomes, and revisions of labels that were not read."""

    def __init__(self) -> None:
        self.missed = 0
        """Outcomes that were deleted before they were read."""
        self.left_out = 0
        self._sequences: dict[int, tuple[str, int]] = {}
        self._read_since: dict[int, int | None] = {}
        """By partition, the first label's time. None if that was the job's very first."""
        self._times: dict[int, int] = {}
        self._older_times: dict[int, int] = {}
        self._has_forgotten = False

    def counted(
        self, partition: int, outcomes: Iterable[Outcome]
    ) -> tuple[list[Outcome], list[int]]:
        """The outcomes to count, and the time at which each counts among the recent ones.

        That is when its event's first label came, so a window has all revisions or none.
        """
        if not (fresh := self._unrepeated(partition, outcomes)):
            return [], []
        self._read_since.setdefault(partition, fresh[0].label_time if fresh[0].sequence else None)
        self._remember([each for each in fresh if not each.previous])
        times = [
            self._first_time(partition, each) if each.previous else each.label_time
            for each in fresh
        ]
        kept = [each for each, time in zip(fresh, times, strict=True) if time is not None]
        self.left_out += len(fresh) - len(kept)
        return kept, [time for time in times if time is not None]

    def _remember(self, first: Sequence[Outcome]) -> None:
        if len(self._times) >= REMEMBERED:
            self._has_forgotten = bool(self._older_times)
            self._times, self._older_times = {}, self._times
        self._times |= {hash((each.key, each.id)): each.label_time for each in first}

    def _first_time(self, partition: int, revision: Outcome) -> int | None:
        """For a label that is forgotten, the event's time: a window with that has the label too."""
        name, since = hash((revision.key, revision.id)), self._read_since[partition]
        time = self._times.get(name, self._older_times.get(name))
        if time is None and self._has_forgotten and (since is None or revision.time >= since):
            return revision.time
        return time

    def _unrepeated(self, partition: int, outcomes: Iterable[Outcome]) -> list[Outcome]:
        job, last = self._sequences.get(partition, (None, -1))
        fresh = []
        for outcome in outcomes:
            if outcome.job == job:
                if outcome.sequence <= last:
                    continue
                self.missed += outcome.sequence - last - 1
            job, last = outcome.job, outcome.sequence
            fresh.append(outcome)
        if job is not None:
            self._sequences[partition] = job, last
        return fresh

"""Whether the job is alive and keeps up, from what it commits to its consumer group."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from confluent_kafka import TopicPartition

from flows.codecs.outputs import PROGRESS
from flows.messages import Decision, JobDescription, Progress
from flows.monitor.concerns import Concern
from flows.settings.names import Naming
from flows.settings.tree import Settings
from flows.text import count, percent, span
from learners.engine.counts import LABEL_FATES, job_counts
from producers.messages.times import LATEST, duration

State = Literal[
    "running",
    "behind",
    "starting",
    "partly silent",
    "silent",
    "stopped",
    "no checkpoint",
    "another job",
    "unknown",
]

UNUSED_SHARE, MOST_BEHIND, OLDEST_CHECKPOINT = 0.1, duration("1m"), duration("15m")
"""As in docker/prometheus/alerts.yml."""
UNUSED_FATES = {
    "labels_unmatched": "found no event",
    "labels_expired": "came too late",
    "labels_unknown_value": "had an unknown value",
    "labels_malformed": "could not be read",
}
_LEAST_UNUSED = 10
_SLACK = duration("5s")
"""For a commit to arrive and be read, and for clocks that differ a little."""
_STALE = duration("10s")
_LONGEST_START = duration("2m")
_NAMED_PARTITIONS = 10
_FROM_THE_FUTURE = Concern(
    "The job's clock is ahead",
    "Only its next report can show that it is alive. Set its clock and the monitor's.",
)


class _Heard(NamedTuple):
    progress: Progress
    offset: int
    at: int
    """When it was committed, by the monitor's clock."""
    is_dated: bool
    """Not so for a first one from the future, which may have any age."""


@dataclass(frozen=True)
class Status:
    """The job at one moment. Only the state `running` is good."""

    state: State
    summary: str
    """The state in a few words."""
    concerns: list[Concern] = field(default_factory=list)
    progress: dict[int, Progress] = field(default_factory=dict)
    """The last of each partition, also of a stopped job, but never another job's."""
    recent: list[Progress] = field(default_factory=list)
    """Of those partitions that are alive."""

    @property
    def job(self) -> JobDescription | None:
        return max(self.progress.values(), key=_sent).job if self.progress else None

    @property
    def mode(self) -> str | None:
        return mode_of(job.shadow, job.frozen) if (job := self.job) else None

    @property
    def naming(self) -> Naming | None:
        if not (job := self.job) or not (own := job.names) or len(own.labels) < 2:
            return None
        roles = own.harmless, own.flagging
        return Naming(own.labels, own.models, job.models_version, own.actions, *roles)

    @property
    def baseline(self) -> Literal["static", "threshold", "present_system"] | None:
        if any(one.counts.get("events_with_baseline") for one in self.progress.values()):
            return "present_system"
        if not (job := self.job):
            return None
        return "static" if job.baseline_threshold is None else "threshold"


class JobWatch:
    """Follows the `Progress` of all partitions. Times are epoch milliseconds."""

    def __init__(self, settings: Settings, partitions: int) -> None:
        self._settings, self.partitions = settings, partitions
        self._heard: dict[int, _Heard] = {}
        self._last_decisions: dict[int, Decision] = {}
        self._asked: int | None = None

    def add_decisions(self, decisions: Sequence[Decision]) -> None:
        """Of one partition."""
        if decisions and 0 <= (partition := decisions[-1].offsets.partition) < self.partitions:
            self._last_decisions[partition] = decisions[-1]

    def update(self, committed: Iterable[TopicPartition], now: int) -> None:
        """With the group's offsets in the events topic, each time that Kafka has given them."""
        before, self._heard = self._heard, {}
        for each in committed:
            progress = PROGRESS.one(each.metadata)
            if not progress or not 0 <= (at := _sent(progress)) <= LATEST:
                continue
            if (known := before.get(each.partition)) and known.progress == progress:
                at, is_dated = known.at, known.is_dated
            elif known and self._asked is not None:
                # It came since the last look, whatever the job's clock says.
                at, is_dated = max(at, self._asked), True
            else:
                is_dated = at <= now + _SLACK
            self._heard[each.partition] = _Heard(progress, each.offset, min(at, now), is_dated)
        self._asked = now

    def status(self, now: int) -> Status:
        heard = self._heard
        progress = {number: one.progress for number, one in heard.items()}
        alive = {number: one.progress for number, one in heard.items() if self._is_alive(one)}
        if why := self._why_another_job(alive):
            return _one("another job", self._wrong_group("The group is another job's", why))
        if self._asked is None or now - self._asked > _STALE:
            return Status("unknown", "The job's state is unknown", progress=progress)
        if not heard:
            why = f"no progress for {self._settings.topics.events}, so the job may be down"
            return _one("no checkpoint", self._wrong_group("No checkpoint found", why))
        found = [*self._silence(alive), *_behind(alive)]
        if not all(one.is_dated for one in heard.values()):
            found.append(("unknown", _FROM_THE_FUTURE))
        state, summary = (found[0][0], found[0][1].title) if found else ("running", "Running")
        concerns = [*(one for _, one in found), *_unsaved(alive), *_unused(alive)]
        return Status(state, summary, concerns, progress, list(alive.values()))

    def _is_alive(self, heard: _Heard) -> bool:
        if interval := heard.progress.interval:
            patience = 2 * interval + _SLACK
        else:
            # An earlier version commits only at its checkpoints, which load can put off.
            patience = max(6 * duration(self._settings.job.checkpoint_interval), duration("1m"))
        return heard.progress.phase != "stopped" and self._age(heard) <= patience

    def _age(self, heard: _Heard) -> int:
        return (self._asked or 0) - heard.at

    def _why_another_job(self, alive: dict[int, Progress]) -> str | None:
        topic = self._settings.topics.decisions
        for number, heard in self._heard.items():
            if not (job := heard.progress.job):
                continue
            if job.decisions_topic != topic:
                return f"the progress of a job that writes to {job.decisions_topic}, not {topic}"
            # A new state takes over after the old one's last decision, so that one is no sign.
            last = None if number in alive else self._last_decisions.get(number)
            if last and last.versions.job != job.id and last.offsets.event >= heard.offset:
                return (
                    f"the progress of job {job.id}, but job {last.versions.job} has decided since"
                )
        return None

    def _wrong_group(self, title: str, holds: str) -> Concern:
        return Concern(
            title,
            f"The consumer group {self._settings.kafka.group} has {holds}. Give the monitor the "
            "job's --config, or set BOLTZFLOW_KAFKA_GROUP to the job's kafka.group. Each job "
            "needs a group of its own.",
            level="problem",
        )

    def _silence(self, alive: dict[int, Progress]) -> Iterator[tuple[State, Concern]]:
        if not (missing := [number for number in range(self.partitions) if number not in alive]):
            return
        quiet = [self._heard[number] for number in missing if number in self._heard]
        last = max(quiet, key=lambda one: one.at, default=None)
        since = last.at if last else None
        if last and last.progress.phase == "starting" and self._age(last) < _LONGEST_START:
            detail = (
                "Recovery can take a minute or two. If it has failed instead, its log says why."
            )
            yield "starting", Concern("The job is starting", detail, since=since)
        elif alive:
            title = "Some partitions do not report"
            detail = (
                f"That is {count(len(missing))} of {count(self.partitions)}. Read the log of the "
                f"process that has {_listed(missing)}."
            )
            yield "partly silent", Concern(title, detail, since=since, level="problem")
        elif all(one.progress.phase == "stopped" for one in quiet):
            detail = "It stopped cleanly. No event is decided until it is started again."
            yield "stopped", Concern("The job is stopped", detail, since=since, level="problem")
        else:
            detail = (
                "It has crashed, is stuck or cannot reach Kafka, unless its clock is behind the "
                "monitor's. Read the end of its log."
            )
            yield "silent", Concern("The job seems stopped", detail, since=since, level="problem")


def mode_of(shadow: bool, frozen: bool) -> str:
    return " and ".join(["shadow"] * shadow + ["frozen"] * frozen) or "live"


def _sent(progress: Progress) -> int:
    return progress.time if progress.sent is None else progress.sent


def _one(state: State, concern: Concern) -> Status:
    return Status(state, concern.title, [concern])


def _listed(partitions: Sequence[int]) -> str:
    more = len(partitions) - _NAMED_PARTITIONS
    named = ", ".join(map(str, sorted(partitions)[:_NAMED_PARTITIONS]))
    return f"partition{'s' * (len(partitions) > 1)} {named}" + f" and {more:,} more" * (more > 0)


def _behind(alive: dict[int, Progress]) -> Iterator[tuple[State, Concern]]:
    if slow := {number: one for number, one in alive.items() if one.behind > MOST_BEHIND}:
        events = sum(one.event_lag for one in slow.values())
        detail = (
            f"{count(events)} events wait in {_listed(list(slow))}, which is "
            f"{span(max(one.behind for one in slow.values()))} of work at the present rate. If "
            "that does not fall, add workers or split a busy key."
        )
        yield "behind", Concern("The job is behind", detail, level="problem")


def _unsaved(alive: dict[int, Progress]) -> Iterator[Concern]:
    late = {
        number: one.time
        for number, one in alive.items()
        if one.job and _sent(one) - one.time > OLDEST_CHECKPOINT + one.job.checkpoint_interval
    }
    if late:
        detail = f"The state of {_listed(list(late))} is not being saved. Look at the job's disk."
        yield Concern("Checkpoints have stopped", detail, since=min(late.values()), level="problem")


def _unused(alive: dict[int, Progress]) -> Iterator[Concern]:
    counts = job_counts([one.recent_labels for one in alive.values()])
    # Those that wait for their event have no fate yet.
    read = sum(counts[fate] for fate in LABEL_FATES if fate != "labels_early_waiting")
    unused = sum(counts[fate] for fate in UNUSED_FATES)
    if unused >= _LEAST_UNUSED and unused > UNUSED_SHARE * read:
        why = (f"{count(counts[fate])} {how}" for fate, how in UNUSED_FATES.items() if counts[fate])
        yield Concern(
            "Labels go unused",
            f"That is {percent(unused / read)} of {count(read)} in the last hour: "
            f"{', '.join(why)}. Run `boltzflow check`.",
        )

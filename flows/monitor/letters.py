"""Dead letters by kind, in bounded memory."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from flows.messages import DeadLetter, Progress
from flows.monitor.concerns import Concern
from flows.text import count, percent
from learners.engine.counts import job_counts
from producers.messages.times import duration

MAX_KINDS = 50
OTHERS = "(others)"
DEAD_SHARE = 0.01
"""As in docker/prometheus/alerts.yml."""
_LEAST_DEAD = 5
_REMEMBERED = 100_000
_LONGEST_NAME, _LONGEST_REASON = 256, 1000
_LULL = duration("10m")


@dataclass(frozen=True)
class LetterKind:
    """Events' or labels' letters of one kind, and the latest. Times are of their writing."""

    kind: str
    count: int
    first: int
    last: int
    reason: str
    key: str | None
    """The Kafka key of the message."""
    source: str


class Letters:
    """Counts each dead letter once, though a restart of the job can repeat it."""

    def __init__(self, events_topic: str) -> None:
        self._events_topic = events_topic
        self._kinds: dict[tuple[str, bool], LetterKind] = {}
        self._seen: OrderedDict[int, None] = OrderedDict()
        self._wave: LetterKind | None = None
        """Events' letters of any kind, since the last lull."""

    def add(self, letters: Iterable[DeadLetter], written: Iterable[int]) -> None:
        """`written` are the records' timestamps. Partitions may come in any order."""
        for letter, time in zip(letters, map(int, written), strict=True):
            if self._is_repeat(letter):
                continue
            kind = letter.kind[:_LONGEST_NAME]
            is_event = letter.topic == self._events_topic
            if (kind, is_event) not in self._kinds and len(self._kinds) >= MAX_KINDS:
                kind = OTHERS
            key = letter.key and letter.key[:_LONGEST_NAME].decode(errors="replace")
            texts = letter.reason[:_LONGEST_REASON], key or None, letter.source[-_LONGEST_REASON:]
            one = LetterKind(kind, 1, time, time, *texts)
            self._kinds[kind, is_event] = _joined(self._kinds.get((kind, is_event)), one)
            if is_event:
                if not self._wave or time > self._wave.last + _LULL:
                    self._wave = one
                elif time >= self._wave.first - _LULL:
                    self._wave = _joined(self._wave, one)

    def kinds(self) -> list[LetterKind]:
        """The most recent first."""
        return sorted(self._kinds.values(), key=lambda one: (-one.last, one.kind))

    def concerns(self, recent: Sequence[Progress]) -> Iterator[Concern]:
        """By the job's own counts, which hold whatever part of the topics was read. Labels'
        letters count among the unused labels instead."""
        counts = job_counts([one.recent_events for one in recent])
        dead, decided = counts["events_dead"], counts["events_decided"]
        if dead > DEAD_SHARE * decided and (dead >= _LEAST_DEAD or dead > decided):
            wave = self._wave
            latest = f" The latest is {wave.kind}: {wave.reason.rstrip('.')}." if wave else ""
            yield Concern(
                "Events become dead letters",
                f"That is {percent(dead / (dead + decided))} of {count(dead + decided)} in the "
                f"last ten minutes.{latest} Fix the cause, then run `boltzflow resend`.",
                since=wave.first if wave else None,
                level="problem" if dead > decided else "warning",
            )

    def _is_repeat(self, letter: DeadLetter) -> bool:
        if (source := hash(letter.record_key)) in self._seen:
            return True
        self._seen[source] = None
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        return False


def _joined(known: LetterKind | None, new: LetterKind) -> LetterKind:
    if not known:
        return new
    latest = new if new.last >= known.last else known
    return replace(latest, count=known.count + new.count, first=min(known.first, new.first))

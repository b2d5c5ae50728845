"""Warns when a partition loses messages in bulk, with the number, the cause and what to do.

A few late or stray labels are ordinary, and only show in the counts.
"""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from learners.engine.counters import Counters
from learners.engine.counts import LABEL_FATES, job_counts
from learners.engine.keys import OVERFLOW

Counts = Mapping[str, int]

_EVENTS = ("events_decided", "events_dead")
_SAMPLE = 1000
"""A share is judged over about this many messages, so that a good past cannot hide a bad spell."""
_FIRST_PAUSE, _LONGEST_PAUSE = 60.0, 3600.0
"""Seconds between warnings of one cause. They double while it lasts."""
_EVENT_PATIENCE, _KEY_PATIENCE = 60.0, 10.0
"""Seconds that labels wait for their events before they count as lost; fewer for an unknown key."""
_KEYS_KEPT = 100

log = logging.getLogger(__name__)


class Loss(NamedTuple):
    """One way in which messages are lost or not taken at their word."""

    name: str
    """Of its count."""
    among: tuple[str, ...]
    """The counts of which it is a share."""
    cause: str
    advice: str
    bulk: tuple[tuple[int, float], ...] = ((10, 0.05), (3, 0.5))
    """It is bulk from any of these numbers, if it also has that share."""

    def sentence(self, number: int) -> str:
        return f"{number:,} {self.cause}: {self.advice}."

    def is_bulk(self, number: int, total: int) -> bool:
        return any(number >= max(least, share * total) for least, share in self.bulk)


_RESEND = "the dead-letters topic has the reasons"
_MOST = ((100, 0.5),)

EXPIRED = Loss(
    "labels_expired",
    LABEL_FATES,
    "labels came after ledger.label_window and taught nothing",
    "raise it",
)
EVICTED = Loss(
    "decisions_evicted",
    _EVENTS,
    "decisions left a full ledger before their labels came",
    "raise ledger.max_entries",
)
OVER_KEY_LIMIT = Loss(
    "events_over_key_limit",
    _EVENTS,
    "events had keys beyond ledger.max_keys, and share one learner",
    "raise it, or use fewer keys",
)
KEYS_DROPPED = Loss(
    "keys_dropped",
    _EVENTS,
    "idle keys made way for new ones at ledger.max_keys, and lost what was their own",
    "raise it if such keys come back",
)
UNKNOWN_BASELINE = Loss(
    "events_unknown_baseline",
    _EVENTS,
    "events name a baseline that is none of the actions, so the threshold stands in for it",
    "send one of the actions, or give them your names in decisions.actions",
    ((1, 0.01),),
)
LOSS_IGNORED = Loss(
    "labels_loss_ignored",
    LABEL_FATES,
    "labels have a loss that is negative or above costs.max_amount, and count without it",
    "send the loss as a positive amount, or raise that setting",
    ((1, 0.001),),
)
FEATURES_NOT_KEPT = Loss(
    "events_features_not_kept",
    _EVENTS,
    "events found no room for their features, so retraining and export have a sample",
    "raise retrain.max_megabytes, or shorten ledger.label_window",
)
_WITHOUT_EVENT = Loss(
    "labels_without_event",
    LABEL_FATES,
    "labels have found no event",
    "give a label the id, key and partition of its event, unless that event is a dead letter, "
    "is from before the job's start or is older than twice ledger.label_window",
)
_UNCLAIMED = _WITHOUT_EVENT._replace(
    advice="if their events are neither dead letters nor from before the job's start, see that "
    "labels.id and events.id name the same thing, and that labels have their events' keys, or else "
    'set labels.key = ""'
)
_PARTITIONER = (
    "the key {!r:.100} has labels here but no events; give both the same key, Kafka message key "
    "and partitioner (with librdkafka, partitioner=murmur2_random), or set relay.enabled = true; "
    'if labels do not know the key, set labels.key = ""'
)
_LOSSES = (
    EXPIRED,
    EVICTED,
    OVER_KEY_LIMIT,
    KEYS_DROPPED,
    FEATURES_NOT_KEPT,
    _WITHOUT_EVENT,
    Loss(
        "labels_unmatched",
        LABEL_FATES,
        "labels were dropped while they waited for their events",
        "if the events will still come, raise ledger.early_window or ledger.max_early_labels",
    ),
    Loss("labels_malformed", LABEL_FATES, "labels could not be read", _RESEND),
    Loss(
        "labels_unknown_value",
        LABEL_FATES,
        "labels have a value that the job does not know",
        "name the values in decisions.labels, or say what they mean in labels.values",
    ),
    Loss(
        "labels_not_learned",
        LABEL_FATES,
        "labels gave outcomes but taught nothing",
        "guards.freeze is on, or their decisions are from before a key's reset or by a learner "
        "that is gone, or their key was dropped, or a cost did not give its label away",
    ),
    Loss(
        "events_repeated",
        _EVENTS,
        "events have the id of an earlier one, so their labels repeat or correct its label",
        "if they are new events, give them new ids",
        _MOST,
    ),
    UNKNOWN_BASELINE,
    LOSS_IGNORED,
    Loss(
        "labels_outranked",
        LABEL_FATES,
        "labels were ignored, since a more trusted source had said otherwise",
        "if they are to count, list their source first in feedback.precedence",
        _MOST,
    ),
    Loss(
        "events_filtered",
        (*_EVENTS, "events_filtered"),
        "events were passed over, as tombstones or for events.where",
        "if they are to be decided, change that setting",
        ((100, 1.0),),
    ),
    Loss(
        "labels_filtered",
        (*LABEL_FATES, "labels_broadcast"),
        "labels were passed over, as tombstones or for labels.where",
        "if they are to count, change that setting",
        ((100, 1.0),),
    ),
    Loss("events_dead", _EVENTS, "events could not be decided", _RESEND),
    Loss(
        "times_in_seconds",
        _EVENTS + LABEL_FATES,
        "times look like epoch seconds, and are published as dates in 1970",
        "send epoch milliseconds or ISO 8601, or set time_unit under [events] or [labels]",
        ((1, 0.05),),
    ),
    Loss(
        "events_clock_waited",
        _EVENTS,
        "events did not move the stream clock, as it had been ahead of their times",
        "timers follow the later messages, and wait while none come; if those were dated wrongly, "
        "start a new --state with --take-over and --warm-start OLD_STATE",
        _MOST,
    ),
    Loss(
        "events_dated_elsewhere",
        _EVENTS,
        "events are dated over an hour from their records on a live partition",
        "timers count them at the records' timestamps; to replay history, use a new state folder "
        "and new topics",
        _MOST,
    ),
)


@dataclass
class _Tally:
    """One loss's count and total when it was last said or found ordinary."""

    number: int
    total: int
    said: int = 0
    due: bool = False
    """It was bulk during a pause. Good traffic since then must not dilute it."""
    quiet_until: float = -_LONGEST_PAUSE
    pause: float = _FIRST_PAUSE


class LossLog:
    """Logs one partition's losses since it had the counts `start`."""

    def __init__(
        self, partition: int, start: Counts, seconds: Callable[[], float] = time.monotonic
    ) -> None:
        self._partition, self._seconds = partition, seconds
        self._start = counts = _with_derived(start)
        self._tallies = {loss: _Tally(counts[loss.name], _total(loss, counts)) for loss in _LOSSES}
        self._past = deque[tuple[float, Counts]]([(seconds(), counts)])
        self._label_keys = set[str]()
        """Some that no event has had."""

    def note_keys(
        self, of_labels: list[str], of_events: Container[str], some_dropped: bool = False
    ) -> None:
        """`of_events` has each key that an event has had, unless some were pooled or dropped."""
        if not of_labels and not self._label_keys:
            return
        if some_dropped or OVERFLOW in of_events:
            self._label_keys.clear()
            return
        self._label_keys = {key for key in self._label_keys if key not in of_events}
        if of_labels and (room := _KEYS_KEPT - len(self._label_keys)):
            self._label_keys.update(
                islice({key for key in of_labels if key not in of_events}, room)
            )

    def report(self, current: Counts, final: bool = False) -> None:
        """The `final` report waits for nothing, and also gives the losses that were ordinary."""
        now, counts, ordinary = self._seconds(), _with_derived(current), []
        for loss, tally in self._tallies.items():
            count, total = counts[loss.name], _total(loss, counts)
            if loss is _WITHOUT_EVENT and not final:
                count, total = self._long_waiting(now, counts)
            number = count - tally.number
            tally.due = number > 0 and (tally.due or loss.is_bulk(number, total - tally.total))
            if not tally.due:
                if total - tally.total >= _SAMPLE:
                    tally.number, tally.total = count, total
                    if now >= tally.quiet_until + _LONGEST_PAUSE:
                        tally.pause = _FIRST_PAUSE
            elif final or now >= tally.quiet_until:
                log.warning("Partition %d: %s", self._partition, self._sentence(loss, number))
                tally.number, tally.total, tally.said = count, total, tally.said + number
                tally.quiet_until, tally.due = now + tally.pause, False
                tally.pause = min(2 * tally.pause, _LONGEST_PAUSE)
            if final and (unsaid := count - self._start[loss.name] - tally.said) > 0:
                ordinary.append(f"{unsaid:,} {loss.cause}")
        if ordinary:
            log.info("Partition %d, in this run: %s.", self._partition, "; ".join(ordinary))

    def _long_waiting(self, now: float, counts: Counts) -> tuple[int, int]:
        """Of the labels read a while ago, how many are still without an event, and their total."""
        self._past.append((now, counts))
        patience = _KEY_PATIENCE if self._label_keys else _EVENT_PATIENCE
        while self._past[1][0] <= now - patience:
            self._past.popleft()
        then = self._past[0][1]
        met_since = counts["labels_early_matched"] - then["labels_early_matched"]
        left = max(without_event(then) - met_since, without_event(self._start))
        return min(left, without_event(counts)), _total(_WITHOUT_EVENT, then)

    def _sentence(self, loss: Loss, number: int) -> str:
        if loss is _WITHOUT_EVENT and self._label_keys:
            loss = loss._replace(advice=_PARTITIONER.format(min(self._label_keys)))
        return loss.sentence(number)


class BroadcastLossLog:
    """Warns of relayed labels that no partition has matched, which none can tell alone."""

    def __init__(self, start: Sequence[Counts]) -> None:
        self._said = self._numbers(start)

    def report(self, partitions: Sequence[Counts]) -> None:
        now = self._numbers(partitions)
        number, total = (new - old for new, old in zip(now, self._said, strict=True))
        if _UNCLAIMED.is_bulk(number, total):
            log.warning("%s", _UNCLAIMED.sentence(number))
            self._said = now
        elif total >= _SAMPLE:
            self._said = now

    @staticmethod
    def _numbers(partitions: Sequence[Counts]) -> tuple[int, int]:
        counts = job_counts(partitions)
        return counts["labels_unmatched"], _total(_UNCLAIMED, counts)


def without_event(counts: Counts | Counters) -> int:
    """How many labels wait for their event, or have given up."""
    return counts["labels_early_waiting"] + counts["labels_unmatched"]


def _with_derived(given: Counts) -> Counter[str]:
    counts = Counter(given)
    counts[_WITHOUT_EVENT.name] = without_event(counts)
    # Selective feedback and chargebacks ignore those by design.
    counts["labels_not_learned"] -= counts["labels_unsolicited"]
    return counts


def _total(loss: Loss, counts: Counts) -> int:
    return sum(counts[name] for name in loss.among)

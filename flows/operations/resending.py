"""Send dead letters back to the topic and partition that they came from.

Two records prevent a second sending, and either is enough: a topic of receipts, and bookmarks in a
consumer group's offset metadata. Bookmarks need no topic of their own, but they expire.
"""

from collections import Counter
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field
from itertools import compress, takewhile

import msgspec

from flows.codecs.outputs import DEAD_LETTERS, DeadLetter, OutputDecoder
from flows.kafka.consumer import Partition, offset_of
from flows.kafka.topic_reader import TopicReader
from flows.operations.receipts import Receipts, open_receipts
from flows.settings.tree import Settings
from producers.kafka.sender import Record, Sender
from producers.kafka.topics import batch_bytes

_BOOKMARKS = OutputDecoder(dict[str, int])
_SHOWN_CUT_OFF = 20


@dataclass
class Resent:
    """What `resend` did with the dead letters, counted by their kind."""

    sent: Counter[str] = field(default_factory=Counter)
    sent_before: Counter[str] = field(default_factory=Counter)
    not_chosen: Counter[str] = field(default_factory=Counter)
    cut_off: Counter[str] = field(default_factory=Counter)
    foreign: int = 0
    """Records that are no dead letter from this job's input topics."""
    first_cut_off: list[DeadLetter] = field(default_factory=list)


def resend_letters(settings: Settings, kinds: Collection[str], *, dry_run: bool) -> Resent:
    """With no `kinds`, letters of every kind are sent."""
    kafka, topics, result = settings.kafka, settings.topics, Resent()
    names = (topics.dead_letters, topics.events, *settings.label_topics)
    with (
        closing(TopicReader(kafka, names, f"{kafka.group}-resend")) as reader,
        open_receipts(settings, writable=not dry_run) as receipts,
        closing(Sender(kafka, batch_bytes(kafka, names[1:]), linger_ms=5)) as sender,
    ):
        inputs = {partition for topic in names[1:] for partition in reader.partitions(topic)}
        saved = {each.partition: each.metadata for each in reader.committed(topics.dead_letters)}
        # Fixed first, so that a message that fails again is not resent in a loop.
        extents = reader.extents(topics.dead_letters)
        selector = _Selector(inputs, kinds, receipts, result)
        for partition, offsets in extents.items():
            bookmarks = _BOOKMARKS.one(saved.get(partition.number)) or {}
            for batch in reader.read(partition, offsets):
                letters, records = DEAD_LETTERS.many(batch)
                result.foreign += len(batch) - len(letters)
                by_offset = dict(zip(map(offset_of, records), letters, strict=True))
                due, sent = selector.select(by_offset, bookmarks)
                if dry_run:
                    continue
                arrived = sender.deliver(list(map(_record, due.values())))
                sent += compress(due.values(), arrived)
                for offset, _ in zip(due, takewhile(bool, arrived), strict=False):
                    bookmarks[due[offset].kind] = offset + 1
                try:
                    receipts.add(sent)
                finally:
                    if bookmarks:
                        text = msgspec.json.encode(bookmarks).decode()
                        reader.commit(partition, max(bookmarks.values()), text)
                sender.flush()
    return result


@dataclass
class _Selector:
    """Selects the letters to send, and counts every letter in `result`."""

    inputs: set[Partition]
    kinds: Collection[str]
    receipts: Receipts
    result: Resent
    seen: set[str] = field(default_factory=set)

    def select(
        self, letters: dict[int, DeadLetter], bookmarks: dict[str, int]
    ) -> tuple[dict[int, DeadLetter], list[DeadLetter]]:
        """The letters to send, by offset, and those that the bookmarks show as sent.

        `bookmarks` has, by kind, the offset below which letters have been sent.
        """
        result, due, bookmarked = self.result, {}, []
        for offset, letter in letters.items():
            kind = letter.kind
            if (letter.topic, letter.partition) not in self.inputs:
                result.foreign += 1
                continue
            # A restart of the job can repeat a letter.
            if letter.record_key in self.seen:
                continue
            self.seen.add(letter.record_key)
            whole = len(letter.message) >= letter.length
            if passed := whole and offset < bookmarks.get(kind, 0):
                bookmarked.append(letter)
            if self.kinds and kind not in self.kinds:
                result.not_chosen[kind] += 1
            elif not whole:
                result.cut_off[kind] += 1
                if len(result.first_cut_off) < _SHOWN_CUT_OFF:
                    result.first_cut_off.append(letter)
            elif passed or letter in self.receipts:
                result.sent_before[kind] += 1
            else:
                result.sent[kind] += 1
                due[offset] = letter
        return due, bookmarked


def _record(letter: DeadLetter) -> Record:
    # It is the time of a message that carries none.
    timestamp = letter.timestamp if letter.timestamp >= 0 else None
    return Record(
        letter.source, letter.topic, letter.key, letter.message, letter.partition, timestamp
    )

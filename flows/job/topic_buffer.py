"""One topic's messages, fetched and decoded, until their turn in the merge comes."""

from typing import Generic

import numpy as np
from confluent_kafka import Message

from flows.codecs.codec import Decoded
from flows.codecs.decoding import Rejection
from flows.codecs.mapping.batches import Decode, decode_translated
from flows.codecs.mapping.translator import Translator
from flows.codecs.schemas import RegistryUnavailable
from flows.job.merging import (
    HANDFUL,
    LOOKAHEAD,
    are_all_live,
    are_live,
    beside_live_traffic,
    merge_times,
)
from flows.job.outage import RegistryOutage
from flows.kafka.consumer import offset_of
from flows.kafka.reader import Reader
from learners.arrays import Bools, Ints
from learners.engine.inputs import Timed, selected
from producers.messages.times import EARLIEST

_FEW = 4 * LOOKAHEAD
"""Up to this many are topped up, since the look-ahead would hold back much of so small a rest."""


class TopicBuffer(Generic[Timed]):
    """One partition of one input topic, read and decoded ahead of the merge."""

    _messages: list[Message]
    _values: list[bytes]
    _translated: list[bytes]
    _head: int
    _columns: Timed
    _rejections: dict[int, Rejection]
    _offsets: Ints
    _timestamps: list[int]
    _usable: Bools | None
    """None if all are, and their times are in order."""
    _nothing: Decoded[Timed]
    _times: Ints | None
    """For the merge, once it has asked."""
    _doubted: Ints | None
    """The records' timestamps, if any message is dated elsewhere."""
    _judged_at: int

    def __init__(
        self, reader: Reader, decode: Decode[Timed], translator: Translator | None, batch: int
    ) -> None:
        self.reader, self._translator, self._batch = reader, translator, batch
        self._outage = RegistryOutage(f"Partition {reader.partition} of {reader.topic}")
        self._decode: Decode[Timed] = decode
        self.position = reader.next
        """One past the last message taken."""
        self.last_read: tuple[int, int] | None = None
        """That message's offset and leader epoch."""
        self.present = EARLIEST
        """The latest timestamp of a live record, among those fetched."""
        self._latest = EARLIEST
        self._clear()

    def __len__(self) -> int:
        return len(self._messages) - self._head

    @property
    def offsets(self) -> Ints:
        return self._offsets[self._head :]

    @property
    def next_timestamp(self) -> int:
        return self._timestamps[self._head]

    @property
    def lag(self) -> int:
        return max(0, self.reader.high - self.reader.next) + len(self)

    @property
    def resume_offset(self) -> int:
        """Past offsets that hold no message, so that retention of those is not taken for a loss."""
        return int(self.offsets[0]) if len(self) else max(self.position, self.reader.passed())

    def times(self, at_end: bool, present: int) -> Ints:
        """Of the messages that have enough behind them for their times to be judged. `present` is
        that of the other topic."""
        if self._times is None or (self._doubted is not None and present > self._judged_at):
            times = self._columns.times
            if self._doubted is not None and present > EARLIEST:
                times = beside_live_traffic(times, self._doubted, present)
            if self._usable is not None or times is not self._columns.times:
                usable = np.ones(len(times), bool) if self._usable is None else self._usable
                times = merge_times(times, usable)
            self._times, self._judged_at = times, present
        return self._times[self._head : None if at_end else -LOOKAHEAD]

    def refill(self, seconds: float = 0) -> None:
        if len(self) > _FEW or self._outage.pauses(seconds):
            return
        if fetched := self.reader.fetch(self._batch, seconds):
            try:
                # Decoding a few messages twice costs less than joining wide columns.
                self._load(self._messages[self._head :] + fetched)
                self._outage.note_answer()
            except RegistryUnavailable as error:
                self.reader.unread(fetched)
                self._outage.note_failure(error)

    def decode_with(self, decode: Decode[Timed], translator: Translator | None) -> None:
        """Also the messages that wait."""
        self._decode, self._translator = decode, translator
        self.reader.unread(self._messages[self._head :])
        self._clear()

    def catch_up(self) -> bool:
        """Refill, and say whether that reached the end as it was before. Under steady traffic
        the present end has always moved on, and the newest messages would wait a batch more."""
        high = self.reader.high
        self.refill()
        return self.reader.has_reached(high)

    def take(self, count: int) -> Decoded[Timed]:
        return self._take(count) if count else self._nothing

    def _take(self, count: int) -> Decoded[Timed]:
        first, self._head = self._head, self._head + count
        rows, messages = slice(first, self._head), self._messages
        columns = self._columns if count == len(messages) else selected(self._columns, rows)
        rejections, times, out_of_order = {}, columns.times, 0
        if self._usable is not None:
            usable = self._usable[rows]
            rejected, times = np.flatnonzero(~usable).tolist(), times[usable]
            rejections = {row: self._rejections[first + row] for row in rejected}
            out_of_order = int(np.count_nonzero(times[1:] < times[:-1]))
        if len(times):
            out_of_order, self._latest = (
                out_of_order + (times.item(0) < self._latest),
                times.item(-1),
            )
        if count:
            last = messages[self._head - 1]
            self.position, epoch = offset_of(last) + 1, last.leader_epoch()
            self.last_read = None if epoch is None else (self.position - 1, epoch)
        records = self._offsets[rows], self._values[rows], lambda row: messages[first + row].key()
        more = out_of_order, self.reader.partition, self._translated[rows]
        return Decoded(self.reader.topic, *records, columns, rejections, *more)

    def _clear(self) -> None:
        self._load([])
        self._nothing = self._take(0)

    def _load(self, messages: list[Message]) -> None:
        timestamps = self.reader.timestamps_of(messages)
        timestamp = timestamps.__getitem__
        values: list[bytes] = [message.value() or b"" for message in messages]
        translated = values
        if self._translator:
            translations = self._translator.each(values, messages)
            decoded = decode_translated(
                self._decode, self._translator.noun, translations, timestamp
            )
            translated = [one.message for one in translations]
        else:
            decoded = self._decode(values, timestamp)
        self._messages, self._head, self._values = messages, 0, values
        self._translated, (self._columns, self._rejections) = translated, decoded
        self._offsets, self._timestamps = _offsets(messages), timestamps
        self._times = self._usable = self._doubted = None
        self._judge_times()

    def _judge_times(self) -> None:
        times, timestamps = self._columns.times, self._columns.timestamps
        assert timestamps is not None
        if len(times) <= HANDFUL and not self._rejections:
            own: list[int] = times.tolist()
            stamps: list[int] = timestamps.tolist()
            if own == sorted(own) and are_all_live(own, stamps):
                self.present = max([self.present, *stamps])
                return
        usable, live = np.ones(len(times), bool), are_live(times, timestamps)
        if self._rejections:
            usable[list(self._rejections)] = False
        if self._rejections or (times[1:] < times[:-1]).any():
            self._usable = usable
        self._doubted = None if live.all() else timestamps
        self.present = int(timestamps[live & usable].max(initial=self.present))


def _offsets(messages: list[Message]) -> Ints:
    if messages:
        first, last = offset_of(messages[0]), offset_of(messages[-1])
        if last - first == len(messages) - 1:
            return np.arange(first, last + 1)
    return np.fromiter(map(offset_of, messages), np.int64, len(messages))

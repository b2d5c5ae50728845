"""Find what the topics say about one event."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

import msgspec
from confluent_kafka import Message

from flows.engine.decoding import identity_of
from flows.monitor.outputs import (
    DEAD_LETTERS,
    DECISIONS,
    OUTCOMES,
    DeadLetter,
    Decision,
    Outcome,
)
from flows.monitor.reader import Place, Reader
from flows.settings.tree import Settings
from producers.kafka.topics import partition_of
from producers.messages.formats import DEFAULT_KEY

FIRST_WINDOW = 20_000
_GROWTH = 4


@dataclass(frozen=True)
class History:
    decisions: list[Decision]
    outcomes: list[Outcome]
    """The last revision under each key."""
    letters: list[DeadLetter]
    unsearched: int
    """Older decisions that were not looked at."""


def find_history(
    settings: Settings,
    event_id: str,
    key: str | None = None,
    *,
    everything: bool = False,
    advance: Callable[[int], None] = lambda _: None,
) -> History:
    """Search from the newest messages back, until the first find or through `everything`."""
    topics = settings.topics

    def wanted(found_id: str, found_key: str) -> bool:
        return found_id == event_id and key in (None, found_key, found_key.rpartition("#")[0])

    outputs = (topics.decisions, topics.outcomes, topics.dead_letters)
    with closing(Reader(settings.kafka, outputs)) as reader:
        search = _Search(reader, msgspec.json.encode(event_id), advance)
        everywhere = reader.places(topics.decisions)
        # The key's own partition is only the likeliest: messages may be keyed some other way.
        likely = [] if key is None else [everywhere.pop(partition_of(key, len(everywhere)))]
        decisions: list[Decision] = []
        unsearched = search.add(likely) + search.add(everywhere)
        for places in (likely, everywhere):
            if everything or not decisions:
                for records, searched in search.backwards(places):
                    found = DECISIONS.many(records)[0]
                    decisions[:0] = [each for each in found if wanted(each.id, each.key)]
                    unsearched -= searched
                    if decisions and not everything:
                        break

        outcomes: dict[tuple[int, str], Outcome] = {}
        for partition, own_key in {(each.offsets.partition, each.key) for each in decisions}:
            search.add([place := (topics.outcomes, partition)])
            for records, _ in search.backwards([place]):
                found_outcomes = OUTCOMES.many(records)[0]
                if own := [o for o in found_outcomes if (o.id, o.key) == (event_id, own_key)]:
                    outcomes[partition, own_key] = own[-1]
                    break

        letters = {
            (letter.topic, letter.partition, letter.offset): letter
            for letter in _letters(reader, topics.dead_letters, advance)
            if (identity := identity_of(letter.message))
            and wanted(str(identity.id), str(identity.key or DEFAULT_KEY))
        }
    return History(decisions, list(outcomes.values()), list(letters.values()), unsearched)


class _Search:
    """Looks for bytes, so that only the few messages that hold them need decoding."""

    def __init__(self, reader: Reader, needle: bytes, advance: Callable[[int], None]) -> None:
        self._reader, self._needle, self._advance = reader, needle, advance
        self._left: dict[Place, range] = {}

    def add(self, places: Iterable[Place]) -> int:
        extents = {place: self._reader.extent(place) for place in places}
        self._left |= extents
        return sum(map(len, extents.values()))

    def backwards(self, places: list[Place]) -> Iterator[tuple[list[Message], int]]:
        """Matching records and the number searched, for ever longer and older stretches."""
        window, needle = FIRST_WINDOW, self._needle
        while any(self._left[place] for place in places):
            matches, searched = [], 0
            for place in places:
                stretch, self._left[place] = (
                    self._left[place][-window:],
                    self._left[place][:-window],
                )
                for batch in self._reader.read(place, stretch):
                    matches += [record for record in batch if needle in (record.value() or b"")]
                    self._advance(len(batch))
                searched += len(stretch)
            yield matches, searched
            window *= _GROWTH


def _letters(reader: Reader, topic: str, advance: Callable[[int], None]) -> Iterator[DeadLetter]:
    for place in reader.places(topic):
        for batch in reader.read(place, reader.extent(place)):
            yield from DEAD_LETTERS.many(batch)[0]
            advance(len(batch))

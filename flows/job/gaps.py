"""Finds where the topics no longer hold what a checkpoint stands on."""

from typing import Literal, NamedTuple

from flows.kafka.broker import Broker, source_role
from flows.kafka.consumer import Partition
from flows.state.position import Position, SourceOffsets

_CAUSES = {
    "retention": "retention has passed it, and the topic begins at {:,}",
    "truncated": "the topic has lost its records from {:,} on, as in an unclean leader election",
    "recreated": "the topic was deleted and made anew",
    "shorter": "the topic ends at {:,}, so it has lost records or was made anew",
}


class Gap(NamedTuple):
    """An offset that its topic does not have, or has given to another record."""

    cause: Literal["retention", "truncated", "recreated", "shorter"]
    """`shorter` is one of the two before it, where there is no topic id to tell which."""
    nearest: int
    """The closest offset from which nothing is read twice, and nothing new is passed over."""
    text: str


def gaps_at(broker: Broker, partition: int, at: Position) -> dict[str, Gap]:
    """By role."""
    found = {role: _gap(broker, role, partition, own, at) for role, own in at.offsets.items()}
    return {role: gap for role, gap in found.items() if gap}


def source_gaps(broker: Broker, offsets: SourceOffsets, at: Position) -> dict[Partition, Gap]:
    """In the topics that the relay reads. `at` has their ids."""
    found = {
        where: _gap(broker, source_role(where.topic), where.number, offset, at)
        for where, offset in broker.source_places(offsets).items()
    }
    return {where: gap for where, gap in found.items() if gap}


def _gap(broker: Broker, role: str, partition: int, offset: int, at: Position) -> Gap | None:
    topic, partition = broker.place(role, partition)
    first, end = broker.extent(topic, partition)
    then, now = at.topic_ids.get(role), broker.topic_ids.get(role)

    def gap(cause: Literal["retention", "truncated", "recreated", "shorter"], edge: int) -> Gap:
        where = f"the state stands at offset {offset:,} in partition {partition} of {topic}"
        nearest = first if cause == "shorter" else edge
        return Gap(cause, nearest, f"{where}, but {_CAUSES[cause].format(edge)}")

    if then and now and then != now:
        return gap("recreated", first)
    if offset < first:
        return gap("retention", first)
    if role in at.last_read:
        last, epoch = at.last_read[role]
        if (kept := broker.log_end(topic, partition, epoch)) and first <= kept.offset <= last:
            return gap("truncated", kept.offset)
    # The high watermark can lag behind what an earlier leader had shown.
    if offset > end and offset > (end := broker.settled_end(topic, partition)):
        return gap("truncated" if then and now else "shorter", end)
    return None

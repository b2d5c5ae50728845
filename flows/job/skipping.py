"""Moves a stopped job past what it can neither read nor recover. Only an operator asks for it."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing

from msgspec.structs import replace

from flows.job.recovery import gone_offset, outcomes_sent, recorded_by
from flows.kafka.broker import Broker
from flows.settings.tree import Settings
from flows.state.checkpoint import Checkpoint, commit, lock
from flows.state.folder import StateFolder
from flows.state.position import Position
from producers.kafka.topics import ensure_topics

_DECISIONS_SEARCHED = 10_000


def skip_ahead(
    settings: Settings, state: StateFolder, named: Collection[int]
) -> Iterator[tuple[int, Position, Position]]:
    """Moves the partitions with an offset that is gone, and those named. The others can recover.

    Yields each, with where it stood and where it stands.
    """
    identity = state.identity()
    settings = replace(settings, topics=replace(settings.topics, **identity.topics))
    ensure_topics(settings.kafka, settings.topics, create=())
    with ExitStack() as stack, closing(Broker(settings)) as broker:
        for number in range(identity.partitions):
            stack.enter_context(lock(state.partition(number)))
        for number, checkpoint in state.checkpoints().items():
            before, saved = checkpoint.position, checkpoint.decider
            if number not in named and not gone_offset(broker, settings.topics, number, before):
                continue
            checkpoint.position = _reachable(settings, broker, identity.job, number, checkpoint)
            sent = outcomes_sent(broker, settings.topics, identity.job, number)
            saved.outcomes = max(saved.outcomes, sent)
            commit(state.partition(number), checkpoint, [])
            yield number, before, checkpoint.position


def _reachable(
    settings: Settings, broker: Broker, job: str, partition: int, checkpoint: Checkpoint
) -> Position:
    """Past the last decision on the topic and the labels before it, so that none comes twice."""
    topics, events, labels = settings.topics, checkpoint.position.events, checkpoint.position.labels
    for message in broker.last_messages(topics.decisions, partition, _DECISIONS_SEARCHED):
        if decision := recorded_by(job, message):
            events = max(events, decision.offsets.event + 1)
            labels = max(labels, decision.offsets.label)

    def within(topic: str, offset: int) -> int:
        first, end = broker.extent(topic, partition)
        return offset if first <= offset <= end else first

    decisions = broker.extent(topics.decisions, partition)[1]
    return Position(within(topics.events, events), within(topics.labels, labels), decisions)

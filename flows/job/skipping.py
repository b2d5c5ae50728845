"""Moves a stopped job past what it can neither read nor recover. Only an operator asks for it."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing

from msgspec.structs import replace

from flows.job.gaps import Gap, gaps_at
from flows.job.published import Published, Recorded
from flows.kafka.broker import Broker
from flows.settings.tree import Settings
from flows.state.checkpoint import commit, lock
from flows.state.folder import StateFolder
from flows.state.position import Position
from learners.engine.snapshot import EngineSnapshot
from producers.kafka.topics import ensure_topics, partition_counts


def skip_ahead(
    settings: Settings, state: StateFolder, named: Collection[int]
) -> Iterator[tuple[int, Position, Position]]:
    """Moves the partitions with a gap, and those named. The others can recover.

    Yields each, with where it stood and where it stands.
    """
    identity, topics = state.identity(), replace(settings.topics, **state.identity().topics)
    ensure_topics(settings.kafka, topics, create=())
    state.upgrade()
    shares = any(one.engine.exchange for one in state.checkpoints().values())
    has_control = shares and partition_counts(settings.kafka, [topics.control_name])
    with ExitStack() as stack, closing(Broker(replace(settings, topics=topics))) as broker:
        for number in range(identity.partitions):
            stack.enter_context(lock(state.partition(number)))
        control = broker.extent(topics.control_name, 0) if has_control else (0, 0)
        for number, checkpoint in state.checkpoints().items():
            before, saved = checkpoint.position, checkpoint.engine
            gaps = gaps_at(broker, topics, number, before)
            published = Published(broker, topics, number)
            if not (gaps or number in named or _lacks_control(control, saved, published)):
                continue
            last = published.last_decision(search_all=not _recreated(gaps, "events"))
            events, labels = _input_offsets(before, gaps, last, identity.job)
            checkpoint.position = Position(
                broker.nearest(topics.events, number, events),
                broker.nearest(topics.labels, number, labels),
                published.decisions_end,
                broker.topic_ids,
            )
            if outcome := published.last_outcome(identity.job, other_writers=True):
                saved.outcomes = max(saved.outcomes, outcome.sequence + 1)
            if saved.exchange:
                saved.exchange.skip()
            commit(state.partition(number), checkpoint)
            yield number, before, checkpoint.position


def _lacks_control(extent: tuple[int, int], saved: EngineSnapshot, published: Published) -> bool:
    """Whether its decisions since the checkpoint were made with control records that are gone."""
    if not saved.exchange or not (last := published.last_decision(search_all=False)):
        return False
    start, needed = saved.exchange.offset, last.offsets.control or 0
    return start < needed and (start < extent[0] or extent[1] < needed)


def _input_offsets(
    before: Position, gaps: dict[str, Gap], last: Recorded | None, job: str
) -> tuple[int, int]:
    """Past the last decision and the labels before it, so that none comes twice."""
    events, labels = (
        gaps[role].nearest if role in gaps else before.offsets[role]
        for role in ("events", "labels")
    )
    if not last:
        return events, labels
    if _recreated(gaps, "events") and _recreated(gaps, "labels"):
        # New topics with the decided events in their old places are a mirror of the old.
        labels = max(before.labels, last.offsets.label)
    elif "labels" not in gaps or gaps["labels"].cause == "retention":
        labels = max(labels, last.offsets.label)
    # Going back, where the events after it were lost and others have taken their offsets.
    # Otherwise they are dead letters, which `resend` brings again.
    lost = gaps.keys() & {"events", "decisions"} or "events" not in before.last_read
    return max(0 if lost and last.versions.job == job else events, last.offsets.event + 1), labels


def _recreated(gaps: dict[str, Gap], role: str) -> bool:
    return role in gaps and gaps[role].cause == "recreated"

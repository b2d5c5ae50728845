"""Where a partition goes on when its decisions topic has come further than its state."""

import logging

from msgspec.structs import replace

from flows.job.published import Published
from flows.state.position import Position

log = logging.getLogger(__name__)


def for_new_state(published: Published, start: Position, fixed: bool) -> Position:
    """After the last decision, unless `start` is a `fixed` time that is later. `latest` stays in
    a job's settings from its first day, and would drop what came during the outage."""
    start = replace(start, decisions=published.decisions_end)
    if not start.decisions:
        return start
    if not (last := published.last_decision()):
        log.warning(
            "Partition %d: no decision on the topic is for an event that is still there, so it "
            "decides all from offset %d on.",
            published.partition,
            start.events,
        )
        return start
    events, labels = last.offsets.event + 1, published.labels_read(last)
    where = "after the last decision"
    if fixed and start.events > events:
        where = f"at --start, leaving the events from offset {events} undecided"
        events, labels = start.events, max(start.labels, labels)
    log.warning(
        "Partition %d: a new state resumes %s, at event offset %d. Labels for the earlier "
        "decisions give no outcomes.",
        *(published.partition, where, events),
    )
    return replace(start, events=events, labels=labels)


def after_another_job(published: Published, recovered: Position) -> Position:
    """Labels go on where they were, since this state's own decisions still wait for some."""
    last = published.last_decision()
    if not last or last.offsets.event < recovered.events:
        return recovered
    log.warning(
        "Partition %d: another job has decided up to event offset %d, so this one resumes there "
        "instead of at %d. Labels for those events give no outcomes.",
        published.partition,
        last.offsets.event + 1,
        recovered.events,
    )
    return replace(recovered, events=last.offsets.event + 1)

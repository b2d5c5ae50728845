"""Whether labels will find their events: they need the same key and partition, unless they
are matched by id or come through the relay."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from flows.operations.checks.finding import Finding
from flows.operations.checks.samples import Address

_EVENTS_PER_KEY = 10
"""A sample with fewer events for each key has probably missed many keys."""
_SHOWN_KEYS = 3


def key_findings(
    events: list[Address],
    labels: list[Address],
    *,
    relayed: bool = False,
    by_id: bool = False,
    keyless: bool = False,
) -> Iterator[Finding]:
    """`keyless` says that the events are meant to have no key."""
    if not events:
        return
    spread = [key for key, partitions in _partitions_of(events).items() if len(partitions) > 1]
    if spread and not keyless:
        yield Finding(
            "warning",
            "keys",
            f"the events of {_listed(spread)} lie in several partitions, each of which will take "
            "it for a key of its own: make `key` the Kafka message key",
        )
    if relayed:
        events, labels = ([one._replace(partition=0) for one in all] for all in (events, labels))
    if by_id:
        key_of = {event.id: event.key for event in events}
        if shared := next((one for one in events if key_of[one.id] != one.key), None):
            text = f"{_listed([shared.key, key_of[shared.id]])} both have an event {shared.id:.100}"
            yield Finding("warning", "keys", f"{text}, but labels are matched by id alone")
        labels = [one._replace(key=key_of[one.id]) for one in labels if one.id in key_of] or labels
    partitions_of = _partitions_of(events)
    if not by_id and (fault := next(_mismatches(events, labels, partitions_of), None)):
        yield Finding("problem", "keys", fault)
    elif labels:
        paired = len(set(events) & set(labels))
        text = f"{len(partitions_of):,} seen; {paired:,} labels met their event within the sample"
        yield Finding("ok", "keys", text)


def _partitions_of(events: list[Address]) -> dict[str, set[int]]:
    partitions = defaultdict[str, set[int]](set)
    for event in events:
        partitions[event.key].add(event.partition)
    return partitions


def _mismatches(
    events: list[Address], labels: list[Address], partitions_of: dict[str, set[int]]
) -> Iterator[str]:
    """Signs that labels miss their events, the most specific first."""
    by_id, sampled = {event.id: event for event in events}, set(events)
    apart = [(by_id[each.id], each) for each in labels if each.id in by_id and each not in sampled]
    same_partitioner = (
        "give both producers the same Kafka message key and partitioner, "
        "or set relay.enabled = true"
    )
    for event, label in apart:
        if event.key == label.key:
            yield (
                f"event {event.id:.100} is in partition {event.partition}, but its label in "
                f"{label.partition}: {same_partitioner}"
            )
        # Otherwise two known keys may just have an id in common.
        elif label.key not in partitions_of or _unsharded(event.key) == _unsharded(label.key):
            yield (
                f"event {event.id:.100} has the key {event.key:.100}, but its label has "
                f"{label.key:.100}: give both the same key and number of shards"
            )
    if len(events) < _EVENTS_PER_KEY * len(partitions_of):
        return
    if labels and not any(label.key in partitions_of for label in labels):
        label_keys = _listed(label.key for label in labels)
        yield f"the events have {_listed(partitions_of)}, but the labels have {label_keys}"
    for label in labels:
        if len(found := partitions_of.get(label.key, set())) == 1 and label.partition not in found:
            yield (
                f"the events of {_listed([label.key])} are in partition {min(found)}, but a label "
                f"is in {label.partition}: {same_partitioner}"
            )


def _unsharded(key: str) -> str:
    return key.rpartition("#")[0] or key


def _listed(keys: Iterable[str]) -> str:
    names = sorted(set(keys))
    more = f" and {len(names) - _SHOWN_KEYS:,} more" if len(names) > _SHOWN_KEYS else ""
    shown = ", ".join(name[:100] for name in names[:_SHOWN_KEYS])
    return f"the key{'s' * (len(names) > 1)} {shown}{more}"

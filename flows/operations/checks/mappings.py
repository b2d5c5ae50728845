"""For topics whose messages cannot be read, the settings that would read them; and mistakes."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from flows.codecs.decoding import identity_of
from flows.codecs.features import Unusable
from flows.codecs.mapping.paths import getter
from flows.codecs.schemas import document_reader
from flows.job.merging import are_live
from flows.operations.checks.finding import Finding
from flows.operations.checks.samples import Sample, Samples
from flows.operations.proposal.documents import Documents, UnknownFormat, read_documents
from flows.operations.proposal.draft import Draft
from flows.operations.proposal.tables import KeysById, propose_events, propose_labels
from flows.settings.mapping import MessageMapping
from flows.settings.setup import Setup
from flows.settings.tree import Settings
from learners.engine.inputs import Events
from producers.messages.formats import BINARY_MARK

_OPTIONAL_FIELDS = (
    *("key", "time", "scores", "baseline", "context", "pass_through"),
    *("cost", "source", "retract"),
)
_KEPT = ("time_zone", "pass_through", "headers", "source_name")
"""No sample tells these, so the user's own stay."""


def mapping_findings(setup: Setup, samples: Samples) -> Iterator[Finding]:
    every: list[Sample[Any]] = [samples.events, *samples.labels]
    unread = {one.topic for one in every if one.is_unread}
    if not setup.settings.events and _are_our_events(samples.events):
        unread.discard(samples.events.topic)
    found = {}
    for sample in every if unread else ():
        try:
            found[sample.topic] = read_documents(sample.records, setup.settings.schema_registry)
        except UnknownFormat as error:
            if sample.topic in unread:
                yield Finding("problem", "mapping", f"the messages of {sample.topic} {error}")
    # Labels are recognised by their events' ids.
    if samples.events.topic in found or samples.events.topic not in unread:
        drafts = _drafts(setup, samples, found, unread & found.keys())
        if lines := tuple(line for draft in drafts for line in ("", *draft.lines())):
            text = "put the tables below in your settings, in place of any for the same topics"
            yield Finding("warning", "mapping", text, lines)


def mistake_findings(settings: Settings, samples: Samples) -> Iterator[Finding]:
    """Of mappings that read their messages, but perhaps not as was meant."""
    mappings = settings.events, *settings.label_topics.values()
    every: list[Sample[Any]] = [samples.events, *samples.labels]
    for sample, mapping in zip(every, mappings, strict=True):
        if not mapping or not sample.usable:
            continue
        section = "events" if sample is samples.events else "labels"
        read, documents = document_reader(mapping.format, settings.schema_registry), []
        for record in sample.records:
            with suppress(Unusable):
                documents.append(read(record.value() or b""))
        for name, path in _paths(mapping) if documents else ():
            if all(one is None for one in map(getter(path), documents)):
                text = f"no sampled message of {sample.topic} has {path} (setting {section}.{name})"
                yield Finding("warning", "mapping", text)
        if section == "labels" and _are_live(samples.events) and not _are_live(sample):
            text = (
                f"most labels in {sample.topic} are dated over an hour from their records, so "
                'a backlog would learn them at the wrong time; set labels.time = ""'
            )
            yield Finding("warning", "mapping", text)


def _paths(mapping: MessageMapping) -> Iterator[tuple[str, str]]:
    for name in _OPTIONAL_FIELDS:
        given = getattr(mapping, name, None) or ()
        paths = [given] if isinstance(given, str) else given
        yield from ((name, path) for path in paths if not path.startswith("@"))


def _are_live(sample: Sample[Any]) -> bool:
    columns = sample.columns
    return 2 * int(are_live(columns.times, columns.timestamps).sum()) > len(columns.times)


def _drafts(
    setup: Setup, samples: Samples, found: dict[str, Documents], wanted: set[str]
) -> Iterator[Draft]:
    settings, (events, labels) = setup.settings, samples
    keys: KeysById = {event.id: event.key for event in events.usable}
    if events.topic in wanted:
        format, fields = found[events.topic]
        draft = Draft("[events]", format=format)
        others = [found[one.topic].fields for one in labels if one.topic in found]
        keys = propose_events(draft, fields, others, setup.features, setup.vocabulary)
        yield _with_kept(draft, settings.events)
    for topic, given in settings.label_topics.items():
        if topic in wanted:
            format, fields = found[topic]
            draft = Draft("[labels]", format=format)
            if len(labels) > 1 or (given and given.topic):
                draft = Draft("[[labels]]", topic=topic, format=format)
            propose_labels(draft, fields, keys, setup.vocabulary)
            yield _with_kept(draft, given)


def _are_our_events(events: Sample[Events]) -> bool:
    """Then the fault is in what they carry, and no mapping would mend it."""
    ours = sum(
        message[0] == BINARY_MARK or b'"features"' in message or b'"scores"' in message
        for _, message in events.placed
        if identity_of(message)[0]
    )
    return 2 * ours > len(events.placed)


def _with_kept(draft: Draft, given: MessageMapping | None) -> Draft:
    chosen = msgspec.to_builtins(given) if given else {}
    for name in filter(chosen.__contains__, _KEPT):
        draft.propose(name, chosen[name])
    return draft

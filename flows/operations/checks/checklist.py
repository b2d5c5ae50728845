"""The checks in order. One that fails leaves out only those that depend on it."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from flows.errors import JobError
from flows.kafka.topic_reader import TopicReader
from flows.lineup.resuming import KeptModels
from flows.lineup.stored import LineupEditor, planned
from flows.operations.checks.finding import Finding
from flows.operations.checks.keys import key_findings
from flows.operations.checks.samples import event_findings, label_findings, take_samples
from flows.operations.checks.topics import (
    replication_findings,
    retention_findings,
    size_findings,
    unread_findings,
)
from flows.settings.setup import Setup, load_models, resolve_setup
from flows.settings.tree import Settings
from flows.state.folder import StateFolder, check_fit
from learners.errors import LearnerError
from producers.errors import InputError
from producers.kafka.properties import librdkafka_only
from producers.kafka.settings import KafkaSettings, TopicSettings
from producers.kafka.topics import common_count, partition_counts, require_topics, topic_configs

_REFUSALS = (JobError, LearnerError, InputError)


def findings(settings: Settings) -> Iterator[Finding]:
    setup, subject = None, "models"
    try:
        scorer = load_models(settings)
        subject = "settings"
        setup = _as_started(resolve_setup(settings, scorer))
        yield from (_models(setup), _settings(setup))
        for warning in setup.warnings(settings.topics.partitions or 1):
            yield Finding("warning", "settings", warning)
    except _REFUSALS as error:
        yield Finding("problem", subject, str(error))
    try:
        counts = partition_counts(settings.kafka, settings.topics.names)
        yield _broker(settings.kafka)
        yield _topics(settings.topics, counts)
        configs = topic_configs(settings.kafka, counts | _control_counts(settings))
        yield from retention_findings(settings, configs)
        yield from size_findings(settings.topics, setup, configs)
        yield from replication_findings(settings.kafka, configs)
        if {settings.topics.events, settings.topics.labels} <= counts.keys():
            yield from _messages(settings, setup, counts)
    except _REFUSALS as error:
        yield Finding("problem", "broker", str(error))


def _as_started(given: Setup) -> Setup:
    """With any models that were swapped in. `_state` says what is wrong with the state."""
    state = StateFolder(Path(given.settings.job.state))
    with suppress(*_REFUSALS, OSError):
        if state.exists() and state.identity().topics:
            return planned(LineupEditor(state), KeptModels.of(state), given)
    return given


def _models(setup: Setup) -> Finding:
    if not (scorer := setup.scorer):
        return Finding("ok", "models", "none, so events must carry their scores")
    shape = f"{scorer.width:,} features, {scorer.classes} classes, version {scorer.version}"
    return Finding("ok", "models", f"{', '.join(scorer.names)}: {shape}")


def _settings(setup: Setup) -> Finding:
    words, guards = setup.vocabulary, setup.settings.guards
    on = [name for name in guards.__struct_fields__ if getattr(guards, name)]
    facts = (
        f"learner {setup.learner}",
        f"labels {', '.join(words.labels)}",
        f"actions {', '.join(words.actions)}",
        f"{setup.problem.feedback} feedback",
        f"guards {', '.join(on)}" if on else "no guards",
    )
    return Finding("ok", "settings", "; ".join(facts))


def _broker(kafka: KafkaSettings) -> Finding:
    reached = f"reached with {kafka.protocol}"
    if kafka.uses_sasl:
        user = kafka.sasl_username or kafka.sasl_oauthbearer_client_id or "an IAM identity"
        reached += f", as {user}"
        if not kafka.uses_tls and not kafka.mechanism.startswith("SCRAM"):
            exposed = "token" if kafka.uses_tokens else "password"
            return Finding("warning", "broker", f"{reached}: the {exposed} travels unencrypted")
    if partly := ", ".join(librdkafka_only(kafka.properties)):
        reached += f"; only librdkafka, and so not the client, replay or resend, follows {partly}"
    return Finding("ok", "broker", reached)


def _control_counts(settings: Settings) -> dict[str, int]:
    """Kafka refuses to describe it without a permission, which most jobs do not need."""
    try:
        return partition_counts(settings.kafka, [settings.topics.control_name])
    except InputError:
        return {}


def _topics(topics: TopicSettings, counts: dict[str, int]) -> Finding:
    try:
        require_topics((topics.events, topics.labels), counts)
        text = f"{common_count(counts)} partition(s) each"
    except InputError as error:
        return Finding("problem", "topics", str(error))
    if missing := [name for name in topics.names if name not in counts]:
        return Finding("warning", "topics", f"{text}; the job will create {', '.join(missing)}")
    return Finding("ok", "topics", text)


def _messages(settings: Settings, setup: Setup | None, counts: dict[str, int]) -> Iterator[Finding]:
    topics = settings.topics
    with closing(TopicReader(settings.kafka, counts)) as reader:
        yield from unread_findings(reader, (topics.events, topics.labels))
        if setup is None:
            return
        yield _state(setup, reader, counts)
        setup, events, labels = take_samples(reader, setup)
    yield from event_findings(setup, events)
    yield from label_findings(labels)
    yield from key_findings(events.usable, labels.usable)


def _state(setup: Setup, reader: TopicReader, counts: dict[str, int]) -> Finding:
    job, topics = setup.settings.job, setup.settings.topics
    folder = StateFolder(Path(job.state))
    try:
        identity = folder.identity() if folder.exists() else None
        if identity:
            check_fit(identity, setup, folder.path)
    except JobError as error:
        return Finding("problem", "state", str(error))
    if not identity:
        written = reader.partitions(topics.decisions) if topics.decisions in counts else []
        if not job.take_over and any(map(reader.extent, written)):
            advice = "give the job's own --state, or start the new one with --take-over"
            text = f"none in {folder.path}, but {topics.decisions} has decisions: {advice}"
            return Finding("warning", "state", text)
        return Finding("ok", "state", f"none in {folder.path}: the job starts afresh")
    stored = f"the state in {folder.path}"
    if identity.partitions != (partitions := counts[topics.events]):
        mismatch = f"{identity.partitions} partition(s), but the topics have {partitions}"
        return Finding("problem", "state", f"{stored} has {mismatch}")
    if not identity.topics or any(getattr(topics, r) != n for r, n in identity.topics.items()):
        owner = ", ".join(identity.topics.values()) or "a backtest"
        return Finding("problem", "state", f"{stored} belongs to {owner}")
    return Finding("ok", "state", f"{stored}, of job {identity.job}, fits")

"""The checks in order. One that fails leaves out only those that depend on it."""

from collections.abc import Iterator
from contextlib import closing, suppress

from msgspec.structs import replace

from flows.codecs.schemas import RegistryUnavailable
from flows.codecs.schemas.client import RegistryClient
from flows.codecs.schemas.output import check_subjects
from flows.errors import JobError
from flows.job.growth import too_few_partitions
from flows.kafka.topic_reader import TopicReader
from flows.lineup.resuming import KeptModels
from flows.lineup.stored import LineupEditor, planned
from flows.operations.checks.finding import Finding
from flows.operations.checks.mappings import mapping_findings, mistake_findings
from flows.operations.checks.routes import route_findings
from flows.operations.checks.samples import event_findings, label_findings, take_samples
from flows.operations.checks.topics import (
    replication_findings,
    retention_findings,
    size_findings,
    unread_findings,
)
from flows.settings.setup import Setup, load_models, resolve_setup
from flows.settings.tree import Settings
from flows.state.identity import Identity, check_fit
from flows.state.opening import open_state
from learners.errors import LearnerError
from producers.errors import InputError
from producers.kafka.properties import librdkafka_only
from producers.kafka.settings import KafkaSettings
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
        names = dict.fromkeys([*settings.topics.names, *settings.label_topics])
        counts = partition_counts(settings.kafka, names)
        yield _broker(settings.kafka)
        yield _topics(settings, counts)
        configs = topic_configs(settings.kafka, counts | _own_counts(settings))
        yield from retention_findings(settings, configs)
        yield from size_findings(settings.topics, setup, configs)
        yield from replication_findings(settings.kafka, configs)
        if {settings.topics.events, *settings.label_topics} <= counts.keys():
            yield from _messages(settings, setup, counts)
        if settings.schema_registry.url:
            yield _registry(settings)
    except RegistryUnavailable as error:
        yield Finding("problem", "registry", str(error))
    except _REFUSALS as error:
        yield Finding("problem", "broker", str(error))


def _as_started(given: Setup) -> Setup:
    """With any models that were swapped in. `_state` says what is wrong with the state."""
    with suppress(*_REFUSALS, OSError):
        state = open_state(given.settings.job)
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
        reached += f"; only librdkafka, and so not the client or resend, follows {partly}"
    return Finding("ok", "broker", reached)


def _registry(settings: Settings) -> Finding:
    try:
        RegistryClient(settings.schema_registry).schema(0)
        check_subjects(settings)
    except _REFUSALS as error:
        return Finding("problem", "registry", str(error))
    return Finding("ok", "registry", "reached")


def _own_counts(settings: Settings) -> dict[str, int]:
    """Kafka refuses to describe these without a permission, which most jobs do not need."""
    counts: dict[str, int] = {}
    for topic in (settings.topics.control_name, settings.relay_topic):
        with suppress(InputError):
            counts |= partition_counts(settings.kafka, [topic])
    return counts


def _topics(settings: Settings, counts: dict[str, int]) -> Finding:
    topics, labels = settings.topics, settings.label_topics
    try:
        require_topics((topics.events, *labels), counts)
        # Under a state they may be growing, and `_state` judges them.
        alike = [topics.events] if _has_state(settings) else counts.keys() - labels
        common = common_count({name: counts[name] for name in counts if name in alike})
    except InputError as error:
        return Finding("problem", "topics", str(error))
    others = ", ".join(f"{name} has {counts[name]}" for name in counts if counts[name] != common)
    text = f"{common} partition(s) each" + (others and f", but {others}")
    if missing := [name for name in topics.names if name not in counts]:
        return Finding("warning", "topics", f"{text}; the job will create {', '.join(missing)}")
    return Finding("ok", "topics", text)


def _has_state(settings: Settings) -> bool:
    with suppress(*_REFUSALS, OSError):
        return open_state(settings.job).exists()
    return False


def _messages(settings: Settings, setup: Setup | None, counts: dict[str, int]) -> Iterator[Finding]:
    with closing(TopicReader(settings.kafka, counts)) as reader:
        yield from unread_findings(reader, (settings.topics.events, *settings.label_topics))
        if setup is None:
            return
        try:
            identity = _identity(setup)
            yield _state(setup, identity, reader, counts)
        except JobError as error:
            identity = None
            yield Finding("problem", "state", str(error))
        setup, samples = take_samples(reader, setup)
    yield from event_findings(setup, samples.events)
    yield from label_findings(samples.labels)
    yield from route_findings(settings, counts, identity, samples)
    yield from mapping_findings(setup, samples)
    yield from mistake_findings(settings, samples)


def _identity(setup: Setup) -> Identity | None:
    folder = open_state(setup.settings.job)
    if not folder.exists():
        return None
    check_fit(identity := folder.identity(), setup, folder)
    return replace(identity, relayed=bool(identity.topics) and folder.is_relayed())


def _state(
    setup: Setup, identity: Identity | None, reader: TopicReader, counts: dict[str, int]
) -> Finding:
    job, topics = setup.settings.job, setup.settings.topics
    folder = open_state(job)
    if not identity:
        written = reader.partitions(topics.decisions) if topics.decisions in counts else []
        if not job.take_over and any(map(reader.extent, written)):
            advice = "give the job's own --state, or start the new one with --take-over"
            text = f"none in {folder}, but {topics.decisions} has decisions: {advice}"
            return Finding("warning", "state", text)
        return Finding("ok", "state", f"none in {folder}: the job starts afresh")
    stored = f"the state in {folder}"
    outputs = {name: counts[name] for name in topics.names[2:] if name in counts}
    partitions = counts[topics.events]
    if refusal := too_few_partitions({topics.events: partitions} | outputs, identity.partitions):
        return Finding("problem", "state", f"{stored} does not fit: {refusal}")
    # Through the relay, labels may come from other topics than at first.
    fixed = [role for role in identity.topics if role != "labels" or not identity.relayed]
    if not fixed or any(getattr(topics, role) != identity.topics[role] for role in fixed):
        owner = ", ".join(identity.topics.values()) or "a backtest"
        return Finding("problem", "state", f"{stored} belongs to {owner}")
    text = f"{stored}, of job {identity.job}, fits"
    if partitions > identity.partitions:
        text += f"; the job will grow it from {identity.partitions} to {partitions} partitions"
        if fewer := ", ".join(name for name, count in outputs.items() if count < partitions):
            text += f", and add those to {fewer} if it may"
    return Finding("ok", "state", text)

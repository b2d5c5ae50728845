"""`[kafka.properties]`: client properties under librdkafka's names, for both Kafka libraries."""

import difflib
import logging
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from producers.errors import InputError

# A fatal error is logged at any level, and reaches the user as our own error as well.
_SILENT = logging.Logger("librdkafka")
_SILENT.disabled = True
LIBRDKAFKA_DEFAULTS: dict[str, Any] = {
    "client.id": "boltzflow",
    # It would log every retry. The job reports an outage once.
    "log_level": 0,
    "logger": _SILENT,
    "reconnect.backoff.max.ms": 1000,
    "socket.keepalive.enable": True,
    "socket.nagle.disable": True,
}

_DEEPEST = 10
_ALIASES = {
    "auto.commit.enable": "enable.auto.commit",
    "compression.codec": "compression.type",
    "fetch.message.max.bytes": "max.partition.fetch.bytes",
    "max.in.flight.requests.per.connection": "max.in.flight",
    "message.send.max.retries": "retries",
    "message.timeout.ms": "delivery.timeout.ms",
    "metadata.broker.list": "bootstrap.servers",
    "queue.buffering.max.ms": "linger.ms",
    "request.required.acks": "acks",
    "sasl.mechanisms": "sasl.mechanism",
    "sasl.oauthbearer.client.credentials.client.id": "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.credentials.client.secret": "sasl.oauthbearer.client.secret",
}
_IN_FORCE = {
    "acks": ("all", "-1"),
    "allow.auto.create.topics": ("false",),
    "enable.auto.commit": ("false",),
    "enable.idempotence": ("true",),
    "enable.ssl.certificate.verification": ("true",),
    "isolation.level": ("read_committed",),
    "max.in.flight": ("1",),
    "partitioner": ("murmur2_random",),
}
"""A company's standard properties often have these values, which are ours as well."""
_REFUSED = {
    "acks": "a message that not all in-sync replicas have can be lost",
    "enable.idempotence enable.gapless.guarantee max.in.flight queuing.strategy "
    "api.version.request": "a retry could repeat, skip or reorder messages",
    "retries delivery.timeout.ms": "giving up on a message would leave a gap in its topic; "
    "job.broker_patience says how long the job waits",
    "queue.buffering.max.messages queue.buffering.max.kbytes": "a full queue would refuse "
    "messages, so boltzflow stops taking input instead",
    "delivery.report.only.error": "an outcome waits for the report that its decision arrived",
    "transactional.id transaction.timeout.ms": "recovery counts offsets, and a transaction's "
    "markers would shift them",
    "partitioner": "an event and its label must land on the partition that Java's producer picks",
    "batch.size message.max.bytes": "batches are sized to each topic's max.message.bytes",
    "max.partition.fetch.bytes statistics.interval.ms": "the job sizes its fetches by its own "
    "statistics, to bound its memory",
    "enable.auto.commit enable.auto.offset.store auto.commit.* offset.store.*": "offsets are "
    "committed only once their messages are dealt with",
    "auto.offset.reset": "it would skip or repeat input; job.start says where a new job starts",
    "isolation.level": "messages of aborted transactions would be decided",
    "enable.partition.eof": "labels pass events only at the reported end of a partition",
    "allow.auto.create.topics": "a mistyped name would become a topic",
    "topic.blacklist test.*": "it would hide the real topics",
    "group.id": "set kafka.group instead",
    "group.*": "boltzflow assigns its partitions itself, and joins no group",
    "debug logger log.*": "librdkafka's log stays off, so that no secret can reach it",
    "enable.ssl.certificate.verification": "the broker's certificate is always verified; set "
    "kafka.ssl_ca_location to its authority's",
    "ssl.keystore.* ssl.truststore.*": "kafka-python reads only PEM; convert the store with "
    "`openssl pkcs12`, and set kafka.ssl_ca_location or kafka.ssl_certificate_location",
    "sasl.* enable.sasl.* https.*": "logins are set only by the sasl_ settings of [kafka]",
    "ssl.*": "kafka-python could not follow it, and every command connects through that too",
}
"""By patterns of names, the reason. The first that matches counts."""

TLS = (
    "ssl.ca.pem",
    "ssl.certificate.pem",
    "ssl.key.pem",
    "ssl.crl.location",
    "ssl.cipher.suites",
    "ssl.endpoint.identification.algorithm",
)
"""kafka-python gets these through its TLS context."""
_KAFKA_PYTHON = {
    "client.dns.lookup": "client_dns_lookup",
    "client.id": "client_id",
    "compression.type": "compression_type",
    "connections.max.idle.ms": "connections_max_idle_ms",
    "linger.ms": "linger_ms",
    "metadata.max.age.ms": "metadata_max_age_ms",
    "receive.message.max.bytes": "receive_message_max_bytes",
    "reconnect.backoff.max.ms": "reconnect_backoff_max_ms",
    "reconnect.backoff.ms": "reconnect_backoff_ms",
    "request.timeout.ms": "request_timeout_ms",
    "retry.backoff.ms": "retry_backoff_ms",
    "socket.receive.buffer.bytes": "receive_buffer_bytes",
    "socket.send.buffer.bytes": "send_buffer_bytes",
}
_LEFT_TO_DEFAULT = {
    ("compression.type", "none"),
    ("compression.type", "inherit"),
    ("connections.max.idle.ms", "0"),
    ("socket.receive.buffer.bytes", "0"),
    ("socket.send.buffer.bytes", "0"),
}
"""kafka-python would take these literally."""


def checked_properties(given: Mapping[str, Any], settings: Mapping[str, str]) -> dict[str, str]:
    """Those that change something, flat and under one name each. `settings` are by property.

    No error quotes a value, since it may be a secret.
    """
    found: dict[str, str] = {}
    refusals = []
    for written, value in _flattened(given):
        name = _canonical(written)
        if value.lower() in _IN_FORCE.get(name, ()):
            continue
        if name in settings:
            refusals.append(f"{written} is refused: set kafka.{settings[name]} instead")
        elif reason := _reason(name):
            refusals.append(f"{written} is refused: {reason}")
        elif found.setdefault(name, value) != value:
            refusals.append(f"{name} is given twice, with different values")
    if refusals:
        raise InputError("; ".join(f"property {refusal}" for refusal in refusals))
    if found:
        _try_in_librdkafka({name: found[name] for name in found if name not in TLS})
    return found


def kafka_python_config(properties: Mapping[str, str]) -> dict[str, Any]:
    """The arguments that mean the same to kafka-python's producer."""
    config: dict[str, Any] = {}
    for name, text in properties.items():
        if name in _KAFKA_PYTHON and (name, text.lower()) not in _LEFT_TO_DEFAULT:
            value: Any = text if name == "client.id" else text.lower()
            config[_KAFKA_PYTHON[name]] = _number(name, text) if _has_unit(name) else value
    return config


def librdkafka_only(properties: Mapping[str, str]) -> list[str]:
    """Those that kafka-python has no counterpart of."""
    return [name for name in properties if name not in (*_KAFKA_PYTHON, *TLS)]


def _flattened(table: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """TOML makes nested tables of dotted keys that are not quoted."""
    for key, value in table.items():
        name = ".".join(inner := (*path, str(key)))
        if isinstance(value, Mapping) and len(inner) < _DEEPEST:
            yield from _flattened(value, inner)
        elif isinstance(value, str | int | float):
            yield name, str(value).lower() if isinstance(value, bool) else str(value)
        else:
            raise InputError(f"property {name} must be text, a number, true or false")


def _canonical(written: str) -> str:
    name = re.sub(r"[-_]", ".", written.strip().lower())
    # librdkafka also takes the properties of topics behind this prefix.
    name = re.sub(r"^(topic\.(?!metadata|blacklist))+", "", name)
    return _ALIASES.get(name, name)


def _reason(name: str) -> str | None:
    for patterns, reason in _REFUSED.items():
        if name not in TLS and any(fnmatchcase(name, each) for each in patterns.split()):
            return reason
    return None


def _has_unit(name: str) -> bool:
    return name.endswith((".ms", ".bytes"))


def _number(name: str, text: str) -> float:
    """librdkafka would read "30s" as 30 milliseconds."""
    if not re.fullmatch(r"-?(0|[1-9][0-9]{0,9})(\.[0-9]+)?", text):
        raise InputError(f"property {name} must be a plain number of {name.rpartition('.')[2]}")
    return float(text) if "." in text else int(text)


def _try_in_librdkafka(properties: dict[str, str]) -> None:
    """It knows its own names and limits. A client without brokers connects to nothing."""
    from confluent_kafka import Consumer, KafkaException, Producer

    for name in filter(_has_unit, properties):
        _number(name, properties[name])
    try:
        Producer(LIBRDKAFKA_DEFAULTS | properties).close()
        Consumer(LIBRDKAFKA_DEFAULTS | properties | {"group.id": "none"}).close()
    except KafkaException as error:
        cause = error.args[0].str()
    except (TypeError, ValueError, AttributeError):
        cause = "one of them cannot be given as text"
    else:
        return
    if unknown := re.match(r'No such configuration property: "(.*)"', cause, re.DOTALL):
        nearest = difflib.get_close_matches(unknown[1], [*_KAFKA_PYTHON, *TLS], 1, 0.75)
        hint = f"did you mean {nearest[0]}?" if nearest else "the names are librdkafka's"
        raise InputError(f"unknown property {unknown[1]}; {hint}")
    raise InputError("properties: " + re.sub(r'(?s)(?<=value) ".*"(?= for)', "", cause).strip())

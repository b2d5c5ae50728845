"""librdkafka's settings for consumers and for the job's producer."""

from typing import Any

from producers.kafka.connection import librdkafka_config
from producers.kafka.settings import KafkaSettings

_QUEUE_KILOBYTES = 16_384
FETCH_WAIT = 100
"""Milliseconds that a fetch waits for a message, and so before a partition's end is reported."""


def _with_connection(kafka: KafkaSettings, ours: dict[str, Any]) -> dict[str, Any]:
    """The user's properties win. Those that must not are refused with the settings."""
    return ours | {"allow.auto.create.topics": kafka.embedded} | librdkafka_config(kafka)


def consumer_config(kafka: KafkaSettings, wait: int = FETCH_WAIT) -> dict[str, Any]:
    ours = {
        "group.id": kafka.group,
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
        # Also how long a commit waits for a broker that is down.
        "session.timeout.ms": 6000,
        "queued.max.messages.kbytes": _QUEUE_KILOBYTES,
        # A partition then ends where its first open transaction begins.
        "isolation.level": "read_committed",
        # By default a full queue pauses fetching for a second.
        "fetch.queue.backoff.ms": 5,
        # The embedded broker always waits this out, even when messages arrive meanwhile.
        "fetch.wait.max.ms": 5 if kafka.embedded else wait,
    }
    return _with_connection(kafka, ours)


def producer_config(kafka: KafkaSettings, batch_bytes: int, linger: int = 1) -> dict[str, Any]:
    ours = {
        # These three keep a topic a prefix of what was sent to it, which recovery relies on.
        "enable.idempotence": True,
        "enable.gapless.guarantee": True,
        "message.timeout.ms": 0,
        # A broker takes any first sequence number from a new producer (KAFKA-15591), so a second
        # batch could pass a first that must be retried. Nor does a kill leave a request queued.
        "max.in.flight": 1,
        # A topic's max.message.bytes limits whole batches.
        "batch.size": batch_bytes,
        # The job stops reading when too much is undelivered, so the queue needs no limit.
        "queue.buffering.max.messages": 0,
        "queue.buffering.max.kbytes": 2**31 - 1,
        "linger.ms": linger,
        # With many classes, the shared model is more than the default of 1 MB. The topic limits it.
        "message.max.bytes": 10**9,
    }
    return _with_connection(kafka, ours)


def transactional_config(kafka: KafkaSettings, batch_bytes: int, name: str) -> dict[str, Any]:
    return producer_config(kafka, batch_bytes) | {
        "transactional.id": name,
        # So long can a lost process keep others from reading on in the control topic.
        "transaction.timeout.ms": 60_000,
        # A failed batch fails its transaction anyway, and this would hide the cause.
        "enable.gapless.guarantee": False,
    }

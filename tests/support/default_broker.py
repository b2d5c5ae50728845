"""Importing this keeps a process off localhost:9092, where a developer's own Kafka may listen.

It must come before the modules that take the clients' classes from their libraries.
"""

import re

import confluent_kafka
import kafka
import pytest

PORT = 9092


def _refuse_default(servers):
    for server in servers.split(",") if isinstance(servers, str) else servers:
        if re.fullmatch(rf"(localhost|127\.0\.0\.1|\[::1\])(:{PORT})?", server.strip()):
            pytest.fail(f"{server} is the default broker; name the test's own")


def _guard(library, name, servers):
    class Guarded(getattr(library, name)):
        def __new__(cls, *arguments, **options):
            _refuse_default(servers(*arguments, **options))
            return super().__new__(cls)

    Guarded.__name__ = name
    setattr(library, name, Guarded)


def _librdkafka_servers(config={}, **options):  # noqa: B006
    return (config | options).get("bootstrap.servers", ())


def _kafka_python_servers(*_, bootstrap_servers="localhost", **__):
    return bootstrap_servers


for client in ("Producer", "Consumer"):
    _guard(confluent_kafka, client, _librdkafka_servers)
for client in ("KafkaProducer", "KafkaConsumer", "KafkaAdminClient"):
    _guard(kafka, client, _kafka_python_servers)

"""`[kafka.properties]`, in both libraries."""

import subprocess
from contextlib import closing

import pytest
from confluent_kafka import Consumer, KafkaException
from hypothesis import given
from hypothesis import strategies as st

from flows.errors import JobError
from flows.kafka.config import consumer_config, producer_config
from flows.settings.loading import load_settings
from producers import InputError
from producers.kafka.connection import open_admin, open_producer
from producers.kafka.settings import KafkaSettings
from tests.support.brokers import read_topic
from tests.support.topics import connect, create_topics, limited

SECRET = "hunter2"


def refusal(properties, **table):
    with pytest.raises(InputError) as raised:
        KafkaSettings(**table, properties=properties)
    assert SECRET not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    ("text", "variable"),
    [
        ('[kafka.properties]\n"client.id" = "Fraud"\n"linger.ms" = 5\n"check.crcs" = true', ""),
        ('[kafka.properties]\nclient.id = "Fraud"\nlinger.ms = "5"\ncheck.crcs = true', ""),
        (
            '[kafka.properties]\nCLIENT_ID="Fraud"\nqueue.buffering.max.ms=5\ncheck-crcs="true"',
            "",
        ),
        ("", '{client.id = "Fraud", "linger.ms" = 5, check = {crcs = true}, acks = "all"}'),
    ],
)
def test_every_spelling_gives_the_same(tmp_path, text, variable):
    (tmp_path / "job.toml").write_text(text)
    settings = load_settings(tmp_path / "job.toml", {}, {"BOLTZFLOW_KAFKA_PROPERTIES": variable})
    assert settings.kafka.properties == {
        "client.id": "Fraud",
        "linger.ms": "5",
        "check.crcs": "true",
    }
    assert producer_config(settings.kafka, 1)["linger.ms"] == "5"


ALIASES = [
    "acks",
    "request.required.acks",
    "max.in.flight.requests.per.connection",
    "retries",
    "message.send.max.retries",
    "delivery.timeout.ms",
    "auto.commit.enable",
    "fetch.message.max.bytes",
    "max.partition.fetch.bytes",
    "partitioner",
    "transactional.id",
    "delivery.report.only.error",
    "statistics.interval.ms",
    "test.mock.num.brokers",
]
TUNABLE = (
    "client.id",
    "fetch.",
    "linger.",
    "queued.",
    "reconnect.",
    "session.",
    "socket.",
)
OURS = consumer_config(KafkaSettings()) | producer_config(KafkaSettings(), 1)


@pytest.mark.parametrize("name", [*ALIASES, *(one for one in OURS if not one.startswith(TUNABLE))])
def test_what_the_guarantees_rest_on_is_refused_under_any_name(name):
    for written in (name, f"topic.{name}", name.upper().replace(".", "_")):
        assert f"property {written} is refused: " in refusal({written: 2})


def test_a_providers_whole_example_is_answered_at_once():
    pasted = {"sasl.mechanisms": "PLAIN", "sasl.password": SECRET, "session.timeout.ms": 45000}
    assert refusal(pasted) == (
        "property sasl.mechanisms is refused: set kafka.sasl_mechanism instead; "
        "property sasl.password is refused: set kafka.sasl_password instead"
    )


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"lingr.ms": 5}, "unknown property lingr.ms; did you mean linger.ms?"),
        ({"basic.auth.user.info": SECRET}, "basic.auth.user.info; the names are librdkafka's"),
        ({"compression.type": SECRET}, 'Invalid value for configuration property "compression'),
        ({"linger.ms": "1s"}, "linger.ms must be a plain number of ms"),
        ({"fetch.wait.max.ms": 10**9}, "outside allowed range"),
        ({"receive.message.max.bytes": 1000, "fetch.max.bytes": 10**7}, "must be >= `fetch.max"),
        ({"linger.ms": 1, "queue.buffering.max.ms": 2}, "linger.ms is given twice"),
        ({"client.id": [SECRET]}, "must be text, a number"),
        ({"default.topic.config": SECRET}, "cannot be given as text"),
        ({"sasl.jaas.config": SECRET}, "only by the sasl_ settings"),
        ({"ssl.keystore.password": SECRET}, "kafka-python reads only PEM"),
        ({"ssl.ca.pem": SECRET}, "ssl.ca.pem is set, but security_protocol PLAINTEXT has no SSL"),
    ],
)
def test_a_wrong_property_is_named_without_its_value(properties, message):
    assert message in refusal(properties)
    with pytest.raises(JobError, match="setting kafka: "):
        load_settings({"kafka": {"properties": properties}})


NAMES = st.sampled_from(["client", "id", "linger.ms", "compression.type", "check.crcs", "topic"])
VALUES = st.text(max_size=4) | st.integers() | st.floats() | st.booleans() | st.none()


@given(st.dictionaries(NAMES, st.recursive(VALUES, lambda inner: st.dictionaries(NAMES, inner))))
def test_any_table_is_refused_or_stays_as_it_was_checked(properties):
    try:
        checked = KafkaSettings(properties=properties).properties
    except InputError:
        return
    assert KafkaSettings(properties=checked).properties == checked


def test_the_client_follows_what_it_can_and_says_what_it_cannot(
    apache_kafka, kafka, topics, caplog
):
    """The event fits its topic only when it is compressed."""
    create_topics(kafka, topics, events=limited(2000))
    properties = {"compression.codec": "GZIP", "socket.send.buffer.bytes": 0, "client.rack": "a"}
    with connect(kafka, topics, properties=properties) as client:
        client.event("large", [0.0] * 5000)
    assert len(read_topic(kafka, topics.events)) == 1
    assert caplog.messages == [
        "Sending through kafka-python, which ignores the properties client.rack."
    ]


def test_what_only_kafka_python_cannot_do_is_named(kafka, monkeypatch):
    monkeypatch.setattr("kafka.codec.zstd", None)
    table = {"bootstrap_servers": kafka.bootstrap_servers, "embedded": kafka.embedded}
    for properties, message in (
        ({"compression.type": "zstd"}, "pip install zstandard"),
        ({"request.timeout.ms": 200_000}, "refuses .*request_timeout_ms"),
    ):
        with pytest.raises(InputError, match=message):
            open_producer(KafkaSettings(**table, properties=properties))


def connects(table, properties, patience):
    """Whether kafka-python does, and whether librdkafka does."""
    kafka = KafkaSettings(**table, properties=properties, connect_timeout=f"{patience}s")
    try:
        open_admin(kafka).close()
        yield True
    except InputError:
        yield False
    with closing(Consumer(consumer_config(kafka))) as consumer:
        try:
            yield bool(consumer.list_topics(timeout=patience).brokers)
        except KafkaException:
            yield False


def test_both_libraries_follow_the_properties_of_tls(secured_kafka, tmp_path):
    table = secured_kafka.security("SSL")
    pem = {
        f"ssl.{part}.pem": (secured_kafka.folder / table.pop(f"ssl_{part}_location")).read_text()
        for part in ("ca", "certificate", "key")
    }
    assert "BEGIN" not in repr(KafkaSettings(**table, properties=pem))
    table["bootstrap_servers"] = table["bootstrap_servers"].replace("127.0.0.1", "localhost")
    assert not any(connects(table, pem, 0.3))
    any_host = pem | {"ssl.endpoint.identification.algorithm": "none", "ssl.cipher.suites": "HIGH"}
    assert all(connects(table, any_host | revoking(secured_kafka, tmp_path, "client"), 30))
    assert not any(connects(table, any_host | revoking(secured_kafka, tmp_path, "broker"), 0.3))


def revoking(broker, folder, name):
    """The property with a list that revokes this certificate."""
    (folder / "index").write_text("")
    (folder / "ca.cnf").write_text("[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256")
    authority = ["openssl", "ca", "-config", "ca.cnf", "-cert", broker.folder / "ca.pem"]
    authority += ["-keyfile", broker.folder / "ca.key"]
    listing = ["-gencrl", "-crldays", "1", "-out", "list.pem"]
    for step in (["-revoke", broker.folder / f"{name}.pem"], listing):
        subprocess.run([*authority, *step], cwd=folder, check=True, capture_output=True)
    return {"ssl.crl.location": str(folder / "list.pem")}

"""OAUTHBEARER against Apache Kafka's own validator, and the tokens for Amazon MSK."""

import base64
import hashlib
import hmac
import json
import logging
import os
import socket
import sys
import time
from contextlib import closing
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import pytest
from confluent_kafka import Producer

from flows.kafka.config import producer_config
from producers import Client, InputError
from producers.kafka.connection import librdkafka_config, open_admin
from producers.kafka.settings import KafkaSettings
from producers.kafka.tokens import TokenProvider
from producers.kafka.topics import ensure_topics
from tests.support.brokers import assert_connects, read_topic
from tests.support.jobs import Deployment, wait_until
from tests.support.token_endpoint import CLIENT_SECRET, SCOPE, TokenEndpoint

URL = "sasl_oauthbearer_token_endpoint_url"
OIDC = {
    "security_protocol": "SASL_SSL",
    "sasl_mechanism": "oauthbearer",
    "sasl_oauthbearer_method": "OIDC",
    URL: "https://127.0.0.1:1/token",
    "sasl_oauthbearer_client_id": "me",
    "sasl_oauthbearer_client_secret": CLIENT_SECRET,
}
MSK = {"security_protocol": "SASL_SSL", "sasl_mechanism": "aws_msk_iam"}


@pytest.fixture
def endpoint(secured_kafka):
    with TokenEndpoint(secured_kafka) as endpoint:
        yield endpoint


def refusal(table, timeout="30s"):
    with pytest.raises(InputError) as raised:
        open_admin(KafkaSettings(**table, connect_timeout=timeout))
    assert CLIENT_SECRET not in str(raised.value)
    return str(raised.value)


def client_options(topics):
    return {"events_topic": topics.events, "labels_topic": topics.labels, "connect_timeout": "30s"}


def test_each_mistake_is_named_and_its_advice_mends_it(endpoint, tmp_path):
    login = endpoint.login()
    for change, cause in (
        ({"sasl_oauthbearer_client_secret": f"{CLIENT_SECRET}!"}, "401; check .*id and the secret"),
        ({"sasl_oauthbearer_scope": SCOPE[:6]}, "400; check sasl_oauthbearer_scope"),
        ({"https_ca_location": None}, "not trusted.*check https_ca_location"),
    ):
        with pytest.raises(InputError, match=f"a token for Kafka from 127.0.0.1:.*{cause}"):
            raise InputError(refusal(login | change))
    (tmp_path / "secret").write_bytes(f"\ufeff{CLIENT_SECRET}\r\n".encode())
    del login["sasl_oauthbearer_client_secret"]
    login["sasl_oauthbearer_client_secret_file"] = str(tmp_path / "secret")
    assert_connects(login | {"sasl_oauthbearer_extensions": "cluster=lkc-1, pool=a b"})


@pytest.mark.slow
def test_the_broker_refuses_a_token_for_another_audience(endpoint):
    endpoint.audience = "payroll"
    assert any("the token, whose audience" in refusal(endpoint.login(), t) for t in ("1s", "5s"))


def test_an_endpoint_that_is_down_or_silent():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        table = OIDC | {"bootstrap_servers": address, URL: f"http://{address}/token"}
        assert refusal(table).endswith("Connection refused")
        held.listen()
        assert refusal(table, "50ms") == f"cannot get a token for Kafka from {address}: timed out"


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (503, "", "down or overloaded"),
        (404, "", f"404; check {URL}"),
        (400, '{"error": "unauthorized_client"}', "allow this client"),
        (200, "<html>Sign in</html>", "holds no token"),
        (200, '{"access_token": "a\\u0001b"}', "holds no token"),
        (200, '{"access_token": "a", "expires_in": 0}', "holds no token"),
        (200, '{"other": ' + "[" * 100_000, "holds no token"),
    ],
    ids=range(7),
)
def test_an_answer_without_a_token(endpoint, status, body, cause):
    endpoint.answer = status, body
    assert cause in refusal(endpoint.login())


@pytest.mark.parametrize(("field", "life"), [("", 60), (', "expires_in": "3599"', 3599)])
def test_a_life_that_is_left_out_or_given_as_text(endpoint, field, life):
    endpoint.answer = 200, f'{{"access_token": "opaque"{field}}}'
    value, expiry, *_ = TokenProvider(KafkaSettings(**endpoint.login())).for_librdkafka(None)
    assert value == "opaque"
    assert 0.5 * life < expiry - time.time() < life


def test_a_rotated_secret_is_read_and_an_outage_is_said_once(
    endpoint, tmp_path, caplog, monkeypatch
):
    caplog.set_level(logging.INFO)
    file, now = tmp_path / "secret", time.time()
    file.write_text(CLIENT_SECRET)
    from_file = {"sasl_oauthbearer_client_secret_file": str(file)}
    table = endpoint.login() | from_file | {"sasl_oauthbearer_client_secret": None}
    provider = TokenProvider(KafkaSettings(**table))
    monkeypatch.setattr(time, "time", lambda: now)
    endpoint.secret = "rotated"
    now += 400
    assert provider.valid_token() == endpoint.issued[0]
    now += 200
    with pytest.raises(InputError, match="401"):
        provider.valid_token()
    file.write_text("rotated")
    now += 2
    assert provider.valid_token() == endpoint.issued[1]
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]


@pytest.mark.slow
def test_job_and_client_wait_out_an_endpoint_that_is_down(secured_kafka, tmp_path):
    plain = KafkaSettings(bootstrap_servers=secured_kafka.address, connect_timeout="30s")
    with (
        TokenEndpoint(secured_kafka, lifetime=2, https=False) as endpoint,
        Deployment(plain, tmp_path, learner_name="threshold") as job,
    ):
        login = endpoint.login("SASL_PLAINTEXT")
        process = job.started(**{f"BOLTZFLOW_KAFKA_{name}".upper(): login[name] for name in login})
        sent = []

        def send_for(seconds):
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                sent.append(str(len(sent)))
                client.event(sent[-1], scores=[0.5])
                time.sleep(0.02)

        with Client(**login, **client_options(job.topics)) as client:
            send_for(3.5)
            endpoint.answer = 503, ""
            send_for(15)
            assert len(job.decided()) < len(sent) - 100
            endpoint.answer = None
            send_for(5)
        wait_until(lambda: len(job.decided()) >= len(sent), process)
        process.terminate()
        assert process.wait(60) == 0
        assert job.decided() == sent
    said = process.log.read_text()
    assert said.count("it answered 503") == 1
    assert not any(secret in said for secret in (CLIENT_SECRET, *endpoint.issued))


def test_librdkafka_is_handed_a_token_that_is_no_jwt(endpoint):
    assert "oauth_cb" not in librdkafka_config(KafkaSettings(**endpoint.login()))
    endpoint.answer = 200, '{"access_token": "opaque"}'
    kafka = KafkaSettings(**endpoint.login(), sasl_oauthbearer_extensions="pool=a")
    token, *_, extensions = librdkafka_config(kafka)["oauth_cb"](None)
    assert (token, extensions) == ("opaque", {"pool": "a"})


@pytest.mark.parametrize("handed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_both_libraries_outlive_their_tokens(endpoint, topics, monkeypatch, handed):
    """The broker ends a session with its token. Those for Amazon MSK are `handed` to librdkafka."""
    monkeypatch.setattr(TokenProvider, "gives_jwts", not handed)
    endpoint.lifetime, count = 2, 200 if handed else 64
    kafka = KafkaSettings(**endpoint.login(), connect_timeout="30s")
    ensure_topics(kafka, topics)
    with (
        closing(Producer(producer_config(kafka, 1000))) as producer,
        Client(**endpoint.login(), **client_options(topics)) as client,
    ):
        for number in range(count):
            endpoint.answer = (503, "") if 80 <= number < 160 else None
            producer.produce(topics.decisions, json.dumps({"id": str(number)}))
            client.event(number, scores=[0.5])
            time.sleep(0.05)
        assert not producer.flush(60)
    for topic in (topics.decisions, topics.events):
        ids = [int(json.loads(one.value)["id"]) for one in read_topic(kafka, topic)]
        assert ids == list(range(count))


@pytest.mark.parametrize(
    ("table", "message", "advised"),
    [
        (OIDC | {URL: None}, f"needs {URL}", OIDC),
        (OIDC | {URL: f"https://me:{CLIENT_SECRET}@127.0.0.1/"}, "without a user", OIDC),
        (OIDC | {URL: "file:///etc/token"}, "as https://HOST/PATH", OIDC),
        (OIDC | {"sasl_oauthbearer_client_id": None}, "needs sasl_oauthbearer_client_id", OIDC),
        (OIDC | {"sasl_oauthbearer_method": "default"}, "must be oidc", OIDC),
        (OIDC | {"sasl_username": "me"}, "OAUTHBEARER does not use it", {"sasl_username": None}),
        (
            OIDC | {"sasl_oauthbearer_extensions": "cluster"},
            "as name=value",
            {"sasl_oauthbearer_extensions": "cluster=a"},
        ),
        (MSK | {"sasl_mechanism": "OAUTHBEARER"}, "set sasl_mechanism to AWS_MSK_IAM", MSK),
        (MSK | {"security_protocol": "SASL_PLAINTEXT"}, "needs security_protocol SASL_SSL", MSK),
        ({"https_ca_location": "ca.pem"}, "PLAINTEXT has no SASL", OIDC),
    ],
)
def test_a_half_set_login_is_refused_until_the_advice_is_followed(table, message, advised):
    with pytest.raises(InputError, match=message) as raised:
        KafkaSettings(**table)
    assert CLIENT_SECRET not in f"{raised.value} {KafkaSettings(**table | advised)!r}"


@pytest.fixture
def aws(monkeypatch, tmp_path):
    """Made-up credentials, and no other source of them, so that nothing asks any host."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    made_up = {"ACCESS_KEY_ID": "MADEUP", "SECRET_ACCESS_KEY": "made-up", "REGION": "eu-west-1"}
    files = dict.fromkeys(("CONFIG_FILE", "SHARED_CREDENTIALS_FILE"), str(tmp_path / "none"))
    for name, value in (made_up | files | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setattr("producers.kafka.tokens._providers", {})


@pytest.mark.parametrize("region", [None, "ap-south-1"])
def test_the_token_for_msk_has_the_signature_that_aws_specifies(aws, region):
    kafka = KafkaSettings(**MSK, bootstrap_servers="127.0.0.1:1", sasl_aws_region=region)
    config, region = librdkafka_config(kafka), region or "eu-west-1"
    token, expiry, *_ = config["oauth_cb"](None)
    assert config["sasl.mechanism"] == "OAUTHBEARER"
    assert 600 < expiry - time.time() < 900
    url = urlsplit(base64.urlsafe_b64decode(f"{token}==").decode())
    query = dict(parse_qsl(url.query))
    signature, _ = query.pop("X-Amz-Signature"), query.pop("User-Agent")
    assert query["Action"] == "kafka-cluster:Connect"
    request = "GET", "/", urlencode(sorted(query.items()), quote_via=quote), f"host:{url.netloc}\n"
    digest = hashlib.sha256("\n".join([*request, "host", hashlib.sha256().hexdigest()]).encode())
    scope = query["X-Amz-Date"][:8], region, "kafka-cluster", "aws4_request"
    signed = "\n".join(
        ["AWS4-HMAC-SHA256", query["X-Amz-Date"], "/".join(scope), digest.hexdigest()]
    )
    key = b"AWS4made-up"
    for part in (*scope, signed):
        key = hmac.digest(key, part.encode(), "sha256")
    assert signature == key.hex()


@pytest.mark.slow
def test_apache_kafka_is_offered_the_token_for_msk_and_refuses_it(aws, secured_kafka):
    table = secured_kafka.security("SASL_SSL", "AWS_MSK_IAM")
    assert any("kafka-cluster:Connect" in refusal(table, timeout) for timeout in ("1s", "5s"))


def test_what_msk_lacks_is_named(aws, monkeypatch):
    table = MSK | {"bootstrap_servers": "127.0.0.1:1"}
    monkeypatch.setenv("AWS_PROFILE", "absent")
    assert "profile (absent) could not be found" in refusal(table)
    monkeypatch.setenv("AWS_REGION", "")
    assert "needs kafka.sasl_aws_region" in refusal(table)
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer.MSKAuthTokenProvider", None)
    assert "pip install 'boltzflow[msk]'" in refusal(table)

import socket

import pytest

from producers import InputError
from producers.kafka.connection import librdkafka_config, open_admin
from producers.kafka.security import secret
from producers.kafka.settings import KafkaSettings
from tests.support.brokers import assert_connects
from tests.support.certificates import make_authority

SECRET = "hunter2-é"
SASL = {"security_protocol": "sasl_ssl", "sasl_mechanism": "plain", "sasl_username": "me"}


def assert_refused(table, cause):
    """A refusal comes only at the timeout, so a longer one is tried only on a busy machine."""
    for timeout in ("150ms", "600ms", "5s"):
        with pytest.raises(InputError) as raised:
            open_admin(KafkaSettings(**table, connect_timeout=timeout))
        assert SECRET not in str(raised.value)
        if cause in str(raised.value):
            return
    pytest.fail(str(raised.value))


def test_a_closed_port_and_a_silent_one_are_told_apart():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        table = {"bootstrap_servers": f"127.0.0.1:{held.getsockname()[1]}"}
        assert_refused(table, "nothing listens there")
        held.listen()
        assert_refused(table, "connects but does not answer; check the port, or connect_timeout")


def test_each_mistake_in_security_is_named_and_its_advice_mends_it(secured_kafka, tmp_path):
    make_authority(tmp_path)
    scram, mutual = secured_kafka.security(), secured_kafka.security("SSL")
    anonymous = {name: value for name, value in mutual.items() if "ssl_" not in name}
    anonymous["ssl_ca_location"] = mutual["ssl_ca_location"]
    password, plain = secured_kafka.password, {"bootstrap_servers": secured_kafka.address}
    by_name = scram["bootstrap_servers"].replace("127.0.0.1", "localhost")
    stranger = {"ssl_ca_location": str(tmp_path / "ca.pem")}
    for table, cause, mended in (
        (
            scram | {"sasl_password": SECRET},
            "name or password",
            scram | {"sasl_password": password},
        ),
        (scram | stranger, "not trusted; check ssl_ca_location", scram),
        (scram | {"bootstrap_servers": by_name}, "certificate is for another host", scram),
        (scram | plain, "check security_protocol", plain),
        ({"bootstrap_servers": scram["bootstrap_servers"]}, "check security_protocol", scram),
        (anonymous, "client certificate", mutual),
        (
            mutual | {"ssl_key_password": SECRET},
            "the right ssl_key_password",
            mutual | {"ssl_key_password": password},
        ),
        ({"bootstrap_servers": f"{secured_kafka.address}/events"}, "write HOST:PORT", plain),
    ):
        assert_refused(table, cause)
        assert_connects(mended)


def test_scram_256_without_tls(secured_kafka):
    assert_connects(secured_kafka.security("SASL_PLAINTEXT", "scram-sha-256"))


@pytest.mark.parametrize("content", ["{}", "{}\n", "{}\r\n", "\ufeff{}\r\n\r\n", "\n{}\n  \n"])
def test_a_secrets_file_as_editors_save_it(tmp_path, content):
    (tmp_path / "secret").write_bytes(content.format(SECRET).encode())
    settings = KafkaSettings(**SASL, sasl_password_file=str(tmp_path / "secret"))
    assert secret(settings, "sasl_password") == SECRET


def test_secrets_are_in_no_text():
    assert SECRET not in repr(KafkaSettings(**SASL, sasl_password=SECRET, ssl_key_password=SECRET))
    for misplaced in (
        KafkaSettings(**SASL, sasl_password_file=SECRET),
        KafkaSettings(bootstrap_servers=f"me:{SECRET}@127.0.0.1"),
    ):
        with pytest.raises(InputError) as raised:
            librdkafka_config(misplaced)
        assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("table", "message", "advised"),
    [
        (
            {"sasl_password": SECRET},
            "sasl_password is set, but security_protocol PLAINTEXT",
            SASL,
        ),
        ({"ssl_ca_location": "ca.pem"}, "has no SSL", {"security_protocol": "SSL"}),
        ({"security_protocol": "TLS"}, "one of PLAINTEXT, SSL", {"security_protocol": "SSL"}),
        (SASL, "SASL needs sasl_username, and sasl_password_file", {"sasl_password_file": "file"}),
        (
            SASL | {"sasl_mechanism": "GSSAPI", "sasl_password": SECRET},
            "sasl_mechanism must be one of PLAIN",
            {"sasl_mechanism": "PLAIN"},
        ),
        (
            {"security_protocol": "SSL", "ssl_key_location": "key.pem"},
            "needs ssl_certificate_location",
            {"ssl_certificate_location": "client.pem"},
        ),
    ],
)
def test_half_set_security_is_refused_until_the_advice_is_followed(table, message, advised):
    with pytest.raises(InputError, match=message):
        KafkaSettings(**table)
    assert KafkaSettings(**table | advised).uses_tls

import socket
from contextlib import closing

import pytest

from producers import InputError
from producers.kafka.connection import librdkafka_config, open_admin
from producers.kafka.security import secret
from producers.kafka.settings import KafkaSettings
from tests.support.certificates import make_authority

SECRET = "hunter2-é"
SASL = {"security_protocol": "sasl_ssl", "sasl_mechanism": "plain", "sasl_username": "me"}


def refusal(**table):
    with pytest.raises(InputError) as raised:
        open_admin(KafkaSettings(**{"connect_timeout": "3s"} | table))
    assert SECRET not in str(raised.value)
    return str(raised.value)


def test_a_closed_port_and_a_silent_one_are_told_apart():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        table = {"bootstrap_servers": f"127.0.0.1:{held.getsockname()[1]}"}
        assert refusal(**table, connect_timeout="500ms").endswith("nothing listens there")
        held.listen()
        assert "connects but does not answer" in refusal(**table, connect_timeout="500ms")


def test_each_mistake_in_security_is_named(secured_kafka, tmp_path):
    make_authority(tmp_path)
    scram, mutual = secured_kafka.security(), secured_kafka.security("SSL")
    anonymous = {name: value for name, value in mutual.items() if "ssl_" not in name}
    anonymous["ssl_ca_location"] = mutual["ssl_ca_location"]
    by_name = scram["bootstrap_servers"].replace("127.0.0.1", "localhost")
    for table, cause in (
        (scram | {"sasl_password": SECRET}, "the user name or password"),
        (scram | {"ssl_ca_location": str(tmp_path / "ca.pem")}, "certificate is not trusted"),
        (scram | {"bootstrap_servers": by_name}, "certificate is for another host"),
        (scram | {"bootstrap_servers": secured_kafka.address}, "check security_protocol"),
        ({"bootstrap_servers": scram["bootstrap_servers"]}, "check security_protocol"),
        (anonymous, "client certificate"),
        (mutual | {"ssl_key_password": SECRET}, "the right ssl_key_password"),
    ):
        assert cause in refusal(**table)


def test_scram_256_without_tls(secured_kafka):
    table = secured_kafka.security("SASL_PLAINTEXT", "scram-sha-256")
    with closing(open_admin(KafkaSettings(**table, connect_timeout="30s"))) as admin:
        assert admin.describe_cluster()["brokers"]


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
    ("table", "message"),
    [
        ({"sasl_password": SECRET}, "sasl_password is set, but security_protocol PLAINTEXT"),
        ({"ssl_ca_location": "ca.pem"}, "has no SSL"),
        (SASL, "SASL needs sasl_username, and sasl_password_file"),
        (SASL | {"sasl_mechanism": "GSSAPI"}, "sasl_mechanism must be one of"),
    ],
)
def test_half_set_security_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        KafkaSettings(**table)

import ssl
from base64 import b64encode
from types import SimpleNamespace

import pytest

from flows.codecs.features import Unusable
from flows.codecs.schemas import RegistryUnavailable, document_reader, unknown_ids
from flows.codecs.schemas.client import patiently
from flows.errors import JobError
from flows.settings.loading import load_settings
from flows.settings.registry import RegistrySettings
from producers.errors import InputError
from tests.support.certificates import issue, make_authority
from tests.support.mock_registry import MockRegistry
from tests.support.registry import framed

SEVEN = framed(1, b"\x0e")


def avro_reader(url, **settings):
    return document_reader("avro", RegistrySettings(url=url, **settings))


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1e6, monotonic=lambda: clock.now)
    monkeypatch.setattr(unknown_ids, "time", clock)
    return clock


def test_an_unknown_id_and_another_format_are_the_messages_fault(registry, reader, subject):
    with pytest.raises(Unusable, match="the registry has no schema 2000000000") as raised:
        reader("avro")(framed(2 * 10**9, b""))
    assert raised.value.kind == "unknown_schema"
    message = framed(registry.register(subject, {"type": "long"}), b"\x0e")
    for wrong in ("protobuf", "json"):
        with pytest.raises(Unusable, match='is for format = "avro"'):
            reader(wrong)(message)
    assert reader("avro")(message) == 7


def test_a_wrong_path_is_not_taken_for_an_unknown_id(registry):
    with pytest.raises(RegistryUnavailable, match=r"HTTP 404; check schema_registry\.url"):
        avro_reader(registry.url.replace("v6", "v6/nothing"), timeout="30s")(SEVEN)


def test_a_schema_is_fetched_once_for_all_readers(mock):
    mock.add('"long"')
    assert [avro_reader(mock.url)(SEVEN) for _ in range(3)] == [7] * 3
    assert len(mock.requests) == 1


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ((500, '{"error_code": 50001}'), "answers HTTP 500"),
        ((503, "<html>"), "answers HTTP 503"),
        ((429, ""), "answers HTTP 429"),
        ((401, '{"error_code": 40101}'), "refuses us"),
        ((403, ""), "refuses us"),
        ((200, "<html>"), "does not answer as a registry"),
    ],
)
def test_trouble_is_one_attempt_and_leaves_no_trace(mock, answer, said):
    mock.add('"long"')
    read, mock.answer = avro_reader(mock.url), answer
    with pytest.raises(RegistryUnavailable, match=said):
        read(SEVEN)
    assert len(mock.requests) == 1
    mock.answer = None
    assert read(SEVEN) == 7


def test_a_silent_registry_is_given_up_and_the_next_address_is_tried(mock):
    mock.answering.clear()
    for _ in range(2):
        with pytest.raises(RegistryUnavailable, match="cannot be reached: timed out"):
            avro_reader(mock.url, timeout="0.2s")(SEVEN)
    assert len(mock.requests) <= 1
    with MockRegistry() as spare:
        spare.add('"long"')
        read = avro_reader(f"{mock.url}, {spare.url}/", timeout="0.2s")
        assert patiently(lambda: read(SEVEN), "1m") == 7


@pytest.mark.parametrize(("count", "requests", "seconds"), [(3, 3, 0), (1000, 6, 0.3)])
def test_a_denied_id_is_asked_about_again_but_not_often(mock, clock, count, requests, seconds):
    read = avro_reader(mock.url)
    for _ in range(count):
        with pytest.raises(Unusable):
            read(SEVEN)
    assert len(mock.requests) == requests
    mock.add('"long"')
    clock.now += seconds
    assert read(SEVEN) == 7


def verdict(read, message):
    try:
        return read(message)
    except Unusable as error:
        return error.kind


def test_a_stream_of_one_bad_id_does_not_keep_another_denied(mock, clock):
    read = avro_reader(mock.url)
    assert verdict(read, SEVEN) == "unknown_schema"
    mock.add('"long"')
    for _ in range(200):
        clock.now += 0.01
        verdict(read, framed(9, b""))
    assert read(SEVEN) == 7


@pytest.mark.parametrize("pause", [1, 60])
def test_a_flood_of_ids_is_slowed_down_and_spoils_no_good_message(mock, clock, monkeypatch, pause):
    monkeypatch.setattr(unknown_ids, "_NEW_PER_SECOND", 5)
    mock.add('"long"')
    read, waits = avro_reader(mock.url), 0
    messages = [*(framed(n, b"") for n in range(2, 92)), SEVEN]
    while True:
        try:
            verdicts = [verdict(read, message) for message in messages]
            break
        except RegistryUnavailable:
            clock.now, waits = clock.now + pause, waits + 1
            assert waits < 10
    assert verdicts == ["unknown_schema"] * 90 + [7]
    assert len(mock.requests) <= 52 + 5 * min(pause, 11) * waits


@pytest.mark.parametrize("schema", ["{", '"Lost"', '{"type": "record"}', "[" * 10**5], ids=range(4))
def test_a_broken_schema_is_named(mock, schema):
    mock.add(schema)
    with pytest.raises(Unusable, match="its schema 1 cannot be used"):
        avro_reader(mock.url)(SEVEN)


def test_a_deleted_reference_is_named(mock):
    mock.add('"Shop"', references=[{"name": "Shop", "subject": "shop/s", "version": 9}])
    with pytest.raises(Unusable, match="refers to version 9 of shop/s"):
        avro_reader(mock.url)(SEVEN)
    assert "/subjects/shop%2Fs/versions/9" in mock.requests[-1].path


def test_credentials_are_sent_and_a_token_is_read_anew(mock, tmp_path):
    first, second, file = mock.add('"long"'), mock.add('"int"'), tmp_path / "secret"
    file.write_bytes(b"\xef\xbb\xbfone\r\n")
    avro_reader(mock.url, username="é", password_file=str(file))(SEVEN)
    read = avro_reader(mock.url, token_file=str(file))
    read(framed(first, b"\0"))
    file.write_text("two\n")
    read(framed(second, b"\0"))
    basic = f"Basic {b64encode('é:one'.encode()).decode()}"
    sent = [request.headers["Authorization"] for request in mock.requests]
    assert sent == [basic, "Bearer one", "Bearer two"]
    file.unlink()
    with pytest.raises(RegistryUnavailable, match=r"schema_registry\.token_file: No such file"):
        read(framed(3, b""))


def test_both_sides_prove_who_they_are(tmp_path):
    make_authority(tmp_path)
    issue(tmp_path, "server", host="127.0.0.1")
    issue(tmp_path, "client", password="hunter2")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    tls.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    trusting = {"ssl_ca_location": str(tmp_path / "ca.pem")}
    known = {
        "ssl_certificate_location": str(tmp_path / "client.pem"),
        "ssl_key_password": "hunter2",
    }
    known["ssl_key_location"] = str(tmp_path / "client.key")
    with MockRegistry(tls) as mock:
        mock.add('"long"')
        for lacking in (trusting, known):
            with pytest.raises(RegistryUnavailable, match="cannot be reached"):
                avro_reader(mock.url, **lacking)(SEVEN)
        assert avro_reader(mock.url, **trusting, **known)(SEVEN) == 7


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ({"url": "registry:8081"}, "must look like"),
        ({"url": "http://registry:port"}, "must look like"),
        ({"url": "https://me:hunter2@registry"}, "must not hold credentials"),
        ({"url": "http://registry", "ssl_ca_location": "ca.pem"}, "does not begin with https"),
        ({"url": "http://registry", "password": "hunter2"}, "go together"),
        ({"url": "http://registry", "timeout": "soon"}, "soon"),
        ({"token": "hunter2"}, "token needs url"),
    ],
)
def test_wrong_settings_are_named_without_their_secrets(table, said):
    with pytest.raises((JobError, InputError), match=said) as raised:
        load_settings({"schema_registry": table}, {}, environment={})
    assert "hunter2" not in str(raised.value)


def test_secrets_are_masked():
    settings = RegistrySettings(url="https://registry", token="hunter2", ssl_key_password="hunter2")
    assert "hunter2" not in repr(settings) + str(list(settings.__rich_repr__()))


def test_a_binary_format_needs_a_registry():
    with pytest.raises(JobError, match=r"needs schema_registry\.url"):
        document_reader("avro", RegistrySettings())

"""Connections for both Kafka libraries, from one `[kafka]` table."""

import logging
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaProducer, codec
from kafka.errors import (
    AuthorizationError,
    KafkaConfigurationError,
    KafkaError,
    PolicyViolationError,
    UnknownError,
)

from producers.errors import InputError
from producers.kafka.properties import LIBRDKAFKA_DEFAULTS, kafka_python_config
from producers.kafka.security import secret, tls_context, tls_files
from producers.kafka.settings import MSK_IAM, OAUTHBEARER, KafkaSettings
from producers.kafka.tokens import librdkafka_login, token_provider
from producers.messages.times import duration

_EMBEDDED_VERSION = (2, 3)
_ADDRESS = re.compile(r"(?:\w+://)?(\[[0-9a-fA-F:.]+\]|[\w.-]+)(?::(\d{1,5}))?/?")
_HINTS = (
    ("SaslAuthenticationFailed", "it refused {login}"),
    ("UnsupportedSaslMechanism", "it does not offer this sasl_mechanism"),
    ("IllegalSaslState", "it does not expect SASL; check security_protocol"),
    ("mismatch", "its certificate is for another host"),
    ("CERTIFICATE_VERIFY_FAILED", "its certificate is not trusted; check ssl_ca_location"),
    ("ALERT_BAD_CERTIFICATE", "it wants a client certificate that it trusts"),
    ("ALERT_CERTIFICATE", "it wants a client certificate that it trusts"),
    ("Handshake failed", "the TLS handshake failed; check security_protocol"),
    ("ECONNREFUSED", "the connection was refused, so nothing listens there"),
    ("DNS", "the host name is unknown"),
)
_LOGINS = {
    OAUTHBEARER: "the token, whose audience, issuer and scope must be what it expects",
    MSK_IAM: "the token, which needs the cluster's region and the right kafka-cluster:Connect",
}
_COMPRESSORS = {"snappy": "python-snappy", "lz4": "lz4", "zstd": "zstandard"}
_HANG_UPS = ("socket disconnected", "reset by peer", "Broken pipe", "EOF occurred")
_connecting = threading.Lock()
_library_log = logging.getLogger("kafka")


class NotPermitted(InputError):
    """The cluster's ACLs or policies forbid the request, so a retry cannot help."""


class _Producer(KafkaProducer):  # type: ignore[misc]
    """kafka-python's producer, made to survive a split batch and a fork."""

    def __init__(self, **config: Any) -> None:
        self._process = os.getpid()
        super().__init__(**config)

    def flush(self, timeout: float | None = None) -> None:
        # It raises "Future not done" when a batch that it waits for is split to fit the topic.
        while True:
            with suppress(UnknownError):
                super().flush(timeout)
                return

    def close(self, timeout: float | None = None, null_logger: bool = False) -> None:
        # Also called at exit. A child's copy has no thread, and shares the parent's sockets.
        if os.getpid() == self._process:
            super().close(timeout, null_logger)


def open_producer(kafka: KafkaSettings, **overrides: Any) -> KafkaProducer:
    defaults = {
        # A mistyped name must not become a topic with the broker's default partition count.
        "allow_auto_create_topics": kafka.embedded,
        "metrics_enabled": False,
        "max_block_ms": duration(kafka.connect_timeout),
        "reconnect_backoff_max_ms": 2000,
        "acks": "all",
        # With this, kafka-python also keeps only one batch of a partition in flight. A broker takes
        # any first sequence number (KAFKA-15591), so a second could overtake a retried first.
        "enable_idempotence": True,
    }
    compression = kafka_python_config(kafka.properties).get("compression_type")
    if compression in _COMPRESSORS and not getattr(codec, f"has_{compression}")():
        raise InputError(
            f"property compression.type: kafka-python needs a package for {compression}; "
            f"pip install {_COMPRESSORS[compression]}, or choose gzip"
        )
    return _open(_Producer, kafka, defaults | overrides)


def open_admin(kafka: KafkaSettings) -> KafkaAdminClient:
    return _open(KafkaAdminClient, kafka, {})


def librdkafka_config(kafka: KafkaSettings) -> dict[str, Any]:
    """For confluent-kafka: the connection and the user's properties. Never log it."""
    authorities, certificate, key = tls_files(kafka)
    config = {
        "bootstrap.servers": ",".join(_servers(kafka)),
        "security.protocol": kafka.protocol,
        "sasl.mechanism": _wire_mechanism(kafka),
        **(librdkafka_login(kafka) if kafka.uses_tokens else {}),
        "sasl.username": kafka.sasl_username,
        "sasl.password": secret(kafka, "sasl_password"),
        "ssl.ca.location": authorities,
        "ssl.certificate.location": certificate,
        "ssl.key.location": key,
        "ssl.key.password": secret(kafka, "ssl_key_password"),
    }
    given = {name: value for name, value in config.items() if value}
    return LIBRDKAFKA_DEFAULTS | given | kafka.properties


@contextmanager
def kafka_errors(doing: str) -> Iterator[None]:
    """Turn kafka-python's errors into one line that starts "cannot `doing`"."""
    try:
        yield
    except KafkaError as error:
        forbidden = isinstance(error, AuthorizationError | PolicyViolationError)
        raise (NotPermitted if forbidden else InputError)(f"cannot {doing}: {error}") from None


def _servers(kafka: KafkaSettings) -> list[str]:
    found = [_ADDRESS.fullmatch(part) for part in kafka.bootstrap_servers.replace(",", " ").split()]
    servers = [
        f"{each[1]}:{each[2] or 9092}" for each in found if each and int(each[2] or 0) < 2**16
    ]
    if not servers or len(servers) < len(found):
        # Not quoted, since an address such as user:password@host holds a secret.
        raise InputError("setting kafka.bootstrap_servers: write HOST:PORT, with commas between")
    return servers


def _wire_mechanism(kafka: KafkaSettings) -> str | None:
    return OAUTHBEARER if kafka.uses_tokens else kafka.mechanism or None


def _open(client_class: Any, kafka: KafkaSettings, overrides: dict[str, Any]) -> Any:
    config = {
        "bootstrap_servers": _servers(kafka),
        "bootstrap_timeout_ms": duration(kafka.connect_timeout),
        "client_id": LIBRDKAFKA_DEFAULTS["client.id"],
        "api_version": _EMBEDDED_VERSION if kafka.embedded else None,
        "security_protocol": kafka.protocol,
        "ssl_context": tls_context(kafka, kafka.properties) if kafka.uses_tls else None,
        "sasl_mechanism": _wire_mechanism(kafka),
        "sasl_plain_username": kafka.sasl_username,
        "sasl_plain_password": secret(kafka, "sasl_password"),
    }
    if kafka.uses_tokens:
        config["sasl_oauth_token_provider"] = provider = token_provider(kafka)
        # Without a token there is no use in waiting for the broker.
        provider.valid_token()
    properties = kafka_python_config(kafka.properties).items()
    chosen = {name: value for name, value in properties if name in client_class.DEFAULT_CONFIG}
    with _captured_log() as logged:
        try:
            return client_class(**config | overrides | chosen)
        except KafkaConfigurationError as error:
            raise InputError(f"kafka-python refuses the settings of [kafka]: {error}") from None
        except KafkaError as error:
            logged.append(str(error))
    cause = _cause(kafka, logged)
    raise InputError(f"cannot connect to Kafka at {','.join(_servers(kafka))}: {cause}")


def _cause(kafka: KafkaSettings, logged: list[str]) -> str:
    text = "\n".join(logged)
    login = _LOGINS.get(kafka.mechanism, "the user name or password")
    for sign, hint in _HINTS:
        if sign in text:
            return hint.format(login=login)
    # kafka-python drops a refusal that arrives together with the end of the connection.
    if any(sign in text for sign in _HANG_UPS):
        if kafka.uses_sasl and "broker_version=(" in text:
            return f"it hung up at the login; check {login}, and sasl_mechanism"
        certificate = ", and whether it wants a client certificate" if kafka.uses_tls else ""
        return f"it hung up; check security_protocol{certificate}"
    if "RequestTimedOut" in text:
        return "it connects but does not answer; check the port, or connect_timeout"
    return f"no answer in {kafka.connect_timeout} ({logged[0]})"


class _LogCapture(logging.Handler):
    """Takes over kafka-python's log until `restore`."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: list[str] = []
        self._before = _library_log.level, _library_log.propagate
        _library_log.addHandler(self)
        _library_log.setLevel(logging.WARNING)
        _library_log.propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())

    def restore(self) -> None:
        level, _library_log.propagate = self._before
        _library_log.setLevel(level)
        _library_log.removeHandler(self)


@contextmanager
def _captured_log() -> Iterator[list[str]]:
    """kafka-python raises a bare timeout whatever went wrong, and only logs the cause."""
    with _connecting:
        capture = _LogCapture()
        try:
            yield capture.lines
        finally:
            capture.restore()


def _after_fork() -> None:
    """A thread that was connecting is gone, and would never give back the lock or the log."""
    global _connecting
    _connecting = threading.Lock()
    for handler in _library_log.handlers.copy():
        if isinstance(handler, _LogCapture):
            handler.restore()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)

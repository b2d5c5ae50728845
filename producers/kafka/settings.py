"""The `[kafka]` and `[topics]` tables of the settings."""

from collections.abc import Iterator
from typing import Annotated

import msgspec

from producers.errors import InputError

TopicName = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9._-]{1,249}\Z")]

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_SECRETS = ("sasl_password", "ssl_key_password")


class KafkaSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How to reach the cluster. The names are librdkafka's, with underscores for dots."""

    bootstrap_servers: str = "localhost:9092"
    group: str = "boltzflow"
    """The consumer group whose offsets show the job's progress."""
    connect_timeout: str = "5s"
    embedded: bool = False
    """The broker is librdkafka's mock cluster, which speaks an older and smaller protocol."""
    security_protocol: str = "PLAINTEXT"
    sasl_mechanism: str | None = None
    sasl_username: str | None = None
    sasl_password: str | None = None
    sasl_password_file: str | None = None
    ssl_ca_location: str | None = None
    ssl_certificate_location: str | None = None
    ssl_key_location: str | None = None
    ssl_key_password: str | None = None
    ssl_key_password_file: str | None = None

    @property
    def protocol(self) -> str:
        return self.security_protocol.upper()

    @property
    def uses_tls(self) -> bool:
        return self.protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.protocol.startswith("SASL")

    def __post_init__(self) -> None:
        if self.protocol not in _PROTOCOLS:
            raise InputError(f"security_protocol must be one of {', '.join(_PROTOCOLS)}")
        # Ignoring these would send in the clear what the user means to protect.
        for name, _ in self.__rich_repr__():
            kind = name.partition("_")[0]
            if not {"ssl": self.uses_tls, "sasl": self.uses_sasl}.get(kind, True):
                raise InputError(
                    f"{name} is set, but security_protocol {self.protocol} has no {kind.upper()}"
                )
        if self.uses_sasl:
            if (self.sasl_mechanism or "").upper() not in _MECHANISMS:
                raise InputError(f"sasl_mechanism must be one of {', '.join(_MECHANISMS)}")
            if not self.sasl_username or not (self.sasl_password or self.sasl_password_file):
                raise InputError(
                    "SASL needs sasl_username, and sasl_password_file or sasl_password "
                    "(the variable BOLTZFLOW_KAFKA_SASL_PASSWORD)"
                )
        if self.ssl_key_location and not self.ssl_certificate_location:
            raise InputError("ssl_key_location needs ssl_certificate_location")

    def __rich_repr__(self) -> Iterator[tuple[str, object]]:  # type: ignore[override]
        for name in self.__struct_fields__:
            if (value := getattr(self, name)) is not None:
                yield name, "***" if name in _SECRETS else value

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"KafkaSettings({fields})"


class TopicSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The names of the job's topics."""

    events: TopicName = "events"
    labels: TopicName = "labels"
    decisions: TopicName = "decisions"
    outcomes: TopicName = "outcomes"
    dead_letters: TopicName = "dead-letters"
    partitions: Annotated[int, msgspec.Meta(ge=1, le=1024)] | None = None
    """For topics that must be created: by default as many as the others have, else one."""
    control: TopicName | None = None
    """Through which partitions share what they learn. By default it is named after `decisions`."""

    @property
    def control_name(self) -> str:
        return self.control or f"{self.decisions[:241]}-control"

    @property
    def names(self) -> tuple[str, ...]:
        """The five that have the same number of partitions."""
        return self.events, self.labels, self.decisions, self.outcomes, self.dead_letters

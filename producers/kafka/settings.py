"""The `[kafka]` and `[topics]` tables of the settings."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import msgspec

from producers.errors import InputError
from producers.kafka.properties import checked_properties

TopicName = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9._-]{1,249}\Z")]

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
OAUTHBEARER, MSK_IAM = "OAUTHBEARER", "AWS_MSK_IAM"
_MECHANISMS = {
    **dict.fromkeys(
        ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"), ("sasl_username", "sasl_password")
    ),
    OAUTHBEARER: ("sasl_oauthbearer_", "https_"),
    MSK_IAM: ("sasl_aws_",),
}
"""How the names of each one's settings begin."""
_LOGINS = tuple(start for starts in _MECHANISMS.values() for start in starts)
_URL = re.compile(r"https?://(\[[0-9a-f:.]+\]|[\w.-]+)(:\d{1,5})?([/?][!-~]*)?", re.I | re.A)
_EXTENSION = re.compile(r"(?!auth=)([A-Za-z]+)=([ -~]+)")
"""RFC 7628, section 3.1."""


class SecuredSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What any connection has: certificates, and secrets that are never shown."""

    TABLE: ClassVar[str]
    SECRETS: ClassVar[tuple[str, ...]]
    """The settings that are secrets, or may hold one."""

    ssl_ca_location: str | None = None
    ssl_certificate_location: str | None = None
    ssl_key_location: str | None = None
    ssl_key_password: str | None = None
    ssl_key_password_file: str | None = None

    def __rich_repr__(self) -> Iterator[tuple[str, object]]:  # type: ignore[override]
        for name in self.__struct_fields__:
            if (value := getattr(self, name)) not in (None, {}):
                yield name, "***" if name in self.SECRETS else value

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"{type(self).__name__}({fields})"


class KafkaSettings(SecuredSettings, frozen=True, kw_only=True):
    """How to reach the cluster. The names are librdkafka's, with underscores for dots."""

    TABLE = "kafka"
    SECRETS = (
        "sasl_password",
        "sasl_oauthbearer_client_secret",
        "sasl_oauthbearer_extensions",
        "sasl_oauthbearer_token_endpoint_url",
        "ssl_key_password",
        "properties",
    )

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
    sasl_oauthbearer_method: str | None = None
    """Only "oidc", so that librdkafka's settings can be copied whole."""
    sasl_oauthbearer_token_endpoint_url: str | None = None
    sasl_oauthbearer_client_id: str | None = None
    sasl_oauthbearer_client_secret: str | None = None
    sasl_oauthbearer_client_secret_file: str | None = None
    sasl_oauthbearer_scope: str | None = None
    sasl_oauthbearer_extensions: str | None = None
    https_ca_location: str | None = None
    """The authorities of the token endpoint."""
    sasl_aws_region: str | None = None
    properties: dict[str, Any] = {}
    """Any other client properties. Once checked, they are flat, and their values are text."""

    @property
    def protocol(self) -> str:
        return self.security_protocol.upper()

    @property
    def uses_tls(self) -> bool:
        return self.protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.protocol.startswith("SASL")

    @property
    def mechanism(self) -> str:
        return (self.sasl_mechanism or "").upper()

    @property
    def uses_tokens(self) -> bool:
        return self.mechanism in (OAUTHBEARER, MSK_IAM)

    @property
    def extensions(self) -> dict[str, str]:
        """What is sent to the broker with a token."""
        parts = filter(None, map(str.strip, (self.sasl_oauthbearer_extensions or "").split(",")))
        found = [_EXTENSION.fullmatch(part) for part in parts]
        if not all(found):
            raise InputError("write sasl_oauthbearer_extensions as name=value, with commas between")
        return {each[1]: each[2] for each in found if each}

    def __post_init__(self) -> None:
        if self.protocol not in _PROTOCOLS:
            raise InputError(f"security_protocol must be one of {', '.join(_PROTOCOLS)}")
        if not isinstance(self.properties, dict):
            raise InputError("properties must be a dict, by librdkafka's names")
        settings = {name.replace("_", "."): name for name in self.__struct_fields__}
        checked = checked_properties(self.properties, settings)
        msgspec.structs.force_setattr(self, "properties", checked)
        given = [name for name, _ in self.__rich_repr__()]
        # Ignoring these would send in the clear what the user means to protect.
        for name in (*given, *checked):
            kind = re.split(r"[._]", name.replace("https", "sasl"))[0]
            if not {"ssl": self.uses_tls, "sasl": self.uses_sasl}.get(kind, True):
                raise InputError(
                    f"{name} is set, but security_protocol {self.protocol} has no {kind.upper()}"
                )
        if self.uses_sasl:
            self._check_login(given)
        self._check_certificate()

    def _check_login(self, given: list[str]) -> None:
        if self.mechanism not in _MECHANISMS:
            raise InputError(f"sasl_mechanism must be one of {', '.join(_MECHANISMS)}")
        for name in given:
            if name.startswith(_LOGINS) and not name.startswith(_MECHANISMS[self.mechanism]):
                advice = "; for Amazon MSK, set sasl_mechanism to " + MSK_IAM
                raise InputError(
                    f"{name} is set, but sasl_mechanism {self.mechanism} does not use it"
                    + (advice if name == "sasl_aws_region" else "")
                )
        if self.mechanism == OAUTHBEARER:
            self._check_oidc()
        elif self.mechanism != MSK_IAM:
            self._require("SASL", "sasl_username", "sasl_password")
        elif not self.uses_tls:
            raise InputError(f"{MSK_IAM} needs security_protocol SASL_SSL")

    def _check_oidc(self) -> None:
        if (self.sasl_oauthbearer_method or "oidc").lower() != "oidc":
            raise InputError("sasl_oauthbearer_method must be oidc")
        if not _URL.fullmatch(self.sasl_oauthbearer_token_endpoint_url or ""):
            raise InputError(
                f"{OAUTHBEARER} needs sasl_oauthbearer_token_endpoint_url, as https://HOST/PATH "
                f"without a user or password; for Amazon MSK, set sasl_mechanism to {MSK_IAM}"
            )
        self._require(OAUTHBEARER, "sasl_oauthbearer_client_id", "sasl_oauthbearer_client_secret")
        _ = self.extensions

    def _require(self, login: str, user: str, secret: str) -> None:
        if not getattr(self, user) or not (
            getattr(self, secret) or getattr(self, f"{secret}_file")
        ):
            raise InputError(
                f"{login} needs {user}, and {secret}_file or {secret} "
                f"(the variable BOLTZFLOW_KAFKA_{secret.upper()})"
            )

    def _check_certificate(self) -> None:
        if self.ssl_key_location and not self.ssl_certificate_location:
            raise InputError("ssl_key_location needs ssl_certificate_location")
        if ("ssl.key.pem" in self.properties) != ("ssl.certificate.pem" in self.properties):
            raise InputError("the properties ssl.certificate.pem and ssl.key.pem need each other")
        for part in ("ca", "certificate"):
            if f"ssl.{part}.pem" in self.properties and getattr(self, f"ssl_{part}_location"):
                raise InputError(f"give ssl_{part}_location or ssl.{part}.pem, but not both")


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

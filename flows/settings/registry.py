"""The `[schema_registry]` table of the settings."""

from typing import Literal
from urllib.parse import urlsplit

from producers.errors import InputError
from producers.kafka.settings import SecuredSettings
from producers.messages.times import duration


class RegistrySettings(SecuredSettings, frozen=True, kw_only=True):
    """How to reach the schema registry."""

    TABLE = "schema_registry"
    SECRETS = ("password", "token", "ssl_key_password")

    url: str | None = None
    """Several, with commas between, are tried in turn."""
    output: Literal["avro", "protobuf", "json"] | None = None
    """The format of decisions and outcomes. Without it they are plain JSON."""
    timeout: str = "3s"
    username: str | None = None
    password: str | None = None
    password_file: str | None = None
    token: str | None = None
    token_file: str | None = None
    """Read again for each request, since tokens expire."""

    @property
    def urls(self) -> list[str]:
        return [url.strip().rstrip("/") for url in self.url.split(",")] if self.url else []

    def __post_init__(self) -> None:
        given = [name for name, _ in self.__rich_repr__() if name != "timeout"]
        if given and not self.url:
            raise InputError(f"{given[0]} needs url")
        # No error repeats the url, which may hold a password.
        if "@" in (self.url or ""):
            raise InputError("url must not hold credentials: set username and password_file")
        for url in self.urls:
            if not _is_http(url):
                raise InputError("url must look like https://HOST:PORT, with or without a path")
            for name in given:
                if name.startswith("ssl_") and urlsplit(url).scheme != "https":
                    raise InputError(f"{name} is set, but url does not begin with https://")
        if bool(self.username) != bool(self.password or self.password_file):
            raise InputError("username and password (or password_file) go together")
        if self.username and (self.token or self.token_file):
            raise InputError("give a username or a token, not both")
        if self.ssl_key_location and not self.ssl_certificate_location:
            raise InputError("ssl_key_location needs ssl_certificate_location")
        if duration(self.timeout) <= 0:
            raise InputError("timeout must be above 0")


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        whole = parts.hostname and parts.port != 0 and not (parts.query or parts.fragment)
    except ValueError:
        return False
    return bool(whole) and parts.scheme in ("http", "https") and url.isascii() and " " not in url

"""The `[schema_registry]` table of the settings."""

from collections.abc import Iterator
from urllib.parse import urlsplit

import msgspec

from producers.errors import InputError
from producers.messages.times import duration

_SECRETS = ("password", "token", "ssl_key_password")


class RegistrySettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How to reach the schema registry."""

    url: str | None = None
    """Several, with commas between, are tried in turn."""
    timeout: str = "3s"
    username: str | None = None
    password: str | None = None
    password_file: str | None = None
    token: str | None = None
    token_file: str | None = None
    """Read again for each request, since tokens expire."""
    ssl_ca_location: str | None = None
    ssl_certificate_location: str | None = None
    ssl_key_location: str | None = None
    ssl_key_password: str | None = None
    ssl_key_password_file: str | None = None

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

    def __rich_repr__(self) -> Iterator[tuple[str, object]]:  # type: ignore[override]
        for name in self.__struct_fields__:
            if (value := getattr(self, name)) is not None:
                yield name, "***" if name in _SECRETS else value

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"RegistrySettings({fields})"


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        whole = parts.hostname and parts.port != 0 and not (parts.query or parts.fragment)
    except ValueError:
        return False
    return bool(whole) and parts.scheme in ("http", "https") and url.isascii() and " " not in url

"""The few calls of a schema registry's REST interface that we need."""

import logging
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.client import HTTPException
from typing import Literal, TypeVar
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import msgspec

from flows.errors import JobError
from flows.settings.registry import RegistrySettings
from producers.errors import InputError
from producers.kafka.security import secret, tls_context
from producers.messages.times import duration

Format = Literal["json", "avro", "protobuf"]
_Answer = TypeVar("_Answer")

_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_MOST_BYTES = 16 << 20
_NOT_FOUND = (40401, 40402, 40403)
"""The codes for a subject, a version and a schema. Any other 404 means a wrong address."""
_REFUSALS = (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)
_RETRY_SECONDS = 0.5

log = logging.getLogger(__name__)


class RegistryUnavailable(JobError):
    """The registry gives no answer now. The message is not at fault, and can be tried again."""


class SchemaRefused(JobError):
    """The registry does not take a schema under a subject."""


class Reference(msgspec.Struct, frozen=True):
    """Another schema, which one imports under `name`."""

    name: str
    subject: str
    version: int


class Schema(msgspec.Struct, frozen=True, rename={"text": "schema", "type": "schemaType"}):
    """A schema as the registry holds it."""

    text: str
    type: str = "AVRO"
    references: tuple[Reference, ...] | None = ()


class _Registered(msgspec.Struct):
    id: int


class _Verdict(msgspec.Struct):
    is_compatible: bool


class _Failure(msgspec.Struct):
    error_code: int = 0
    message: str = ""


class RegistryClient:
    """Makes one short attempt at each address, and otherwise raises `RegistryUnavailable`."""

    def __init__(self, settings: RegistrySettings) -> None:
        self._settings, self._urls = settings, settings.urls
        self._timeout = duration(settings.timeout) / 1000
        self._tls = tls_context(settings)
        self._authorization()  # So that a missing file shows at the start.
        self._failure, self._quiet_until = "", 0.0

    def schema(self, schema_id: int) -> Schema | None:
        return self._ask(f"schemas/ids/{schema_id}", Schema)

    def referenced(self, reference: Reference) -> Schema | None:
        version = f"{_path(reference.subject)}/versions/{reference.version}"
        return self._ask(f"{version}?deleted=true", Schema)

    def register(self, subject: str, schema: Schema) -> int:
        """Its id. Finding it first needs no permission to write."""
        with self._offering(path := _path(subject), schema):
            found = self._ask(path, _Registered, schema)
            if found := found or self._ask(f"{path}/versions", _Registered, schema):
                return found.id
        raise SchemaRefused("the subject cannot be made")

    def check(self, subject: str, schema: Schema) -> None:
        """Raises if `register` would, and changes nothing."""
        with self._offering(path := _path(subject), schema):
            if not self._ask(path, _Registered, schema):
                verdict = self._ask(f"compatibility/{path}/versions/latest", _Verdict, schema)
                if verdict and not verdict.is_compatible:
                    raise SchemaRefused("it is incompatible with the latest version")

    @contextmanager
    def _offering(self, path: str, schema: Schema) -> Iterator[None]:
        """Apicurio answers HTTP 500 when it compares schemas of two types, which is no outage."""
        latest = self._ask(f"{path}/versions/latest", Schema)
        try:
            yield
        except RegistryUnavailable:
            if latest and latest.type != schema.type:
                raise SchemaRefused(f"it holds {latest.type} schemas") from None
            raise

    def _ask(self, path: str, kind: type[_Answer], schema: Schema | None = None) -> _Answer | None:
        """None for what the registry says it does not have."""
        if (started := time.monotonic()) < self._quiet_until:
            raise RegistryUnavailable(self._failure)
        urls = self._urls
        for place, url in enumerate(urls):
            try:
                answer = self._request(f"{url}/{path}", kind, schema)
            except (OSError, HTTPException, msgspec.DecodeError, UnicodeError, InputError) as error:
                self._failure = f"the schema registry at {url} {_trouble(error)}"
            else:
                self._urls = urls[place:] + urls[:place]
                return answer
        # However many partitions wait, timeouts take at most a third of the process's time.
        if (took := time.monotonic() - started) > self._timeout / 2:
            self._quiet_until = started + 3 * took
        raise RegistryUnavailable(self._failure)

    def _request(self, url: str, kind: type[_Answer], schema: Schema | None) -> _Answer | None:
        headers = {"Accept": f"{_MEDIA_TYPE}, application/json", "Content-Type": _MEDIA_TYPE}
        request = Request(url, msgspec.json.encode(schema) if schema else None, headers)
        if authorization := self._authorization():
            request.add_unredirected_header("Authorization", authorization)
        try:
            with urlopen(request, timeout=self._timeout, context=self._tls) as response:
                return msgspec.json.decode(response.read(_MOST_BYTES), type=kind)
        except HTTPError as error:
            with error:
                failure = _failure_in(error.read(_MOST_BYTES))
            if failure.error_code in _NOT_FOUND:
                return None
            if schema and error.code in _REFUSALS:
                raise SchemaRefused(" ".join(failure.message.split())[:300]) from None
            raise

    def _authorization(self) -> str | None:
        if token := secret(self._settings, "token"):
            if not (token := token.strip()).isascii() or not token.isprintable():
                raise InputError("setting schema_registry.token: it must be one line of ASCII")
            return f"Bearer {token}"
        if password := secret(self._settings, "password"):
            return f"Basic {b64encode(f'{self._settings.username}:{password}'.encode()).decode()}"
        return None


def patiently(ask: Callable[[], _Answer], patience: str) -> _Answer:
    """For those who can do nothing else meanwhile."""
    deadline = None
    while True:
        try:
            return ask()
        except RegistryUnavailable as error:
            if deadline is None:
                deadline = time.monotonic() + duration(patience) / 1000
                log.warning("Waiting for up to %s: %s.", patience, error)
            if time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_SECONDS)


def _path(subject: str) -> str:
    return f"subjects/{quote(subject, safe='')}"


def _failure_in(body: bytes) -> _Failure:
    """A proxy's error page is no JSON."""
    try:
        return msgspec.json.decode(body, type=_Failure)
    except (msgspec.DecodeError, UnicodeError):
        return _Failure()


def _trouble(error: Exception) -> str:
    address = "check schema_registry.url, which for Apicurio ends in /apis/ccompat/v7 or /v6"
    if isinstance(error, msgspec.DecodeError | UnicodeDecodeError):
        return f"does not answer as a registry; {address}"
    if not isinstance(error, HTTPError):
        return f"cannot be reached: {getattr(error, 'reason', error)}"
    match error.code:
        case HTTPStatus.UNAUTHORIZED | HTTPStatus.FORBIDDEN:
            return (
                f"refuses us (HTTP {error.code}); check schema_registry.username and password, "
                "or token, and their permissions"
            )
        case HTTPStatus.NOT_FOUND:
            return f"answers HTTP 404; {address}"
    return f"answers HTTP {error.code}"

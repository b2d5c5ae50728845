"""Bearer tokens for SASL, from an OIDC provider or for Amazon MSK."""

import base64
import http.client
import logging
import os
import threading
import time
import urllib.error
import urllib.request
from contextlib import suppress
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlencode, urlsplit

import msgspec
from kafka.errors import KafkaConnectionError
from kafka.net.sasl.oauth import AbstractTokenProvider

from producers.errors import InputError
from producers.kafka.security import secret, trusting
from producers.kafka.settings import MSK_IAM, KafkaSettings
from producers.messages.times import duration

_RENEWED_AT, _USED_UNTIL = 0.5, 0.9
"""Shares of a token's life. Both libraries log in again after 80% of it or more."""
_RETRY_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 8
"""confluent-kafka gives a new client ten seconds to get its token."""
_LARGEST_ANSWER = 1 << 20
_ADVICE = {
    "invalid_client": "check sasl_oauthbearer_client_id and the secret",
    "unauthorized_client": "allow this client the client credentials grant",
    "invalid_scope": "check sasl_oauthbearer_scope",
}
"""By the error codes of RFC 6749, section 5.2."""

log = logging.getLogger(__name__)


class Token(NamedTuple):
    """A bearer token, and the seconds for which it is valid."""

    value: str
    lifetime: float

    def __repr__(self) -> str:
        return "Token(***)"


class _Grant(msgspec.Struct):
    """A token endpoint's answer."""

    access_token: Annotated[str, msgspec.Meta(pattern=r"^[!-~]+\Z")]
    expires_in: Annotated[float, msgspec.Meta(gt=0, le=1e10)] = 60


class _Claims(msgspec.Struct):
    """Of a JSON Web Token."""

    sub: str
    exp: float


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Keeps a token fresh. Making it fetches the first, or raises InputError. Thread-safe."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka, self._lock = kafka, threading.Lock()
        self._failure: str | None = None
        self._fetch()

    @property
    def gives_jwts(self) -> bool:
        """With the claims that librdkafka's own OIDC requires."""
        try:
            claims = base64.urlsafe_b64decode(f"{self._token.value.split('.')[1]}==")
            return bool(msgspec.json.decode(claims, type=_Claims).sub)
        except (IndexError, ValueError, RecursionError):
            return False

    def token(self) -> str:
        """For kafka-python, which retries after this error, but never after a refused login."""
        try:
            return self.valid_token()
        except InputError as error:
            raise KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._kafka.extensions

    def valid_token(self) -> str:
        value, usable_until = self._latest()
        if time.time() > usable_until:
            raise InputError(self._failure or "the token expired before it could be used")
        return value

    def for_librdkafka(self, _: object) -> tuple[str, float, str, dict[str, str]]:
        """It gets even an expired token: the broker refuses that, and librdkafka tries again.

        After an error here it would wait ten seconds, and a new client would fail.
        """
        value, usable_until = self._latest()
        return value, max(usable_until, time.time() + _RETRY_SECONDS), "", self.extensions()

    def _latest(self) -> tuple[str, float]:
        with self._lock:
            if time.time() >= self._due:
                self._renew()
            return self._token.value, self._usable_until

    def _renew(self) -> None:
        try:
            self._fetch()
        except InputError as error:
            if not self._failure:
                log.warning("%s; trying again.", error)
            self._failure, self._due = str(error), time.time() + _RETRY_SECONDS
        else:
            if self._failure:
                log.info("Got a new token for Kafka.")
            self._failure = None

    def _fetch(self) -> None:
        asked = time.time()
        self._token = (_msk_token if self._kafka.mechanism == MSK_IAM else _oidc_token)(self._kafka)
        self._due = asked + _RENEWED_AT * self._token.lifetime
        self._usable_until = asked + _USED_UNTIL * self._token.lifetime


_providers: dict[tuple[int, bytes], TokenProvider] = {}


def token_provider(kafka: KafkaSettings) -> TokenProvider:
    """One for each login and process: a fork copies a lock as it is held."""
    login = os.getpid(), msgspec.json.encode(kafka)
    return _providers.get(login) or _providers.setdefault(login, TokenProvider(kafka))


def librdkafka_login(kafka: KafkaSettings) -> dict[str, Any]:
    """Its own OIDC where that will do: confluent-kafka takes a second to start with a callback."""
    provider = token_provider(kafka)
    if not provider.gives_jwts:
        return {"oauth_cb": provider.for_librdkafka}
    extensions = ",".join(f"{name}={value}" for name, value in kafka.extensions.items())
    return {
        "sasl.oauthbearer.method": "oidc",
        "sasl.oauthbearer.token.endpoint.url": kafka.sasl_oauthbearer_token_endpoint_url,
        "sasl.oauthbearer.client.id": kafka.sasl_oauthbearer_client_id,
        "sasl.oauthbearer.client.secret": secret(kafka, "sasl_oauthbearer_client_secret"),
        "sasl.oauthbearer.scope": kafka.sasl_oauthbearer_scope,
        "sasl.oauthbearer.extensions": extensions,
        "https.ca.location": os.path.expanduser(kafka.https_ca_location or ""),
    }


def _oidc_token(kafka: KafkaSettings) -> Token:
    """The client credentials grant of RFC 6749, section 4.4."""
    url = kafka.sasl_oauthbearer_token_endpoint_url or ""
    form = {"grant_type": "client_credentials", "scope": kafka.sasl_oauthbearer_scope}
    body = urlencode({name: value for name, value in form.items() if value})
    request = urllib.request.Request(url, body.encode(), {"Accept": "application/json"})
    login = f"{kafka.sasl_oauthbearer_client_id}:{secret(kafka, 'sasl_oauthbearer_client_secret')}"
    # A redirect must not take the secret to another host.
    request.add_unredirected_header(
        "Authorization", f"Basic {base64.b64encode(login.encode()).decode()}"
    )
    seconds = min(duration(kafka.connect_timeout) / 1000, _LONGEST_WAIT_SECONDS)
    context = trusting(kafka, "https_ca_location")
    try:
        with urllib.request.urlopen(request, timeout=seconds, context=context) as answer:
            grant = msgspec.json.decode(answer.read(_LARGEST_ANSWER), type=_Grant, strict=False)
        return Token(grant.access_token, grant.expires_in)
    except urllib.error.HTTPError as error:
        cause = f"it answered {error.code}; {_advice(error)}"
    except OSError as error:
        cause = str(getattr(error, "reason", error))
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            cause = "its certificate is not trusted, or for another host; check https_ca_location"
    except (ValueError, RecursionError, http.client.HTTPException):
        cause = "its answer holds no token; check sasl_oauthbearer_token_endpoint_url"
    raise InputError(f"cannot get a token for Kafka from {urlsplit(url).netloc}: {cause}")


def _advice(refusal: urllib.error.HTTPError) -> str:
    """The answer is not quoted, since some providers repeat the request in it."""
    with refusal, suppress(OSError, http.client.HTTPException):
        answer = refusal.read(_LARGEST_ANSWER)
        for code, advice in _ADVICE.items():
            if code.encode() in answer:
                return advice
    if refusal.code >= 500 or refusal.code == 429:
        return "it is down or overloaded"
    if refusal.code == 401:
        return _ADVICE["invalid_client"]
    return "check sasl_oauthbearer_token_endpoint_url and sasl_oauthbearer_scope"


def _msk_token(kafka: KafkaSettings) -> Token:
    """A request that is signed here, with the credentials that AWS's own tools would use."""
    try:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token  # type: ignore[import-untyped]
        from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]
    except ImportError:
        raise InputError(f"{MSK_IAM} needs an extra: pip install 'boltzflow[msk]'") from None
    region = kafka.sasl_aws_region or os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")
    if not region:
        raise InputError(f"{MSK_IAM} needs kafka.sasl_aws_region, or the variable AWS_REGION")
    try:
        value, expiry_ms = generate_auth_token(region)
    except AttributeError:
        # The signer does not check that it found any.
        cause = "no AWS credentials were found; set AWS_PROFILE, or run with an IAM role"
    except (BotoCoreError, ClientError, ValueError) as error:
        cause = str(error)
    else:
        return Token(value, expiry_ms / 1000 - time.time())
    raise InputError(f"cannot sign a token for Amazon MSK: {cause}")

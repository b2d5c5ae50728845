"""Secrets and certificates, read from where the settings say they are."""

import ssl
import tempfile
from collections.abc import Mapping
from pathlib import Path

from producers.errors import InputError
from producers.kafka.settings import SecuredSettings


def secret(settings: SecuredSettings, name: str) -> str | None:
    """The setting `name` itself, or else the first line of text in the file `name_file`."""
    value: str | None = getattr(settings, name)
    if value or not (path := getattr(settings, f"{name}_file")):
        return value
    # The errors leave out the path, in case it is the secret, given to the wrong setting.
    try:
        lines = Path(path).expanduser().read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise InputError(f"setting {settings.TABLE}.{name}_file: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"setting {settings.TABLE}.{name}_file: the file is not UTF-8") from None
    if not (value := next(filter(str.strip, lines), None)):
        raise InputError(f"setting {settings.TABLE}.{name}_file: the file is empty")
    return value


def tls_files(settings: SecuredSettings) -> tuple[str | None, str | None, str | None]:
    """The authorities, the client's certificate and its key, which may share a file with it."""
    key = settings.ssl_key_location or settings.ssl_certificate_location
    authorities, certificate, key = (
        path and str(Path(path).expanduser())
        for path in (settings.ssl_ca_location, settings.ssl_certificate_location, key)
    )
    return authorities, certificate, key


def trusting(settings: SecuredSettings, name: str) -> ssl.SSLContext:
    """A context with the authorities in the file of the setting `name`, or else the system's."""
    path = getattr(settings, name) and Path(getattr(settings, name)).expanduser()
    try:
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(f"setting {settings.TABLE}.{name}, {path}: {cause}") from None


def tls_context(settings: SecuredSettings, properties: Mapping[str, str] = {}) -> ssl.SSLContext:
    """What librdkafka makes of the same settings and properties, for Python's own clients."""
    if "ssl.ca.pem" in properties:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        context = trusting(settings, "ssl_ca_location")
    for name, value in properties.items():
        try:
            _apply(context, name, value)
        except (OSError, ValueError, TypeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"property {name} cannot be used: {cause}") from None
    _, certificate, key = tls_files(settings)
    if certificate:
        _identify(
            context, settings, f"client certificate {certificate} and key {key}", certificate, key
        )
    elif "ssl.key.pem" in properties:
        # Python loads a key only from a file. This one is private, and removed at once.
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            file.write(f"{properties['ssl.certificate.pem']}\n{properties['ssl.key.pem']}")
            file.flush()
            _identify(
                context, settings, "properties ssl.certificate.pem and ssl.key.pem", file.name
            )
    return context


def _apply(context: ssl.SSLContext, name: str, value: str) -> None:
    match name:
        case "ssl.ca.pem":
            context.load_verify_locations(cadata=value)
        case "ssl.crl.location":
            context.load_verify_locations(value)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        case "ssl.cipher.suites":
            context.set_ciphers(value)
        case "ssl.endpoint.identification.algorithm":
            if value.lower() not in ("https", "none"):
                raise ValueError("it must be https or none")
            context.check_hostname = value.lower() == "https"


def _identify(
    context: ssl.SSLContext,
    settings: SecuredSettings,
    what: str,
    certificate: str,
    key: str | None = None,
) -> None:
    # With no password at all, OpenSSL would ask for one at the terminal.
    password = secret(settings, "ssl_key_password") or ""
    try:
        context.load_cert_chain(certificate, key, password)
    except OSError as error:
        mismatch = "they must be a matching pair in PEM, with the right ssl_key_password"
        cause = mismatch if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(f"{what}: {cause}") from None

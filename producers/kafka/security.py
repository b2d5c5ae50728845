"""Secrets and certificates, read from where the settings say they are."""

import ssl
from pathlib import Path

from producers.errors import InputError
from producers.kafka.settings import KafkaSettings


def secret(kafka: KafkaSettings, name: str) -> str | None:
    """The setting `name` itself, or else the first line of text in the file `name_file`."""
    value: str | None = getattr(kafka, name)
    if value or not (path := getattr(kafka, f"{name}_file")):
        return value
    # The errors leave out the path, in case it is the secret, given to the wrong setting.
    try:
        lines = Path(path).expanduser().read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise InputError(f"setting kafka.{name}_file: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"setting kafka.{name}_file: the file is not UTF-8") from None
    if not (value := next(filter(str.strip, lines), None)):
        raise InputError(f"setting kafka.{name}_file: the file is empty")
    return value


def tls_files(kafka: KafkaSettings) -> tuple[str | None, str | None, str | None]:
    """The authorities, the client's certificate and its key, which may share a file with it."""
    key = kafka.ssl_key_location or kafka.ssl_certificate_location
    authorities, certificate, key = (
        path and str(Path(path).expanduser())
        for path in (kafka.ssl_ca_location, kafka.ssl_certificate_location, key)
    )
    return authorities, certificate, key


def tls_context(kafka: KafkaSettings) -> ssl.SSLContext:
    authorities, certificate, key = tls_files(kafka)
    try:
        context = ssl.create_default_context(cafile=authorities)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(f"setting kafka.ssl_ca_location, {authorities}: {cause}") from None
    if certificate:
        # With no password at all, OpenSSL would ask for one at the terminal.
        password = secret(kafka, "ssl_key_password") or ""
        try:
            context.load_cert_chain(certificate, key, password)
        except OSError as error:
            mismatch = "they must be a matching pair in PEM, with the right ssl_key_password"
            cause = mismatch if isinstance(error, ssl.SSLError) else error.strerror
            raise InputError(f"client certificate {certificate} and key {key}: {cause}") from None
    return context

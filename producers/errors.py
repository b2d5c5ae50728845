"""The error that users see when input cannot be read or sent."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A one-line account of what is wrong and, where possible, what to do."""


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Puts the name of a file before the message."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None

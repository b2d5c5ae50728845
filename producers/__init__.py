"""What makes the job's input: messages, the client, tables, EMBER and simulations."""

from typing import TYPE_CHECKING

from producers.errors import InputError

if TYPE_CHECKING:
    from producers.kafka.client import Client

__all__ = ["Client", "InputError"]


def __getattr__(name: str) -> object:
    # On first use, so that `boltzflow --help` loads neither kafka-python nor NumPy.
    if name == "Client":
        from producers.kafka.client import Client

        return Client
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Keeps a classifier's decisions good under drift, by learning from delayed labels."""

from pkgutil import resolve_name as _resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from boltzflow import operators
    from flows.client.calls import Fallback
    from flows.client.client import Client
    from flows.library.backtest import BacktestResult, backtest
    from flows.library.engine import Engine
    from flows.messages import DeadLetter, Decision, Outcome
    from producers.errors import InputError

__all__ = [
    "BacktestResult",
    "Client",
    "DeadLetter",
    "Decision",
    "Engine",
    "Fallback",
    "InputError",
    "Outcome",
    "backtest",
    "operators",
]

# Each name is imported on first use, so that a service that sends events loads no numba.
_HOMES = {
    "BacktestResult": "flows.library.backtest:BacktestResult",
    "Client": "flows.client.client:Client",
    "DeadLetter": "flows.messages:DeadLetter",
    "Decision": "flows.messages:Decision",
    "Engine": "flows.library.engine:Engine",
    "Fallback": "flows.client.calls:Fallback",
    "InputError": "producers.errors:InputError",
    "Outcome": "flows.messages:Outcome",
    "backtest": "flows.library.backtest:backtest",
    "operators": "boltzflow.operators:",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, _resolve_name(_HOMES[name]))


def __dir__() -> list[str]:
    return __all__

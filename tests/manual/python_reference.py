"""Writes docs/python.md from the public signatures and docstrings."""

import inspect
import re
import typing

import msgspec

import boltzflow.operators
from flows.library.options import Options
from tests.manual.pages import DOCS
from tests.support.installation import PACKAGES

PAGE = DOCS / "python.md"

_INTRODUCTION = """\
# Python

<!-- Written by `python -m tests.manual.reference` from the docstrings. Change those instead. -->

These are all the public names; anything else may change. [The library](library.md) shows them in \
use. `producers.InputError` is the same as the one here, `producers.Client` is a `Client` that \
only sends, and `flows.graph.dataflow` is the job for `python -m bytewax.run`.

`**options` stands for {options}. Each means the same as the [flag](commands.md#run) of that name, \
and errors may call it by the flag's name.
"""
_MESSAGES = {"Decision": "decision", "Outcome": "outcome", "DeadLetter": "dead-letter"}
_ORDER = ("Engine", "backtest", "BacktestResult", "operators", "Client", "Fallback")


def reference():
    options = ", ".join(f"`{name}`" for name in Options.__annotations__)
    parts = [_INTRODUCTION.format(options=options)]
    for name in dict.fromkeys([*_ORDER, *boltzflow.__all__]):
        if name == "operators":
            for inner in reversed(boltzflow.operators.__all__):
                parts += _section(f"operators.{inner}", getattr(boltzflow.operators, inner))
        else:
            parts += _section(name, getattr(boltzflow, name))
    return "\n".join(parts)


def _section(name, value):
    yield f"## {name}\n"
    fields = typing.get_type_hints(value) if inspect.isclass(value) else {}
    if not fields and not (inspect.isclass(value) and issubclass(value, Exception)):
        yield _signature(f"boltzflow.{name}", value)
    yield f"{_text(value)}\n"
    if fields:
        link = f" See [Messages](messages.md#{_MESSAGES[name]})." if name in _MESSAGES else ""
        yield f"Attributes: {', '.join(f'`{field}`' for field in fields)}.{link}\n"
    for method in _members(value) if inspect.isclass(value) else ():
        if not method.startswith("_"):
            member = getattr(value, method)
            yield f"### {name}.{method}\n"
            if callable(member):
                yield _signature(method, member)
            yield f"{_text(member)}\n"


def _members(kind):
    """Also those that it inherits from our own classes. A message has only its fields."""
    ours = [one for one in kind.__mro__ if one.__module__.startswith(PACKAGES)]
    names = dict.fromkeys(name for one in ours for name in vars(one))
    return () if issubclass(kind, msgspec.Struct) else names


def _signature(name, function):
    """Without the arguments' types, which the docstrings give in words."""
    signature = inspect.signature(function)
    shown = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
    shown = [one for one in shown if one.name != "self"]
    bare = signature.replace(parameters=shown, return_annotation=signature.empty)
    returns = inspect.formatannotation(signature.return_annotation)
    returns = re.sub(r"\b(flows|typing|pyarrow)[\w.]*\.", "", returns).replace(
        "Table", "pyarrow.Table"
    )
    return f"```text\n{name}{bare}{'' if returns == 'None' else f' -> {returns}'}\n```\n"


def _text(value):
    assert value.__doc__, value
    paragraphs = inspect.getdoc(value).split("\n\n")
    return "\n\n".join(one if one.startswith(" ") else " ".join(one.split()) for one in paragraphs)

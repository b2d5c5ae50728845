"""Fields of a decoded message, by their paths."""

import csv
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from flows.settings.mapping import Condition

Getter = Callable[[Any], Any]
"""Gives None for a field that is absent."""


def steps_of(path: str) -> list[str]:
    """`a.b[0]."c.d"` has four, and `.` has none."""
    (steps,) = csv.reader(
        [re.sub(r"\[(\d+)\]", r".\1", " ".join(path.splitlines()))], delimiter="."
    )
    return [step for step in steps if step]


def getter(path: str) -> Getter:
    """The path "" leads to nothing."""
    steps = steps_of(path)

    def get(node: Any) -> Any:
        for step in steps:
            node = node.get(step) if type(node) is dict else _inside(node, step)
        return node

    if len(steps) == 1:
        (only,) = steps
        return lambda node: node.get(only) if type(node) is dict else _inside(node, only)
    return get if path else lambda _: None


def unpacked(node: Any) -> Any:
    """Change-data capture gives a database's JSON column as text."""
    if isinstance(node, str) and node.startswith(("{", "[")):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(node)
    return node


def as_text(value: Any) -> str:
    """The same for a number of any type, as one topic's 7 is another's "7" or 7.0."""
    if type(value) is str:
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float | Decimal) and abs(float(value)) < 1e100 and value == int(value):
        value = int(value)
    return "" if value is None else str(value)


def comparable(value: Any) -> str:
    return as_text(value).strip().casefold()


def predicate(condition: Condition) -> Callable[[Any], bool]:
    """Letter case does not matter, and "" stands for a field that is absent or null."""
    tests = [
        (getter(path), {*map(comparable, wanted if isinstance(wanted, tuple) else [wanted])})
        for path, wanted in condition.items()
    ]

    def meets(document: Any) -> bool:
        for get, wanted in tests:  # noqa: SIM110 (a generator takes twice as long)
            if comparable(get(document)) not in wanted:
                return False
        return True

    return meets


def _inside(node: Any, step: str) -> Any:
    node = unpacked(node)
    if isinstance(node, list):
        return node[int(step)] if step.isdecimal() and int(step) < len(node) else None
    return node.get(step) if isinstance(node, dict) else None

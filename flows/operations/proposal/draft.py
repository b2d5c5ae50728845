"""A table of settings as TOML to paste, with what is unsure in comments."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_LISTED = 5


class Draft:
    """One proposed table. A setting that the sample does not give is left to the user."""

    def __init__(self, heading: str, **settings: Any) -> None:
        self._heading = heading
        self.settings: dict[str, Any] = settings
        self._notes: dict[str, list[str]] = {name: [] for name in settings}

    def propose(self, name: str, value: Any, *doubts: str) -> None:
        self.settings[name] = value
        self._notes.setdefault(name, []).extend(f"Unsure: {doubt}." for doubt in doubts if doubt)

    def ask(self, name: str, question: str) -> None:
        self._notes.setdefault(name, []).append(f"To fill in: {question}.")

    def lines(self) -> Iterator[str]:
        yield self._heading
        for name, notes in self._notes.items():
            yield from (f"# {note}" for note in notes)
            yield (
                f"{name} = {toml(self.settings[name])}" if name in self.settings else f"# {name} ="
            )


def toml(value: Any) -> str:
    """On one line, and without a character that could drive a terminal."""
    if isinstance(value, str):
        return '"' + "".join(map(_escaped, value)) + '"'
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {toml(value[key])}" for key in value) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml, value))}]"
    return str(value).lower()


def listed(texts: Iterable[str]) -> str:
    """Users' text, for a comment."""
    every = list(texts)
    more = f" and {len(every) - _LISTED:,} more" if len(every) > _LISTED else ""
    return ", ".join(toml(text[:100]) for text in every[:_LISTED]) + more


def rivalry(paths: Iterable[str]) -> str:
    """The doubt that other candidates leave, if there are any."""
    return f"it could also be {names}" if (names := listed(paths)) else ""


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else toml(key)


def _escaped(char: str) -> str:
    if char in '"\\':
        return f"\\{char}"
    return char if char.isprintable() else f"\\U{ord(char):08X}"

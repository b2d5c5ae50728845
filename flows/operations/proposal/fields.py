"""A topic's sampled messages as columns, by path."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse, islice
from typing import Any, NamedTuple

from flows.codecs.mapping.paths import as_text, getter, predicate, steps_of, unpacked
from flows.settings.mapping import Condition

MOST = 0.95
"""A share of the sample that leaves room for a few faulty messages."""
KAFKA_KEY = "@key"
_DEEPEST, _MOST_PATHS = 8, 10_000
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


class Document(NamedTuple):
    """A decoded message."""

    content: dict[str, Any]
    key: str = ""
    """Its Kafka key, or the only field of that."""
    timestamp: int = 0


class Fields:
    """Each path's value in each document, or None. Paths are in the order first seen."""

    def __init__(self, documents: Sequence[Document], body: str = ".") -> None:
        """Only what is inside `body` is looked at."""
        self.documents, self.body = documents, body
        self.values: dict[str, list[Any]] = {}
        self.objects: dict[str, list[Any]] = {}
        paths, get, start = dict[tuple[str, ...], str](), getter(body), tuple(steps_of(body))
        for row, document in enumerate(documents):
            for steps, value in _walk(get(document.content), start):
                if steps not in paths and len(paths) < _MOST_PATHS:
                    paths[steps] = path_of(steps)
                if path := paths.get(steps):
                    columns = self.objects if isinstance(value, dict) else self.values
                    if path not in columns:
                        columns[path] = [None] * len(documents)
                    columns[path][row] = value

    def __len__(self) -> int:
        return len(self.documents)

    def where(self, condition: Condition, body: str | None = None) -> "Fields":
        counts = predicate(condition)
        return Fields([one for one in self.documents if counts(one.content)], body or self.body)

    def is_most(self, flags: Iterable[object]) -> bool:
        """Of a flag for each document. It stops at the first miss that is too many."""
        misses = islice(filterfalse(None, flags), int((1 - MOST) * len(self)), None)
        return bool(self.documents) and not any(True for _ in misses)

    def usual(self, *kinds: type) -> list[str]:
        """The paths at which most documents have a value of these types."""
        columns = self.values.items()
        return [path for path, all in columns if self.is_most(type(one) in kinds for one in all)]

    def texts(self, path: str) -> list[str]:
        if path == KAFKA_KEY:
            return [one.key for one in self.documents]
        return [*map(as_text, self.values.get(path) or [None] * len(self))]

    def distinct(self, path: str) -> list[str]:
        return [*filter(None, dict.fromkeys(self.texts(path)))]


def path_of(steps: Sequence[str]) -> str:
    """Empty where no path can name them."""
    quoted = (
        step if re.fullmatch(r"[\w-]+", step) else '"{}"'.format(step.replace('"', '""'))
        for step in steps
    )
    path = ".".join(quoted) or "."
    is_reserved = any(first in (KAFKA_KEY, "@headers") for first in steps[:1])
    return path if steps_of(path) == list(steps) and not is_reserved else ""


def name_of(path: str) -> str:
    return "".join(steps_of(path)[-1:])


def words_of(text: str) -> list[str]:
    """Of `createdAt`, `CREATED_AT` or `created at` alike."""
    return [word.lower() for word in _WORD.findall(text)]


def _walk(node: Any, steps: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if (node := unpacked(node)) is not None:
        yield steps, node
    if isinstance(node, dict) and len(steps) < _DEEPEST:
        for name, inner in node.items():
            # Names are text, but for the keys of a Protobuf map.
            if isinstance(name, str) and len(name) < 1000:
                yield from _walk(inner, (*steps, name))

"""How long work reports its progress without printing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

ProgressBar = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Takes a title and a total, and yields a function that advances by a number of units."""


def silent(title: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda units: None)

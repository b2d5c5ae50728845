"""The terminal: results go to standard output, progress and errors to standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

from flows.text import printable

# Without markup, users' text in square brackets stays text.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar by a number of units."""
    _, *bar = Progress.get_default_columns()
    title = TextColumn("{task.description}", markup=False)
    with Progress(
        title, *bar, MofNCompleteColumn(), console=err, disable=not err.is_terminal
    ) as progress:
        task = progress.add_task(printable(description), total=total)
        yield lambda units: progress.advance(task, units)


def say(*lines: str) -> None:
    """Print results that may hold a user's text."""
    for line in lines:
        out.print(printable(line))

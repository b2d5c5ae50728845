"""The monitor's figures for a terminal."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from flows.cli.console import out, progress_bar
from flows.errors import JobError
from flows.monitor import wording
from flows.monitor.figures import Figures, ratio
from flows.monitor.monitor import Monitor
from flows.text import count, percent, printable

_LISTED_KEYS = 10
_LOG_SECONDS = 10
_SHOWN_REASONS = 3
_NAME_WIDTH = 24


def show_once(monitor: Monitor, key: str | None) -> None:
    with progress_bar("Reading", monitor.written) as advance:
        monitor.read_written(advance)
    if (view := _view(monitor, key)) is None:
        raise JobError(f"no decision has the key {key}")
    out.print(view, soft_wrap=False)


def show_live(monitor: Monitor, key: str | None) -> None:
    with Live(console=out, auto_refresh=False) as live:
        while True:
            monitor.wait(1)
            view = _view(monitor, key) or "No decision has had this key yet."
            if out.is_terminal:
                live.update(view, refresh=True)
            else:
                out.print(view, "", soft_wrap=False)
                monitor.wait(_LOG_SECONDS - 1)


def _view(monitor: Monitor, key: str | None) -> Group | None:
    try:
        figures = monitor.figures(key, _LISTED_KEYS)
    except KeyError:
        return None
    return Group(*_parts(figures))


def _parts(figures: Figures) -> Iterator[RenderableType]:
    scope, versions = figures.scope, figures.versions
    title = "all keys" if scope.key is None else f"key {scope.key}"
    if versions:
        title += f" · models {versions.models} · settings {versions.settings}"
    yield _line(f"boltzflow · {title}", "bold")
    yield from (_line(warning, "yellow") for warning in figures.warnings)
    yield from (_line(notice, "cyan") for notice in wording.notices(scope))
    headlines = Table.grid(padding=(0, 2))
    for style, justify in (("", "left"), ("bold", "right"), ("dim", "left")):
        headlines.add_column(style=style, justify=justify)  # type: ignore[arg-type]
    for headline in wording.headlines(figures):
        headlines.add_row(*map(Text, headline))
    yield from ("", headlines)
    if lines := wording.model_lines(figures):
        yield from map(_line, ["", *lines])
    if scope.actions:
        yield from ("", _actions(figures))
    if scope.drifts:
        yield from ("", _drifts(figures))
    kinds = ", ".join(f"{number:,} {kind}" for kind, number in figures.letter_counts.items())
    yield from ("", _line(f"Dead letters: {kinds or 'none'}", "bold"))
    for letter in figures.letters[:_SHOWN_REASONS]:
        yield _line(f"  {letter.source}: {letter.reason}")
    # Last, since a short terminal cuts the view off.
    if figures.key_count > 1 and scope.key is None:
        rows = ([each.key or "", *wording.key_row(each)] for each in figures.keys)
        yield from ("", _table(["Key", *wording.KEY_COLUMNS], rows))
        if unlisted := figures.key_count - len(figures.keys):
            yield _line(f"and {unlisted:,} quieter keys: see one with --key", "dim")


def _actions(figures: Figures) -> Table:
    sums = figures.scope.sums
    rows = (
        [
            action.name,
            count(action.taken),
            percent(ratio(action.taken, sums.decisions)),
            percent(ratio(action.labelled, action.taken)),
            *[percent(ratio(action.proposed, sums.decisions))] * bool(sums.shadowed),
        ]
        for action in figures.scope.actions
    )
    headings = ["Action", "Decisions", "Share", "Labelled", *["Proposed"] * bool(sums.shadowed)]
    return _table(headings, rows)


def _drifts(figures: Figures) -> Table:
    rows = (
        [name, *wording.drift_row(drift), wording.drift_level(drift)]
        for name, drift in zip(figures.score_names, figures.scope.drifts, strict=True)
    )
    return _table(["Scores", "Mean at first", "Mean now", "Drift", ""], rows)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=None, pad_edge=False, collapse_padding=True)
    table.add_column(headings[0], max_width=_NAME_WIDTH, overflow="fold")
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*(_line(cell) for cell in row))
    return table


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text), style)

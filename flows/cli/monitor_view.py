"""The monitor's figures for a terminal."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from flows.cli.console import out, progress_bar
from flows.errors import JobError
from flows.monitor import wording
from flows.monitor.figures import Figures, UnknownKey, View
from flows.monitor.keys import KeyList
from flows.monitor.monitor import Monitor
from flows.text import count, counted, moment, name, printable

_LOG_SECONDS = 10
_SHOWN_MARKS = 3
_NAME_WIDTH = 24
_STYLES = {"good": "green", "bad": "red", "warning": "yellow", "unknown": ""}


def show_once(monitor: Monitor, view: View) -> None:
    with progress_bar("Reading", monitor.written) as advance:
        monitor.read_written(advance)
    if (shown := _drawn(monitor, view)) is None:
        raise JobError(f"no decision has the key {view.key}")
    out.print(shown, soft_wrap=False)


def show_live(monitor: Monitor, view: View) -> None:
    with Live(console=out, auto_refresh=False) as live:
        while True:
            monitor.wait(1)
            shown = _drawn(monitor, view) or "No decision has had this key yet."
            if out.is_terminal:
                live.update(shown, refresh=True)
            else:
                out.print(shown, "", soft_wrap=False)
                monitor.wait(_LOG_SECONDS - 1)


def _drawn(monitor: Monitor, view: View) -> Group | None:
    try:
        figures = monitor.figures(view)
    except UnknownKey:
        return None
    return Group(*_top(figures), "", *_figures(figures))


def _top(figures: Figures) -> Iterator[RenderableType]:
    verdict = wording.verdict(figures)
    scope = "all keys" if figures.key is None else f"key {name(figures.key)}"
    yield _line(f"boltzflow · {scope}", "bold")
    yield _line(wording.job_line(figures), "dim")
    if figures.reading.stale:
        yield _line(f"These figures may be stale: {figures.reading.stale}", "yellow")
    if not figures.concerns:
        yield _line(f"{verdict.word}: {verdict.text}.", _STYLES[verdict.tone])
    for concern in figures.concerns:
        title = ", ".join(filter(None, [wording.heading(concern), wording.since(concern)]))
        style = _STYLES["bad" if concern.level == "problem" else "warning"]
        yield _line(f"{concern.level.capitalize()}: {title}. {concern.detail}", style)
    yield from (_line(note, "cyan") for note in wording.notes(figures))
    if go_live := wording.go_live(figures):
        yield from ("", _line(f"Should it go live? {go_live.word}. {go_live.text}"))
        yield _facts(wording.go_live_facts(figures))


def _figures(figures: Figures) -> Iterator[RenderableType]:
    recent, lifetime = wording.span_titles(figures)
    table = Table(box=None, pad_edge=False)
    table.add_column(f"Against {wording.baseline_name(figures)}")
    for title in (lifetime, recent):
        table.add_column(title, justify="right", style="bold", no_wrap=True)
        table.add_column(style="dim")
    for headline in wording.headlines(figures):
        cells = (*_cells(headline.lifetime), *_cells(headline.recent))
        table.add_row(*map(_line, (headline.title, *cells)))
    yield table
    yield from (_line(each, "dim") for each in wording.unknowns(figures))
    if figures.versions:
        yield _line(wording.window_line(figures), "dim")
    yield from ("", _facts(wording.facts(figures)))
    marks = [f"{each.title} at {moment(each.time)}." for each in figures.marks[-_SHOWN_MARKS:]]
    if lines := [*wording.model_lines(figures), *marks]:
        yield from map(_line, ["", *lines])
    if figures.actions:
        yield from ("", _table(*wording.action_table(figures)))
    if figures.drifts:
        rows = (
            [scores, f"{each.first_mean:.3f}", f"{each.latest_mean:.3f}"]
            for scores, each in figures.drifts.items()
        )
        yield from ("", _table(["Scores", "Mean at first", "Mean now"], rows))
    letters = wording.letter_rows(figures)
    kinds = ", ".join(f"{number} {kind}" for kind, number, *_ in letters)
    yield from ("", _line(f"Dead letters: {kinds or 'none'}", "bold"))
    for kind, _, time, key, source, reason in letters:
        yield _line(f"  {kind}, last at {time}, key {key}, {source}: {reason}")
    # Last, since a short terminal cuts the view off.
    if figures.keys:
        yield from _keys(figures, figures.keys)


def _cells(figure: wording.Figure) -> tuple[str, str]:
    words = [figure.verdict.word.lower()] if figure.verdict else []
    return figure.value, "; ".join([*figure.notes, *words])


def _facts(facts: Iterable[tuple[str, str]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    for fact in facts:
        grid.add_row(*map(_line, fact))
    return grid


def _keys(figures: Figures, keys: KeyList) -> Iterator[RenderableType]:
    rows = []
    for row in keys.rows:
        recent, lifetime = zip(*wording.key_cells(row, figures.currency), strict=True)
        rows += [
            ["! " * bool(row.concern) + name(row.key, _NAME_WIDTH - 2), *recent],
            ["", *lifetime],
        ]
    table = _table(["Key", *wording.key_columns(figures).values()], rows)
    table.row_styles = ["", "dim"]
    spans = " and below it: ".join(wording.span_titles(figures))
    yield from (
        "",
        _line(
            f"{count(len(keys.rows))} of {counted(keys.found, 'key')}. {spans.capitalize()}.",
            "bold",
        ),
        table,
    )
    if keys.found > len(keys.rows):
        yield _line("See others with --find, --sort or --key.", "dim")


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=None, pad_edge=False, collapse_padding=True)
    table.add_column(headings[0], max_width=_NAME_WIDTH, overflow="fold")
    for heading in headings[1:]:
        table.add_column(heading, justify="right", overflow="fold")
    for row in rows:
        table.add_row(*(_line(cell) for cell in row))
    return table


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text), style)

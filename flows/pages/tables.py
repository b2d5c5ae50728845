"""Tables whose rows become labelled cards where the columns would not fit."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from markupsafe import Markup

from flows.pages.markup import render


class Column(NamedTuple):
    """A column of figures or, with `text`, of words. The first one names the rows."""

    title: str
    text: bool = False
    link: str = ""
    """Where a server shows the table sorted by this column."""
    order: Literal["ascending", "descending", ""] = ""
    """How the rows are sorted now, if by this column."""


class Cell(NamedTuple):
    """A cell that has more than its text."""

    shown: str
    note: str = ""
    """Small print below it."""
    value: float | str | None = None
    """What an interactive table sorts and finds it by. Cells without one sort last."""


class Row(NamedTuple):
    """A row that stands out, or that a link leads to."""

    cells: Sequence[str | Cell]
    main: bool = False
    id: str = ""


def table(
    caption: str,
    columns: Sequence[str | Column],
    rows: Iterable[Sequence[str | Cell] | Row],
    *,
    interactive: bool = False,
    first: int | None = None,
) -> Markup:
    """Text is escaped unless it is `Markup`. Only screen readers get the caption.

    An `interactive` table sorts and searches in the browser, given `offline_head()`. It shows
    its `first` rows until asked for all. In print and without scripts it shows all.
    """
    whole_rows = (row if isinstance(row, Row) else Row(row) for row in rows)
    return render(
        "table.html",
        caption=caption,
        columns=[each if isinstance(each, Column) else Column(each) for each in columns],
        rows=[row._replace(cells=list(map(_cell, row.cells))) for row in whole_rows],
        interactive=interactive,
        first=first,
    )


def _cell(cell: str | Cell) -> Cell:
    if not isinstance(cell, Cell):
        return Cell(cell)
    unknown = isinstance(cell.value, float) and not math.isfinite(cell.value)
    return cell._replace(value=None) if unknown else cell

"""The page's table of keys."""

import hashlib

from markupsafe import Markup

from flows.monitor import wording
from flows.monitor.address import Address
from flows.monitor.figures import Figures
from flows.monitor.keys import FIGURES, KeyList, KeyQuery, KeyRow
from flows.monitor.results import Result
from flows.pages.markup import name
from flows.pages.tables import Cell, Column, Row, table


def key_table(figures: Figures, keys: KeyList, address: Address) -> Markup:
    query = address.view().keys
    titles = {"key": "Key"} | wording.key_columns(figures)
    columns = [_column(order, title, query, address) for order, title in titles.items()]
    return table("Keys", columns, (_row(figures, each, address) for each in keys.rows))


def element_id(kind: str, *texts: object) -> str:
    """By which a refresh knows an element that has moved."""
    return f"{kind}-{hashlib.blake2s(repr(texts).encode(), digest_size=6).hexdigest()}"


def _column(order: str, title: str, query: KeyQuery, address: Address) -> Column:
    is_sorted = query.sort == order
    reverse = 1 if is_sorted and not query.reverse else None
    link = address.link(sort=order, reverse=reverse, page=None) + "#keys"
    if not is_sorted:
        return Column(title, link=link)
    return Column(title, link=link, order="ascending" if query.ascending else "descending")


def _row(figures: Figures, row: KeyRow, address: Address) -> Row:
    link = Markup('<a href="{}">{}</a>').format(address.key_link(row.key), name(row.key))
    note = Markup('<b class="loss">⚠ {}</b>').format(row.concern.title) if row.concern else ""
    cells = dict(zip(FIGURES, wording.key_cells(row, figures.currency), strict=True))
    recent, lifetime = cells["saving"]
    cells["saving"] = _marked(recent, row.recent), _marked(lifetime, row.lifetime)
    shown = [Cell(link, note), *(Cell(*pair) for pair in cells.values())]
    return Row(shown, id=element_id("key", row.key))


def _marked(saving: str, result: Result) -> str:
    return Markup('<b class="loss">{}</b>').format(saving) if (result.saved or 0) < 0 else saving

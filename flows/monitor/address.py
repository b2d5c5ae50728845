"""What a page's address asks for, and the addresses of its links."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

from flows.monitor.figures import View
from flows.monitor.keys import ORDERS, KeyQuery
from flows.monitor.recent import LONGEST
from flows.text import span
from producers.errors import InputError
from producers.messages.times import duration

_FIELDS = ("key", "window", "charts", "find", "sort", "by", "reverse", "page")
_MOST_DIGITS = 9


@dataclass(frozen=True)
class Address:
    """The fields of a query that the page knows."""

    fields: Mapping[str, str]

    @classmethod
    def of(cls, query: str) -> "Address":
        given = dict(parse_qsl(query, keep_blank_values=True))
        # A key may be empty.
        return cls({one: given[one] for one in _FIELDS if given.get(one) or one == "key" in given})

    def link(self, **changes: str | int | None) -> str:
        """Relative, so that it works behind a proxy. None removes a field."""
        fields = {**self.fields, **changes}
        return "?" + urlencode({one: value for one, value in fields.items() if value is not None})

    def key_link(self, key: str | None) -> str:
        return self.link(key=key, find=None, sort=None, by=None, reverse=None, page=None)

    def view(self) -> View:
        """Raises InputError for a window or an order that there is not."""
        field = self.fields.get
        page = field("page", "1")
        keys = KeyQuery(
            find=field("find", ""),
            sort=read_order(field("sort")),
            reverse="reverse" in self.fields,
            by_lifetime=field("by") == "lifetime",
            page=int(page) if page.isdecimal() and len(page) <= _MOST_DIGITS else 1,
        )
        return View(field("key"), read_window(field("window")), keys)


def read_window(text: str | None) -> int | None:
    if text is None:
        return None
    if not duration("1s") <= (length := duration(text)) <= LONGEST:
        raise InputError(f"a window is from 1 s to {span(LONGEST)} long, such as 15m or 7d")
    return length


def read_order(text: str | None) -> str | None:
    if text is not None and text.lower() not in ORDERS:
        raise InputError(f"keys are sorted by one of {', '.join(ORDERS)}")
    return text and text.lower()

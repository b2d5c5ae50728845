"""The monitor's figures as a web page that refreshes itself and needs no other server."""

import functools
import ipaddress
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from urllib.parse import SplitResult, parse_qsl, urlencode

from flows.monitor import charts, wording
from flows.monitor.address import Address
from flows.monitor.figures import Figures, UnknownKey, View
from flows.monitor.key_table import element_id, key_table
from flows.monitor.lookup import Lookups
from flows.monitor.monitor import Monitor
from flows.monitor.spans import WINDOWS
from flows.pages.markup import templates
from flows.pages.tables import Column, table
from flows.settings.tree import Settings
from flows.web import Reply, Route, WebServer
from producers.errors import InputError

_REDRAW_SECONDS = 1
_CACHED_VIEWS = 8
_SEARCH_SECONDS = 2
"""A search that ends this soon is answered at once."""
_templates = templates("flows.monitor")
_templates.globals |= {
    "wording": wording,
    "charts": charts,
    "table": table,
    "Column": Column,
    "key_table": key_table,
    "element_id": element_id,
    "windows": WINDOWS,
}


@contextmanager
def monitor_page(settings: Settings, address: str) -> Iterator[str]:
    """Follow the job and serve the page, from threads. Yields its URL; port 0 is any free one."""
    with (
        closing(Monitor(settings)) as monitor,
        monitor.following(),
        closing(serve_page(monitor, address)) as server,
    ):
        yield server.url


def serve_page(monitor: Monitor, address: str) -> WebServer:
    return _PageServer(monitor, address)


def render(figures: Figures, query: str = "") -> str:
    return _templates.get_template("page.html").render(figures=figures, address=Address.of(query))


class _PageServer(WebServer):
    """Figures are cached, so that many viewers cannot starve the thread that reads the topics."""

    def __init__(self, monitor: Monitor, address: str) -> None:
        self._monitor, self._lock = monitor, threading.Lock()
        self._lookups: Lookups | None = None

        @functools.lru_cache(_CACHED_VIEWS)
        def cached(view: View, _moment: float) -> Figures:
            return monitor.figures(view)

        self._cached = cached
        script = (files("flows.monitor") / "templates" / "refresh.js").read_bytes()
        routes: dict[str, Route] = {
            "/": functools.partial(self._guarded, self._figures),
            "/explain": functools.partial(self._guarded, self._explanation),
            "/refresh.js": lambda _: Reply(script, "text/javascript"),
        }
        super().__init__(address, routes)

    def close(self) -> None:
        super().close()
        if self._lookups:
            self._lookups.close()

    def _guarded(self, answer: Callable[[str], Reply], url: SplitResult) -> Reply:
        """Against DNS rebinding, by which another site could read the page through a browser."""
        if _is_loopback(str(self.server_address[0])) and not _is_loopback(url.hostname or ""):
            advice = b"Ask for this page as localhost. A proxy must send Host: localhost."
            return Reply(advice, status=403)
        return answer(url.query)

    def _figures(self, query: str) -> Reply:
        address = Address.of(query)
        try:
            view = address.view()
        except InputError as error:
            return _html(400, "missing.html", address=Address({}), key=None, error=str(error))
        try:
            with self._lock:
                figures = self._cached(view, time.monotonic() // _REDRAW_SECONDS)
        except UnknownKey:
            return _html(404, "missing.html", address=address, key=view.key, error=None)
        return _html(200, "page.html", figures=figures, address=address)

    def _explanation(self, query: str) -> Reply:
        asked = dict(parse_qsl(query))
        event_id, key = asked.get("id", ""), asked.get("key")
        with self._lock:
            naming = self._monitor.naming
            lookups = self._lookups = self._lookups or Lookups(self._monitor.settings, naming)
            lookups.naming = naming
        deadline = time.monotonic() + _SEARCH_SECONDS
        while (answer := lookups.ask(event_id, key)).state == "searching":
            if time.monotonic() > deadline:
                break
            time.sleep(0.05)
        if answer.state == "not found" and event_id.strip() not in (event_id, ""):
            return self._explanation(urlencode(asked | {"id": event_id.strip()}))
        status = 404 if answer.state == "not found" else 200
        return _html(status, "explain.html", event_id=event_id, key=key, answer=answer)


def _html(status: int, template: str, **values: object) -> Reply:
    body = _templates.get_template(template).render(values).encode()
    return Reply(body, "text/html; charset=utf-8", status)


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False

"""The monitor's figures as a web page that refreshes itself and needs no other server."""

import functools
import ipaddress
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from urllib.parse import SplitResult, parse_qs

from flows import rendering
from flows.monitor import charts, wording
from flows.monitor.figures import Figures, ratio
from flows.monitor.monitor import Monitor
from flows.settings.tree import Settings
from flows.text import printable
from flows.web import Reply, WebServer

_REDRAW_SECONDS = 2
_CACHED_PAGES = 8
_templates = rendering.templates("flows.monitor", "templates")
_templates.filters["printable"] = printable


@contextmanager
def monitor_page(settings: Settings, address: str) -> Iterator[str]:
    """Follow the job and serve the page, from threads. Yields its URL; port 0 is any free one."""
    with (
        closing(Monitor(settings)) as monitor,
        closing(serve_page(monitor, address)) as server,
        monitor.following(),
    ):
        yield server.url


def serve_page(monitor: Monitor, address: str) -> WebServer:
    drawing = threading.Lock()

    # Cached, so that many viewers cannot starve the thread that reads the topics.
    @functools.lru_cache(_CACHED_PAGES)
    def drawn(key: str | None, _moment: float) -> bytes:
        return render(monitor.figures(key)).encode()

    def page(url: SplitResult) -> Reply:
        # Against DNS rebinding, by which another site could read the page through a browser.
        if _is_loopback(str(server.server_address[0])) and not _is_loopback(url.hostname or ""):
            return Reply(b"Ask for this page as localhost.", status=403)
        key = parse_qs(url.query).get("key", [None])[0]
        try:
            with drawing:
                body = drawn(key, time.monotonic() // _REDRAW_SECONDS)
        except KeyError:
            return Reply(b"No decision has had this key.", status=404)
        return Reply(body, "text/html; charset=utf-8")

    script = (files("flows.monitor") / "templates" / "refresh.js").read_bytes()
    server = WebServer(
        address, {"/": page, "/refresh.js": lambda _: Reply(script, "text/javascript")}
    )
    return server


def render(figures: Figures) -> str:
    return _templates.get_template("page.html").render(
        figures=figures,
        scope=figures.scope,
        charts=charts.trend_charts(figures),
        models_chart=charts.models_chart(figures),
        proposed_colour=charts.PROPOSED,
        style=rendering,
        wording=wording,
        ratio=ratio,
    )


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False

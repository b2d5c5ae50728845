"""A small read-only web server, for the metrics and the monitor's page."""

import socket
import sys
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urlsplit

from flows.errors import JobError

_LOOPBACK = "127.0.0.1"
_POLICY = "default-src 'self'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"


class Reply(NamedTuple):
    """An HTTP response."""

    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: int = 200


Route = Callable[[SplitResult], Reply]
"""Answers a request for a URL, whose host is the one that the client asked for."""


class WebServer(ThreadingHTTPServer):
    """Serves from a thread until closed. `address` is HOST:PORT, or a PORT on loopback."""

    def __init__(self, address: str, routes: Mapping[str, Route]) -> None:
        host, _, port = address.strip().rpartition(":")
        host = host.strip("[]") or _LOOPBACK
        if not port.isdecimal() or int(port) >= 2**16:
            raise JobError(f"{address!r} is not an address to serve on: write PORT or HOST:PORT")
        self.routes = routes
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, int(port)), _Handler)
        except OSError as error:
            raise JobError(f"cannot serve on {address}: {error.strerror}") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: WebServer
    timeout = 30

    def do_GET(self) -> None:
        try:
            url = urlsplit(f"//{self.headers.get('Host', '')}{self.path}")
        except ValueError:
            return self.send_error(400)
        if url.path not in self.server.routes:
            return self.send_error(404)
        reply = self.server.routes[url.path](url)
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        self.send_header("Content-Length", str(len(reply.body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(reply.body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not worth a line each."""

"""A pytest plugin: the fixture `browser` drives the system's Chromium through Playwright."""

import asyncio
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.tools import program

DESKTOP, PHONE = 1280, 390
_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    # Whatever a page asks for, nothing leaves this machine.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)


class Browser:
    """Opens pages, and closes them all at the end of a `with`."""

    def __init__(self, chromium):
        self._chromium = chromium
        self._contexts = []
        self._folder = tempfile.TemporaryDirectory()

    def open(self, source, *, width=DESKTOP, height=900, clock=False, scripts=True):
        """Playwright's page for a URL, a Path or HTML. With `clock`, `page.clock` sets its time.

        It also has `errors`, from its scripts and its console, and the URLs that it `requested`.
        """
        context = self._chromium.new_context(
            viewport={"width": width, "height": height}, java_script_enabled=scripts
        )
        self._contexts.append(context)
        page = context.new_page()
        page.errors, page.requested = [], []
        page.on("pageerror", lambda error: page.errors.append(error.message))
        page.on("console", lambda line: line.type == "error" and page.errors.append(line.text))
        page.on("request", lambda request: page.requested.append(request.url))
        if clock:
            page.clock.install()
        page.goto(self._url(source))
        return page

    def _url(self, source):
        if isinstance(source, Path):
            return source.resolve().as_uri()
        if source.startswith("http"):
            return source
        file = Path(self._folder.name, f"{len(self._contexts)}.html")
        file.write_text(source, encoding="utf-8")
        return file.as_uri()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for context in self._contexts:
            context.close()
        self._folder.cleanup()


@contextmanager
def launched():
    """Playwright would download a Chromium of its own; this is the one that is installed."""
    from playwright.sync_api import sync_playwright

    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_FLAGS)


@pytest.fixture(scope="session")
def chromium():
    """One for each worker, and Playwright's event loop."""
    with launched() as process:
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        yield process, loop
        asyncio._set_running_loop(loop)


@pytest.fixture
def browser(chromium):
    process, loop = chromium
    # Playwright leaves its loop marked as running, and `asyncio.run` would fail in later tests.
    asyncio._set_running_loop(loop)
    try:
        with Browser(process) as opener:
            yield opener
    finally:
        asyncio._set_running_loop(None)

"""A pytest plugin: the fixture `browser` drives the system's Chromium through Playwright."""

import asyncio
import os
import subprocess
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


def rendered(page, *, script_milliseconds=1000):
    """The HTML of a URL or a Path, after its scripts have had their time."""
    return _chromium(page, "--dump-dom", f"--virtual-time-budget={script_milliseconds}")


def _chromium(page, *flags):
    chromium = program("chromium", "chromium-browser", "google-chrome")
    url = page.resolve().as_uri() if isinstance(page, Path) else page
    # It refuses to start as root with its sandbox on.
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [
            chromium,
            "--headless",
            *_FLAGS,
            *as_root,
            f"--user-data-dir={profile}",
            *flags,
            url,
        ]
        result = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert result.returncode == 0, result.stderr
    return result.stdout

"""Load a page in headless Chromium."""

import os
import subprocess
import tempfile
from pathlib import Path

from tests.support.tools import program

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
)


def rendered(page, *, script_milliseconds=1000):
    """The HTML of a URL or a Path, after its scripts have had their time."""
    return _chromium(page, "--dump-dom", f"--virtual-time-budget={script_milliseconds}")


def screenshot(page, picture, *, width=1280, height=900):
    _chromium(page, f"--screenshot={Path(picture).resolve()}", f"--window-size={width},{height}")


def _chromium(page, *flags):
    chromium = program("chromium", "chromium-browser", "google-chrome")
    url = page.resolve().as_uri() if isinstance(page, Path) else page
    # It refuses to start as root with its sandbox on.
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [chromium, *_FLAGS, *as_root, f"--user-data-dir={profile}", *flags, url]
        result = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert result.returncode == 0, result.stderr
    return result.stdout

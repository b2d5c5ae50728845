"""What every page must do in a browser. Each check leaves the page as it found it."""

from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.browser import PHONE

_SCRIPT = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
_A4 = 688
"""Its width within the margins, in pixels."""


def assert_accessible(page):
    """All the checks below."""
    assert_whole(page, page.viewport_size["width"])
    assert_whole(page, PHONE)
    assert_prints_whole(page)
    assert_contrast(page)
    assert_keyboard_reaches_all(page)
    assert_self_contained(page)


def assert_whole(page, width=PHONE):
    """With all details open, nothing is off the page, clipped, scrolled away or overlapping."""
    with _at(page, width):
        _assert_none(page, "layout")


def assert_prints_whole(page):
    """Print has all of the screen's text and colours, whole, and none of its controls."""
    with _at(page, _A4):
        _run(page, "rememberText")
        page.emulate_media(media="print")
        try:
            _assert_none(page, "print")
            _assert_none(page, "layout")
        finally:
            page.emulate_media(media="null")


def assert_contrast(page):
    """All text meets WCAG's level AA."""
    _assert_none(page, "contrast")


def assert_keyboard_reaches_all(page):
    """The Tab key comes to every control, and each shows that it has the focus."""
    for _ in range(_run(page, "watchFocus")):
        page.keyboard.press("Tab")
    _assert_none(page, "keyboard")


def assert_self_contained(page):
    """No script failed, the console has no error, and nothing came from another place."""
    page.evaluate("0")
    assert not page.errors, f"errors: {page.errors}"
    own = urlsplit(page.url)
    # A file may load nothing, and a served page whatever its own server has.
    parts = 3 if own.scheme == "file" else 2
    outside = [url for url in page.requested if urlsplit(url)[:parts] != own[:parts]]
    assert not outside, f"requests: {outside}"


@contextmanager
def _at(page, width):
    before = page.viewport_size
    page.set_viewport_size(before | {"width": width})
    try:
        yield
    finally:
        page.set_viewport_size(before)


def _run(page, check):
    return page.evaluate(f"() => {{ {_SCRIPT}; return checks.{check}(); }}")


def _assert_none(page, check):
    faults = list(dict.fromkeys(_run(page, check)))
    assert not faults, f"{check} at {page.viewport_size['width']} px:\n" + "\n".join(faults[:12])

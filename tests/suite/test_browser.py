"""Each check of a page can fail, and the browser leaves other tests alone."""

import asyncio
from contextlib import closing

import pytest

from flows.web import Reply, WebServer
from tests.support import page_checks
from tests.support.page_checks import (
    assert_contrast,
    assert_keyboard_reaches_all,
    assert_prints_whole,
    assert_self_contained,
    assert_whole,
)

_PRINT = "<style>@media print { p { %s } }</style><p>Some words</p>"
_FAULTS = [
    (assert_whole, "px wide", '<div style="width: 500px; height: 9px"></div>'),
    (assert_whole, "off the page", '<p style="margin-left: -30px">Some words</p>'),
    (assert_whole, "clipped", '<p style="overflow: auto; width: 20px">Unbreakable</p>'),
    (assert_whole, "out of its box", '<section style="width: 20px">Unbreakable</section>'),
    (assert_whole, "overlap", '<details><p>One</p><p style="margin-top: -32px">Two</p></details>'),
    (assert_prints_whole, "not printed", "<details><summary>More</summary>Words</details>"),
    (assert_prints_whole, "not printed", _PRINT % "display: none"),
    (assert_prints_whole, "clipped", _PRINT % "overflow: hidden; height: 4px"),
    (assert_prints_whole, "control printed", "<button>Go</button>"),
    (assert_prints_whole, "colour not", '<div style="background: red; height: 9px"></div>'),
    (assert_contrast, "of 4.48", '<p style="color: #777">Grey</p>'),
    (assert_contrast, "contrast", '<div style="background: #333"><p>Dark</p></div>'),
    (assert_contrast, "contrast", '<div style="opacity: .4"><p>Faint</p></div>'),
    (assert_keyboard_reaches_all, "not reached", '<p onclick="0">Sort</p>'),
    (assert_keyboard_reaches_all, "not shown", '<a href="#" style="outline: 0">Link</a>'),
]


def test_each_check_finds_its_faults(browser):
    page = browser.open('<p style="color: #767676">Plain, with <a href="#">a link</a></p>')
    page_checks.assert_accessible(page)
    for check, fault, html in _FAULTS:
        page.set_content("<!doctype html>" + html)
        with pytest.raises(AssertionError, match=fault):
            check(page)


def test_errors_and_requests_to_another_server_are_found(browser):
    with closing(WebServer("0", {"/": lambda _: Reply(b"", "text/css")})) as other:
        page = browser.open(f'<link rel="stylesheet" href="{other.url}/">')
    with pytest.raises(AssertionError, match=r"requests: .*127\.0\.0\.1"):
        assert_self_contained(page)
    page.set_content("<script>console.error('logged'); thrown()</script>")
    with pytest.raises(AssertionError, match=r"logged.*thrown"):
        assert_self_contained(page)


@pytest.mark.slow
def test_the_clock_can_be_moved(browser):
    page = browser.open(
        "<script>setTimeout(() => document.title = 'late', 6e4)</script>", clock=True
    )
    page.clock.run_for(50_000)
    assert page.title() == ""
    page.clock.run_for(10_000)
    assert page.title() == "late"


def test_asyncio_runs_while_chromium_is_open(chromium):
    assert asyncio.run(asyncio.sleep(0, "ran")) == "ran"

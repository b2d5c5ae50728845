"""The monitor's page in a browser, as it follows real topics."""

from contextlib import closing, contextmanager

import msgspec
import pytest
from playwright.sync_api import expect

from flows.monitor import page as page_module
from flows.monitor.monitor import Monitor
from flows.monitor.page import serve_page
from producers.messages.times import now
from tests.support.job_outputs import NOON, commit, decision, publish
from tests.support.jobs import wait_until
from tests.support.monitored import HOUR, messages, retractions, steady_rows
from tests.support.page_checks import assert_accessible, assert_whole
from tests.support.progress import described, progress

KEYS = [f"shop-{n}" for n in range(30)]
GREEN_PARTS = """[...document.querySelectorAll(".icon")].filter(icon => {
    const [red, green, blue] = getComputedStyle(icon).fill.match(/\\d+/g).map(Number);
    return icon.checkVisibility() && green > red + 20 && green > blue + 20;
}).length"""


@pytest.fixture(autouse=True)
def uncached(monkeypatch):
    monkeypatch.setattr(page_module, "_REDRAW_SECONDS", 1e-6)
    expect.set_options(timeout=60_000)


def report(settings, **fields):
    job = described(decisions_topic=settings.topics.decisions)
    text = msgspec.json.encode(progress(now(), job=job, interval=HOUR, **fields))
    commit(settings.kafka, settings.topics.events, 0, text, partitions=(0, 1))


def send(settings, decisions, outcomes, **record):
    publish(settings.kafka, settings.topics.decisions, decisions, **record)
    publish(settings.kafka, settings.topics.outcomes, outcomes, **record)


@contextmanager
def watching(settings, browser, since=None):
    """A page whose clock stands still, but for `refresh`."""
    with (
        closing(Monitor(settings, since)) as monitor,
        monitor.following(),
        closing(serve_page(monitor, "0")) as server,
    ):
        wait_until(lambda: not monitor.figures().reading.stale)
        page = browser.open(server.url, clock=True)
        page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 1)
        yield monitor, page


@pytest.fixture
def watched(settings, browser):
    report(settings)
    send(settings, *messages(steady_rows(1000, KEYS)))
    with watching(settings, browser) as both:
        yield both


def refresh(page):
    """Until the page has taken a new answer in, or given up on it."""
    page.evaluate("document.getElementById('state').dataset.old = 1")
    for _ in range(600):
        page.clock.run_for(1000)
        page.wait_for_timeout(50)
        if page.is_visible("#lost") or not page.locator("#state[data-old]").count():
            return
    pytest.fail("it does not refresh")


def await_fresh(page):
    wait_until(lambda: refresh(page) or page.is_hidden("#lost"))


def test_it_is_green_only_while_the_figures_are_fresh_and_the_job_is_alive(settings, watched):
    monitor, page = watched
    await_fresh(page)
    assert page.inner_text("h1") == "Nothing needs attention"
    assert page.evaluate(GREEN_PARTS)

    # As when the monitor's process is paused, and when a proxy answers in its place.
    for answer in (lambda _: None, lambda route: route.fulfill(status=502, body="Bad gateway")):
        page.route("**/*", answer)
        page.clock.run_for(11_000)
        expect(page.locator("#status")).to_have_text(
            "Stale: the monitor does not answer", use_inner_text=True
        )
        assert not page.evaluate(GREEN_PARTS)
        page.unroute_all(behavior="ignoreErrors")
        await_fresh(page)
        assert page.evaluate(GREEN_PARTS)

    page.dblclick(".pair .value")
    report(settings, phase="stopped")
    wait_until(lambda: monitor.figures().status.state == "stopped")
    await_fresh(page)
    assert page.inner_text("h1") == page.inner_text("#state") == "The job is stopped"
    assert not page.evaluate(GREEN_PARTS)

    page.keyboard.press("Control+a")
    selected = page.inner_text("#concerns")
    report(settings, behind=HOUR, event_lag=500)
    wait_until(lambda: monitor.figures().status.state == "behind")
    await_fresh(page)
    assert (page.inner_text("#concerns"), page.inner_text("#state")) == (
        selected,
        "The job is behind",
    )


def test_a_refresh_leaves_scroll_focus_and_selection_alone(settings, watched):
    monitor, page = watched
    links, figures = (
        page.locator("#keys tbody a"),
        page.locator(".pair:has-text('Decisions') .value"),
    )

    def make_busiest(row, more):
        key, total = links.nth(row).inner_text(), monitor.figures().lifetime.decisions + more
        made = decision(key=key, time=NOON + 999_000)
        publish(settings.kafka, settings.topics.decisions, [made] * more)
        wait_until(lambda: monitor.figures().lifetime.decisions == total)
        await_fresh(page)
        assert links.first.inner_text() == key

    page.fill("#lookup [name=id]", "half typed")
    figures.first.select_text()
    make_busiest(24, 100)
    assert page.evaluate("getSelection().toString().trim()") == "1,000"
    assert figures.all_inner_texts() == ["1,000", "1,100"]
    assert page.is_visible("#held")
    assert not page.evaluate(GREEN_PARTS)

    page.evaluate("getSelection().removeAllRanges()")
    links.nth(20).focus()
    place = "[document.activeElement.innerText, document.activeElement.getBoundingClientRect().top]"
    key, top = page.evaluate(place)
    assert page.evaluate("scrollY") > 0
    make_busiest(5, 200)
    assert page.evaluate(place) == [key, pytest.approx(top, abs=2)]
    make_busiest(20, 400)
    assert page.evaluate(place)[0] == key
    assert figures.all_inner_texts() == ["1,700"] * 2
    assert page.is_hidden("#held")
    assert page.input_value("#lookup [name=id]") == "half typed"


def test_by_keyboard_a_reader_picks_a_window_finds_and_sorts_keys_and_looks_an_id_up(watched):
    _, page = watched
    page.clock.resume()
    assert_accessible(page)
    links = page.locator("#keys tbody a")
    # It begins with a whole period of ten seconds.
    page.get_by_role("link", name="1 min", exact=True).press("Enter")
    expect(page.locator(".pair:has-text('Decisions') .value")).to_have_text(["70", "1,000"])
    assert page.evaluate("document.activeElement.innerText") == "1 min"
    page.locator("#find input").first.press_sequentially("p-1")
    expect(links).to_have_count(11)
    for first in ("shop-1", "shop-19"):
        page.locator("a.sort", has_text="Key").press("Enter")
        expect(links.first).to_have_text(first)
    links.first.press("Enter")
    expect(page.locator("#scope")).to_contain_text("Key shop-19")
    assert page.inner_text(".pair dt") == "Last 1 min"
    page.fill("#lookup [name=id]", " e7 ")
    page.keyboard.press("Enter")
    expect(page.locator("pre")).to_contain_text("Event e7, key shop-")
    assert_whole(page)


def test_every_key_has_a_page_and_an_unknown_one_leads_on(settings, browser):
    keys = {" ": "␣", "a&key=b#c": "a&key=b#c"}
    publish(settings.kafka, settings.topics.decisions, [decision(key=key) for key in keys])
    with watching(settings, browser) as (_, page):
        front = page.url
        # No group has this job's progress.
        assert page.inner_text("h1") == "No checkpoint found"
        assert not page.evaluate(GREEN_PARTS)
        for text in keys.values():
            page.click(f"#keys a:text-is('{text}'), #keys bdi:text-is('{text}')")
            expect(page.locator("#scope b")).to_have_text(f"Key {text}")
            page.click("text=All keys")
        page.goto(front + "?key=a")
        assert page.inner_text("h1") == "No decision that was read has the key a"
        page.click("text=Search the keys for it")
        expect(page.locator("#keys tbody a")).to_have_text(["a&key=b#c"])


@pytest.mark.usefixtures("apache_kafka")
def test_with_since_retractions_of_older_labels_leave_the_figures_alone(settings, browser):
    decisions, outcomes = messages(
        [("a", "1", "block", "allow")] * 100 + [("a", "1", "allow", "allow")] * 4
    )
    send(settings, decisions[:99], outcomes[:99], timestamp=now() - HOUR)
    send(settings, decisions[99:], outcomes[99:] + retractions(outcomes[:99] + outcomes[-1:], 104))
    with watching(settings, browser, now() - HOUR // 3) as (_, page):
        values = page.locator(".pair .value").all_inner_texts()
        assert (values[:2], values[-2:]) == (["25.0%"] * 2, ["4"] * 2)
        assert "With --since, figures cover only what was written since" in page.inner_text(
            "#notes"
        )
        assert "99 corrections or retractions are left out" in page.inner_text("#notes")
        assert "Lifetime" not in page.inner_text("main")

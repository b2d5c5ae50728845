import html
import re
import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import msgspec
import pytest

from flows.messages import Progress
from flows.monitor.monitor import Monitor
from flows.monitor.page import monitor_page, serve_page
from producers.messages.times import now
from tests.support.browser import rendered
from tests.support.job_outputs import HOSTILE, NOON, commit, decision, letter, outcome, publish

HOSTILE_SHOWN = HOSTILE.encode("unicode_escape").decode()


def publish_traffic(settings):
    kafka, topics = settings.kafka, settings.topics
    for partition, key in enumerate(("plain", HOSTILE)):
        made = [decision(key=key, time=NOON + 60_000 * n) for n in range(4)]
        publish(kafka, topics.decisions, made, partition)
        judged = [
            outcome(0, "0", "allow", "block", key=key),
            outcome(1, "1", "allow", "allow", key=key),
        ]
        publish(kafka, topics.outcomes, judged, partition)
    publish(kafka, topics.dead_letters, [letter("events", 9, HOSTILE, reason=HOSTILE)])
    progress = Progress(1, now(), 1234, 2, {"labels_unmatched": 56})
    commit(kafka, topics.events, 0, msgspec.json.encode(progress))


def get(url, path="/", method="GET", **headers):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def wait_for(text, url):
    deadline = time.monotonic() + 60
    while text not in (page := get(url)[1]):
        assert time.monotonic() < deadline, page
        time.sleep(0.2)


def test_once_prints_the_figures_and_keeps_hostile_text_as_text(settings, invoke):
    publish_traffic(settings)
    publish(
        settings.kafka, settings.topics.decisions, [b"\xff", {"id": 1}, decision(scores=[1e300])]
    )
    out = invoke(settings, "monitor", "--once").out
    assert re.search(r"Saving +50.0% +cost 2, baseline 4", out)
    assert re.search(r"Decisions +8 ", out)
    assert re.search(r"Waiting for a label +1,234 ", out)
    assert re.search(r"Unmatched labels +56 ", out)
    assert "3 messages on the output topics are not the job's" in out
    assert f"events/0@9: {HOSTILE_SHOWN}" in out
    assert out.replace("\n", "").isprintable()


def test_one_key(settings, invoke):
    publish_traffic(settings)
    assert re.search(r"Decisions +4 ", invoke(settings, "monitor", "--once", "--key", "plain").out)
    assert (
        invoke(settings, "monitor", "--once", "--key", "no").error == "no decision has the key no"
    )


@pytest.mark.usefixtures("apache_kafka")
def test_since_skips_older_records(settings, invoke):
    publish(
        settings.kafka, settings.topics.decisions, [decision()] * 5, timestamp=now() - 7_200_000
    )
    publish(settings.kafka, settings.topics.decisions, [decision()] * 2)
    assert re.search(r"Decisions +2 ", invoke(settings, "monitor", "--once", "--since", "1h").out)


def test_a_job_without_recent_checkpoints_seems_stopped(settings, invoke):
    progress = msgspec.json.encode(Progress(1, NOON, 0, 0, {}))
    commit(settings.kafka, settings.topics.events, 0, progress)
    out = invoke(settings, "monitor", "--once").out
    assert "The job seems stopped: its last checkpoint was at 2023-11-15T12:00" in out


def test_the_page_follows_the_job_and_is_read_only_and_local(settings):
    with monitor_page(settings, "0") as url:
        assert urlsplit(url).hostname == "127.0.0.1"
        assert "no decisions yet" in get(url)[1]
        publish(settings.kafka, settings.topics.decisions, [decision(key=HOSTILE, models="abc123")])
        wait_for("models abc123", url)
        status, page = get(url, f"/?{urlencode({'key': HOSTILE})}")
        assert status == 200
        assert f"<bdi>{HOSTILE_SHOWN}</bdi>" in html.unescape(page)
        assert "<img" not in page
        assert get(url, "/?key=nobody")[0] == 404
        assert get(url, "/../pyproject.toml")[0] == 404
        assert get(url, method="POST")[0] == 501
        assert get(url, Host="elsewhere.example")[0] == 403


def test_the_page_refreshes_in_a_browser_and_runs_nothing_from_a_topic(settings):
    publish_traffic(settings)
    with closing(Monitor(settings)) as monitor, closing(serve_page(monitor, "0")) as server:
        monitor.read_written()
        page = rendered(server.url, script_milliseconds=4000)
    assert re.search(r'id="status" class="live">Updated ', page)
    assert '<dt>Saving</dt><dd class="value">50.0%</dd>' in page
    assert "<svg" in page
    assert "<title>boltzflow monitor</title>" in page
    assert "<img" not in page
    assert html.unescape(page).count(HOSTILE_SHOWN) == 3, "the key, the kind and the reason"
    assert not re.findall(r'(?:src|href)="(?:\w+:)?//', page)

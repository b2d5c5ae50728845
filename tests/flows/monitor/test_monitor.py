import re
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import msgspec
import pytest

from flows.messages import Names, Progress
from flows.monitor import monitor as monitor_module
from flows.monitor.figures import View
from flows.monitor.monitor import Monitor
from flows.monitor.page import monitor_page
from flows.pages.markup import name
from producers.messages.times import now
from tests.support.job_outputs import HOSTILE, NOON, commit, decision, letter, outcome, publish
from tests.support.jobs import wait_until
from tests.support.monitored import MINUTE, messages, steady_rows
from tests.support.progress import described
from tests.support.progress import progress as reported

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
    assert f"events/0@9: {HOSTILE_SHOWN}" in " ".join(out.split())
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
    assert "The job seems stopped, since 15 Nov 2023 12:00 UTC" in out


def test_the_page_follows_the_job_and_is_read_only_and_local(settings):
    with monitor_page(settings, "0") as url:
        assert urlsplit(url).hostname == "127.0.0.1"
        assert "No checkpoint found" in get(url)[1]
        publish(settings.kafka, settings.topics.decisions, [decision(key=HOSTILE, models="abc123")])
        wait_for("models abc123", url)
        status, page = get(url, f"/?{urlencode({'key': HOSTILE})}")
        assert status == 200
        assert name(HOSTILE, 200) in page
        assert "<img" not in page
        assert get(url, "/?key=nobody")[0] == 404
        assert [get(url, f"/?{query}")[0] for query in ("window=9y", "window=61d", "sort=x")] == [
            400
        ] * 3
        assert get(url, "/explain?id=a", Host="elsewhere.example")[0] == 403
        assert get(url, "/../pyproject.toml")[0] == 404
        assert get(url, method="POST")[0] == 501
        assert get(url, Host="elsewhere.example")[0] == 403


def test_the_terminal_lists_the_keys_that_are_asked_for(settings, invoke):
    publish_traffic(settings)
    out = invoke(
        settings, "monitor", "--once", "--window", "1m", "--find", "PLA", "--sort", "FPR"
    ).out
    assert re.search(r"Decisions +8 +4 ", out)
    assert re.search(r"1 of 1 key\. Last 1 min.*\nKey .*\nplain +2 ", out)
    assert "one of key, decisions" in invoke(settings, "monitor", "--once", "--sort", "x").error


def test_a_long_backlog_shows_its_end_first_and_then_all_of_it(settings, monkeypatch):
    monkeypatch.setattr(monitor_module, "TAIL", 99)
    decisions, outcomes = messages(steady_rows(1000), step=10_000)
    publish(settings.kafka, settings.topics.decisions, decisions)
    publish(settings.kafka, settings.topics.outcomes, outcomes)
    view, history = View(window=5 * MINUTE), threading.Event()
    with closing(Monitor(settings)) as monitor:
        # The history is held back until the end has been seen.
        step = (whole := monitor._followers[0]).step
        whole.step = lambda seconds: step(seconds) if history.is_set() else time.sleep(0.01)
        with monitor.following():
            wait_until(lambda: not monitor.figures().reading.stale)
            first = monitor.figures(view)
            history.set()
            wait_until(lambda: monitor.figures().reading.history is None)
            last = monitor.figures(view)
    assert (first.lifetime.decisions, first.reading.history) == (100, 0)
    assert first.recent == last.recent
    assert last.lifetime.cost.own == sum(one.cost for one in outcomes)


def test_a_job_that_starts_later_gives_the_monitor_its_names(settings):
    judged = [outcome(0, "fine", "block", "allow"), outcome(1, "fine", "allow", "allow")]
    publish(settings.kafka, settings.topics.outcomes, judged)
    with closing(Monitor(settings)) as monitor, monitor.following():
        wait_until(lambda: monitor.figures().lifetime.labels == 2)
        assert monitor.figures().lifetime.false_positive_rate.own is None
        names = Names(("fine", "bad"), ("allow", "block"))
        job = described(decisions_topic=settings.topics.decisions, names=names)
        commit(settings.kafka, settings.topics.events, 0, msgspec.json.encode(reported(job=job)))
        wait_until(lambda: monitor.figures().lifetime.false_positive_rate.own == 0.5)

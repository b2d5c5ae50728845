"""The monitor beside a real job, as processes and brokers come and go."""

import signal
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace

from flows.job.progress import encode
from flows.monitor import wording
from flows.monitor.monitor import Monitor
from flows.monitor.page import monitor_page
from flows.settings.tree import Settings
from producers.kafka.settings import KafkaSettings
from tests.support.brokers import ApacheKafka
from tests.support.engine import is_event
from tests.support.job_outputs import commit
from tests.support.jobs import PATIENCE, Deployment, wait_until
from tests.support.lineups import drifting, messages_of, models_of
from tests.support.progress import described, progress
from tests.support.traffic import KEYS, tidy_stream

STREAM = tidy_stream(400, keys=KEYS)


@pytest.fixture
def job(kafka, apache_kafka, tmp_path):
    with Deployment(kafka, tmp_path, 2) as job:
        yield job


def settings_of(job):
    """Only where the job is, and nothing of how it decides."""
    return Settings(kafka=job.kafka, topics=job.topics)


@contextmanager
def following(job):
    with closing(Monitor(settings_of(job))) as monitor, monitor.following():
        yield monitor


def is_green(monitor):
    return wording.verdict(monitor.figures()).tone == "good"


def await_decisions(monitor, messages, *processes):
    count = sum(map(is_event, messages))
    wait_until(lambda: monitor.figures().sums.decided.decisions == count, *processes)


def stop(process):
    process.send_signal(signal.SIGTERM)
    assert process.wait(PATIENCE) == 0


def test_the_advice_on_another_group_finds_the_job(settings, invoke):
    own = described(decisions_topic=settings.topics.decisions)
    commit(settings.kafka, settings.topics.events, 0, encode(progress(job=own, phase="stopped")))
    other = replace(settings, kafka=replace(settings.kafka, group="another"))
    said = " ".join(invoke(other, "monitor", "--once").out.split())
    assert "No checkpoint found" in said
    assert "set BOLTZFLOW_KAFKA_GROUP to the job's kafka.group" in said
    said = invoke(other, "monitor", "--once", BOLTZFLOW_KAFKA_GROUP=settings.kafka.group).out
    assert "The job is stopped" in said


@pytest.mark.slow
def test_a_restart_going_live_and_a_swap_are_marked_once(job, tmp_path):
    stream = drifting(3000)
    messages = messages_of(stream, KEYS)
    old, new = models_of(tmp_path / "old", stream), models_of(tmp_path / "new", stream, slice(None))
    with following(job) as monitor:

        def play(part, mode, process):
            job.send(messages[600 * part : 600 * (part + 1)])
            await_decisions(monitor, messages[: 600 * (part + 1)], process)
            wait_until(lambda: monitor.figures().status.mode == mode, process)

        for part in range(2):
            play(part, "shadow", process := job.started("--models", old, "--shadow"))
            stop(process)
        play(2, "live", process := job.started("--models", old))
        job.command("swap", new)
        play(3, "live", process)
        stop(process)
        play(4, "frozen", process := job.started("--models", old, "--freeze"))
        marks = monitor.figures().marks
    titles = ["Restart", "Went live", "Models swapped", "Frozen mode"]
    assert [mark.title for mark in marks] == titles
    for part, mark in enumerate(marks, 1):
        assert messages[600 * part - 20]["time"] <= mark.time <= messages[600 * part + 20]["time"]
    with following(job) as later:
        await_decisions(later, messages[:3000])
        assert later.figures().marks == marks


@pytest.mark.slow
def test_killing_the_job_ends_the_green(job):
    process = job.started(BOLTZFLOW_JOB_CHECKPOINT_INTERVAL="1h")
    with following(job) as monitor:
        job.send(STREAM)
        await_decisions(monitor, STREAM, process)
        wait_until(lambda: is_green(monitor), process)
        process.kill()
        process.wait()
        wait_until(lambda: not is_green(monitor))
        figures = monitor.figures()
        assert figures.status.state in ("silent", "partly silent")
        wait_until(lambda: monitor.figures().concerns[0].title == "The job seems stopped")
        process = job.started()
        wait_until(lambda: is_green(monitor), process)
        wait_until(lambda: [mark.title for mark in monitor.figures().marks] == ["Restart"])


@pytest.mark.slow
def test_it_is_stale_through_an_outage_of_kafka_and_loses_nothing(apache_kafka, tmp_path):
    with (
        ApacheKafka(tmp_path / "broker") as broker,
        Deployment(KafkaSettings(bootstrap_servers=broker.address), tmp_path, 2) as job,
    ):
        process = job.started()
        with following(job) as monitor:
            job.send(STREAM[:400])
            await_decisions(monitor, STREAM[:400], process)
            wait_until(lambda: is_green(monitor), process)
            broker.kill()
            wait_until(lambda: not is_green(monitor), process)
            # For longer than a job may be silent.
            for _ in range(25):
                time.sleep(1)
                figures = monitor.figures()
                assert figures.reading.stale
                assert figures.status.state in ("running", "unknown")
            broker.start()
            job.send(STREAM[400:])
            await_decisions(monitor, STREAM, process)
            wait_until(lambda: monitor.figures().sums.acted.labels == 400, process)
            wait_until(lambda: is_green(monitor), process)
            assert not monitor.figures().marks


@contextmanager
def proxy_under(prefix, target):
    """As nginx does with `location PREFIX/ { proxy_pass TARGET/; }`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            with closing(HTTPConnection(urlsplit(target).netloc)) as connection:
                connection.request("GET", self.path.removeprefix(prefix))
                reply = connection.getresponse()
                self.send_response_only(reply.status)
                for header in reply.getheaders():
                    self.send_header(*header)
                self.end_headers()
                return self.wfile.write(reply.read())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{prefix}/"
        finally:
            server.shutdown()


@pytest.mark.slow
def test_the_page_works_behind_a_proxy_under_a_path(job, browser):
    process = job.started()
    job.send(STREAM[:400])
    with monitor_page(settings_of(job), "0") as own, proxy_under("/risk/monitor", own) as url:
        page = browser.open(url)
        page.wait_for_selector("html.fresh #state[data-trusted]", timeout=1000 * PATIENCE)
        job.send(STREAM[400:])
        job.wait_for("outcomes", 400, process)
        page.wait_for_selector("#figures >> text=400")
        page.click("nav >> text=1 h")
        page.click("#keys >> text=日本")
        page.click("#scope >> text=All keys")
        page.fill("#lookup [name=id]", "e7")
        page.keyboard.press("Enter")
        page.wait_for_selector("pre >> text=Event e7, key")
        page.click("text=Back to the monitor")
        assert page.url == url
        assert [one for one in page.requested if not one.startswith((url, "data:"))] == []
        assert page.errors == []

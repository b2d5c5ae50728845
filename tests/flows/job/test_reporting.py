"""What a real job tells monitors."""

import json
import signal
from contextlib import closing, contextmanager

import pytest

from flows.job.progress import INTERVAL
from flows.kafka.topic_reader import TopicReader
from flows.messages import Limits
from flows.monitor.job_status import JobWatch
from flows.monitor.marks import Marks
from flows.settings.tree import Settings
from producers.kafka.embedded import embedded_broker
from producers.messages.times import now
from tests.support.job_outputs import HOSTILE
from tests.support.jobs import PATIENCE, Deployment, wait_until
from tests.support.traffic import tidy_stream


@contextmanager
def watching(job):
    """Gives a function that asks Kafka for the status, with none of the job's other settings."""
    watch = JobWatch(Settings(kafka=job.kafka, topics=job.topics), job.partitions)
    with closing(TopicReader(job.kafka, [job.topics.events])) as reader:

        def status():
            watch.update(reader.committed(job.topics.events), now())
            return watch.status(now())

        yield status


def test_a_job_describes_itself_and_remembers_its_starts(deploy):
    job = deploy(
        decisions_labels=json.dumps(["ham", HOSTILE + "日本"]),
        guards_capacity_per_hour="{ block = 7 }",
    )
    job.send(tidy_stream(30, delay=0))
    job.run_to_end("--shadow", "--max-fpr", "0.01", "--currency", "€", "--flagging", "block")
    with watching(job) as status:
        first = status()
        job.run_to_end("--freeze", "--baseline-threshold", "0.3")
        second = status()
    assert (first.state, first.mode, first.baseline) == ("stopped", "shadow", "static")
    assert (first.naming.labels, first.naming.flagging) == (("ham", HOSTILE + "日本"), ("block",))
    assert (first.job.currency, first.job.limits) == ("€", Limits(0.01, {"block": 7}))
    assert first.job.id == job.read("decisions")[0]["versions"]["job"]
    assert first.progress[0].recent_events == {"events_decided": 30}
    assert (second.mode, second.baseline) == ("frozen", "threshold")
    starts = [(one.stream_time, one.shadow, one.changed) for one in second.progress[0].starts]
    assert starts == [(None, True, False), (29_000, False, True)]
    (marks := Marks()).add_progress(second.progress)
    assert [(one.time, one.title) for one in marks.marks()] == [(29_000, "Frozen mode")]


@pytest.mark.slow
def test_names_too_long_for_kafka_do_not_stop_the_commits(deploy):
    job = deploy(decisions_labels=json.dumps(["é" * 3000, "ü" * 3000]))
    assert "not committed" not in job.run_to_end().stderr
    with watching(job) as status:
        assert (status().state, status().mode, status().naming) == ("stopped", "live", None)


@pytest.mark.slow
@pytest.mark.parametrize("is_embedded", [False, True])
def test_a_job_reports_before_its_first_event_and_between_checkpoints(kafka, tmp_path, is_embedded):
    with (
        embedded_broker() as embedded,
        Deployment(embedded if is_embedded else kafka, tmp_path, 4) as job,
        watching(job) as status,
    ):
        process = job.started(BOLTZFLOW_JOB_CHECKPOINT_INTERVAL="1h")
        wait_until(lambda: status().state == "running", process)
        began = now()

        def has_kept_running():
            latest = status()
            assert latest.state == "running"
            return min(one.sent for one in latest.progress.values()) > began + 3 * INTERVAL

        wait_until(has_kept_running, process)
        assert all(one.time < began for one in status().progress.values())
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 0
        assert status().state == "stopped"

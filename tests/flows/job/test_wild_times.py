"""Times that disagree with their records, in a backlog on a real broker."""

import json
import time

import pytest

from tests.support.engine import DAY, HOUR, event, is_event, label

MINUTE, YEAR = 60_000, 365 * DAY


def write(job, message, timestamp):
    topic = job.topics.events if is_event(message) else job.topics.labels
    job.producer.produce(topic, json.dumps(message).encode(), "default", 0, timestamp=timestamp)


@pytest.mark.parametrize(
    "wild", ["future events", "future labels", "event seconds", "label seconds"]
)
def test_neither_topic_runs_a_backlog_ahead_of_the_other(deploy, wild):
    job = deploy(ledger_label_window="6h", ledger_early_window="6h")
    start = int(time.time() * 1000) - 3 * DAY
    units = [1000 if wild == f"{kind} seconds" else 1 for kind in ("event", "label")]
    for number in range(600):
        now = start + 7 * MINUTE * number
        write(job, event(number, now // units[0]), now)
        write(job, label(number, 1, (now + MINUTE) // units[1]), now + MINUTE)
        for more in range(40 if number == 50 else 0):
            if wild == "future events":
                write(job, event(f"future-{more}", now + YEAR), now)
            elif wild == "future labels":
                write(job, label(more, 1, now + YEAR), now + MINUTE)
    assert not job.producer.flush(30)
    job.run_to_end()
    assert [one["id"] for one in job.read("outcomes")] == [str(number) for number in range(600)]


def test_a_clock_that_waits_for_wrong_dates_goes_on_in_a_new_state(deploy, tmp_path):
    job = deploy(ledger_assume_label=0, ledger_assume_after="1h")
    start = int(time.time() * 1000) - 5 * YEAR
    job.send([event(f"wrong-{number}", start + YEAR) for number in range(1100)])
    job.run_to_end()
    job.send([event(f"waits-{number}", start + MINUTE * number) for number in range(200)])
    assert "a new --state with --take-over and --warm-start" in job.run_to_end().stderr
    assert not job.read("outcomes")
    job.send([event(f"right-{number}", start + DAY + HOUR * number) for number in range(5)])
    job.run_to_end("--state", tmp_path / "new", "--take-over", "--warm-start", job.state)
    assert job.read("outcomes")[0]["id"] == "right-0"
    assert len(job.decided()) == len(set(job.decided())) == 1305

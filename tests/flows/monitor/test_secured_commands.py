"""Every command that reaches Kafka, on what the real job wrote, through TLS and SASL."""

import logging
import re
import socket

import pytest

from flows.settings.tree import Settings
from producers import Client
from producers.kafka.settings import KafkaSettings
from tests.support.brokers import variables
from tests.support.command import boltzflow

TABLE = """id,time,label,scores
a,2024-01-01T00:00:00Z,1,0.9
b,2024-01-01T00:00:01Z,1,0.1
c,2024-01-01T00:00:02Z,0,0.2
"""


@pytest.mark.parametrize("login", ["certificate", "PLAIN", "SCRAM-SHA-512"])
def test_every_command(login, secured_kafka, topics, invoke, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    table = secured_kafka.security("SSL" if login == "certificate" else "SASL_SSL", login)
    if login == "PLAIN":
        table |= {"sasl_password_file": None, "sasl_password": secured_kafka.password}
    table |= {"group": topics.events, "connect_timeout": "30s"}
    settings, printed = Settings(kafka=KafkaSettings(**table), topics=topics), []

    def output(*arguments):
        result = invoke(settings, *arguments)
        assert result.error is None
        printed.append(result.out)
        return result.out

    (tmp_path / "table.csv").write_text(TABLE)
    output("replay", "table.csv")
    assert "3 scored" in output("check")
    with Client(**table, events_topic=topics.events, labels_topic=topics.labels) as client:
        client.event("wide", scores=[0.1, 0.2])
    flags = "--until-end", "--learner", "threshold", "--brokers", table["bootstrap_servers"]
    job = boltzflow("run", *flags, cwd=tmp_path, **variables(settings.kafka, topics))
    figures = output("monitor", "--once")
    assert re.search(r"Recall +50.0%", figures)
    assert re.search(r"Waiting for a label +0 ", figures)
    assert "Dead letters: 1 wrong_width" in figures
    assert re.search(r"Action +allow .*Label +1 \(came", output("explain", "b"), re.DOTALL)
    assert "2 scores, but the job needs 1" in output("explain", "wide")
    assert "over 3 events" in output("estimate")
    assert output("state", "skip") == "There was nothing to skip.\n"
    assert output("resend") == "Sent: 1 wrong_width\n"

    stored = [file.read_bytes() for file in tmp_path.glob("boltzflow-state/**/*") if file.is_file()]
    assert stored
    assert not any(secured_kafka.password.encode() in content for content in stored)
    assert secured_kafka.password not in "".join([*printed, job.stdout, job.stderr, caplog.text])


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize("command", ["check", "monitor", "explain a", "resend", "replay table.csv"])
def test_an_unreachable_broker_is_named(command, closed_port, invoke, tmp_path):
    (tmp_path / "table.csv").write_text(TABLE)
    settings = Settings(kafka=KafkaSettings(bootstrap_servers=closed_port, connect_timeout="200ms"))
    error = invoke(settings, *command.split()).error
    assert error.startswith(f"cannot connect to Kafka at {closed_port}: ")


def test_the_job_gives_up_on_an_unreachable_broker_in_one_line(closed_port, tmp_path):
    brief = {"BOLTZFLOW_KAFKA_CONNECT_TIMEOUT": "200ms"}
    result = boltzflow("run", "--brokers", closed_port, check=False, cwd=tmp_path, **brief)
    (line,) = result.stderr.splitlines()
    assert line.endswith(f"at {closed_port}: the connection was refused, so nothing listens there")
    assert result.returncode == 1

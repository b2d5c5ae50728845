"""Every command that reaches Kafka, on what the real job wrote, through TLS and SASL."""

import logging
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import typer
from msgspec.structs import asdict

from flows.cli import console
from flows.cli.app import build_app
from flows.settings.tree import Settings
from producers import Client
from producers.kafka.settings import KafkaSettings
from tests.support.brokers import as_toml, unique_topics
from tests.support.command import boltzflow
from tests.support.token_endpoint import CLIENT_SECRET, TokenEndpoint

TABLE = """id,time,label,scores
a,2024-01-01T00:00:00Z,1,0.9
b,2024-01-01T00:00:01Z,1,0.1
c,2024-01-01T00:00:02Z,0,0.2
"""


def test_every_command_with_every_login(secured_kafka, tmp_path, caplog, monkeypatch):
    """Side by side, since most of the time is spent waiting for handshakes."""
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(console.out, "width", 160)
    # Otherwise typer sets and deletes it as it parses, and threads race for that.
    monkeypatch.setenv("PYDANTIC_DISABLE_PLUGINS", "__all__")
    plain = secured_kafka.security("SASL_SSL", "PLAIN") | {"sasl_password": secured_kafka.password}
    del plain["sasl_password_file"]
    with ThreadPoolExecutor() as threads, TokenEndpoint(secured_kafka) as endpoint:
        bearer = endpoint.login() | {"properties": {"client.id": "fraud", "linger.ms": 2}}
        logins = [secured_kafka.security("SSL"), plain, secured_kafka.security(), bearer]
        folders = [tmp_path / str(number) for number in range(len(logins))]
        printed = "".join(threads.map(use_every_command, logins, folders))
    secrets = secured_kafka.password, CLIENT_SECRET, *endpoint.issued
    assert not any(secret in printed + caplog.text for secret in secrets)
    for folder in folders:
        stored = [file.read_bytes() for file in folder.glob("state/**/*") if file.is_file()]
        assert stored
        assert not any(secret.encode() in content for secret in secrets for content in stored)


def use_every_command(login, folder):
    """Returns all that was printed."""
    topics, command, printed = unique_topics(), typer.main.get_command(build_app()), []
    login |= {"group": topics.events, "connect_timeout": "30s"}
    names = {role: name for role, name in asdict(topics).items() if name}
    tables = {"kafka": login, "topics": names, "job": {"state": str(folder / "state")}}
    folder.mkdir()
    (folder / "table.csv").write_text(TABLE)
    (folder / "job.toml").write_text(
        "".join(f"{n}.{key} = {as_toml(one)}\n" for n in tables for key, one in tables[n].items())
    )
    flags = ["--config", str(folder / "job.toml"), "--brokers", login["bootstrap_servers"]]

    def output(*arguments):
        # A console captures for each thread apart.
        with console.out.capture() as out, console.err.capture() as err:
            command([*arguments, *flags], standalone_mode=False)
        printed.extend([out.get(), err.get()])
        return out.get()

    output("replay", str(folder / "table.csv"))
    assert "3 scored" in output("check")
    with Client(**login, events_topic=topics.events, labels_topic=topics.labels) as client:
        client.event("wide", scores=[0.1, 0.2])
    job = boltzflow("run", "--until-end", "--learner", "threshold", *flags, cwd=folder)
    figures = output("monitor", "--once")
    assert re.search(r"Recall +50.0%", figures)
    assert re.search(r"Waiting for a label +0 ", figures)
    assert "Dead letters: 1 wrong_width" in figures
    assert re.search(r"Action +allow .*Label +1 \(came", output("explain", "b"), re.DOTALL)
    assert "2 scores, but the job needs 1" in output("explain", "wide")
    assert "over 3 events" in output("estimate")
    assert output("state", "skip") == "There was nothing to skip.\n"
    assert output("resend") == "Sent: 1 wrong_width\n"
    return "".join([*printed, job.stdout, job.stderr])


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

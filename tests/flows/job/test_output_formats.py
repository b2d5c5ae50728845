"""The job and its commands on output topics with registered schemas."""

import json
import re

import pytest

from flows.codecs.outputs import DECISIONS, OUTCOMES
from flows.settings.registry import RegistrySettings
from tests.support.brokers import read_topic
from tests.support.engine import is_event
from tests.support.jobs import wait_until
from tests.support.registry import Apicurio
from tests.support.traffic import tidy_stream

OUTPUT = "BOLTZFLOW_SCHEMA_REGISTRY_OUTPUT"


def values(job, role):
    return [record.value for record in read_topic(job.kafka, getattr(job.topics, role))]


def crash_after(job, messages):
    wanted = len(values(job, "decisions")) + sum(map(is_event, messages))
    process = job.started(BOLTZFLOW_JOB_CHECKPOINT_INTERVAL="1h")
    job.send(messages)
    wait_until(lambda: len(values(job, "decisions")) >= wanted, process)
    process.kill()
    process.wait()


def assert_each_once(job, registry, count):
    for role, decoder in (("decisions", DECISIONS), ("outcomes", OUTCOMES)):
        decode = decoder.using(RegistrySettings(url=registry.url)).one
        assert [decode(one).id for one in values(job, role)] == [f"e{n}" for n in range(count)]


@pytest.mark.parametrize(
    "formats",
    [["avro"], pytest.param(["", "protobuf", "avro", "json", "protobuf"], marks=pytest.mark.slow)],
    ids=["avro", "all"],
)
def test_the_job_recovers_across_changes_of_format(deploy, registry, formats):
    count = 50 * len(formats)
    job, messages = deploy(schema_registry_url=registry.url), tidy_stream(count, delay=5)
    for place, format in enumerate(formats):
        job.variables[OUTPUT] = format
        crash_after(job, messages[80 * place : 80 * (place + 1)])
    job.send(messages[80 * len(formats) :])
    assert "recovered" in job.run_to_end(**{OUTPUT: ""}).stderr
    assert_each_once(job, registry, count)
    beginnings = {one[:5] for one in values(job, "decisions")}
    assert len(beginnings) == len({"", *formats})
    assert re.search(rf"Decisions +{count} ", job.command("monitor", "--once").stdout)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["avro", "protobuf", "json"])
def test_every_command_says_the_same_as_for_plain_json(deploy, registry, tmp_path, format):
    def said(name, **settings):
        job, messages = deploy(job_state=tmp_path / name, **settings), tidy_stream(300)
        job.send(messages[:400])
        job.produce(job.topics.events, b"{")
        job.run_to_end()
        texts = [job.command(*words.split()).stdout for words in ("estimate", "explain e7")]
        texts += re.findall(r"Saving .*|Decisions +\d+", job.command("monitor", "--once").stdout)
        assert "Label" in texts[1]
        assert json.loads(values(job, "dead_letters")[0])["kind"] == "malformed"
        texts.append(job.command("state", "skip", "--partition", "0").stdout)
        job.send(messages[400:])
        job.run_to_end("--take-over", BOLTZFLOW_JOB_STATE=tmp_path / f"{name}-new")
        assert len(values(job, "decisions")) == 300
        return re.sub(r"job \w{12}|\w{10}(?=-)", "", "\n".join(texts))

    assert said("new", schema_registry_url=registry.url, schema_registry_output=format) == said(
        "old"
    )


@pytest.mark.slow
def test_a_registry_that_is_down_is_waited_for_and_not_needed_afterwards(deploy, tmp_path):
    with Apicurio(tmp_path / "registry") as registry:
        job = deploy(schema_registry_url=registry.url, schema_registry_timeout="1s")
        job.variables[OUTPUT], messages = "avro", tidy_stream(60, delay=5)
        registry.pause()
        assert "cannot be reached" in job.refusal(BOLTZFLOW_JOB_BROKER_PATIENCE="1s")
        job.send(messages[:20])
        process = job.start(BOLTZFLOW_JOB_CHECKPOINT_INTERVAL="1h")
        wait_until(lambda: "Waiting for up to 5m" in process.log.read_text(), process)
        registry.resume()
        wait_until(lambda: values(job, "decisions"), process)
        registry.pause()
        job.send(messages[20:])
        wait_until(lambda: len(values(job, "decisions")) == 60, process)
        process.kill()
        process.wait()
        # Recovery needs the registry even if the job is now to write plain JSON.
        process = job.start("--until-end", **{OUTPUT: ""})
        wait_until(lambda: "Waiting for up to 5m" in process.log.read_text(), process)
        registry.resume()
        assert process.wait(60) == 0
        assert_each_once(job, registry, 60)

"""The running job on events whose schema changes, while the registry comes and goes."""

import pytest

from tests.support.jobs import wait_until
from tests.support.registry import Apicurio, framed, message_class

OLD = 'syntax = "proto3"; message Payment { string txn = 1; double score = 2; }'
NEW = OLD.replace("}", "string note = 3; }")


@pytest.mark.slow
def test_an_outage_holds_up_only_the_partition_with_a_new_schema(deploy, tmp_path):
    def send(partition, schema_id, **fields):
        body = b"\0" + payment(score=0.5, **fields).SerializeToString()
        job.producer.produce(job.topics.events, framed(schema_id, body), partition=partition)
        job.producer.flush()

    payment = message_class(NEW, "Payment")
    mapping = {"events_format": "protobuf", "events_id": "txn", "events_scores": '["score"]'}
    with Apicurio(tmp_path / "registry") as registry:
        job = deploy(2, schema_registry_url=registry.url, schema_registry_timeout="1s", **mapping)
        old, new = (registry.register("payments", text, "PROTOBUF") for text in (OLD, NEW))
        send(0, old, txn="a")
        process = job.started()
        job.wait_for("decisions", 1, process)

        registry.pause()
        send(0, new, txn="b", note="gift")
        send(0, old, txn="c")
        wait_until(lambda: "waits for the schema registry" in process.log.read_text(), process)
        send(1, old, txn="d")
        job.wait_for("decisions", 2, process)
        assert job.decided() == ["a", "d"]
        registry.resume()
        job.wait_for("decisions", 4, process)
        assert (job.decided(), job.read("dead_letters")) == (["a", "b", "c", "d"], [])

        send(1, new + 1, txn="e")
        job.wait_for("dead_letters", 1, process)
        assert job.read("dead_letters")[0]["kind"] == "unknown_schema"
        assert registry.register("payments", NEW.replace("note", "memo"), "PROTOBUF") == new + 1
        job.command("resend")
        wait_until(lambda: "e" in job.decided(), process)

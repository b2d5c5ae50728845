"""A job waits for a schema registry that is down, and loses nothing."""

from tests.support.jobs import wait_until
from tests.support.mock_registry import MockRegistry
from tests.support.registry import avro_body, framed

FIELDS = [{"name": "id", "type": "string"}, {"name": "scores", "type": "double"}]
SCHEMA = {"type": "record", "name": "Event", "fields": FIELDS}


def test_events_wait_through_an_outage_and_a_stop(deploy):
    with MockRegistry() as registry:
        job = deploy(events_format="avro", schema_registry_url=registry.url, models_precomputed=1)
        known, new = registry.add(SCHEMA), registry.add(SCHEMA | {"doc": "later"})

        def send(name, schema):
            job.produce(
                job.topics.events, framed(schema, avro_body(SCHEMA, {"id": name, "scores": 0.5}))
            )
            job.producer.flush()

        def says(process, text):
            wait_until(lambda: text in process.log.read_text(), process)

        process = job.started()
        send("a", known)
        job.wait_for("decisions", 1, process)
        registry.answer = 503, ""
        send("b", new)
        send("c", known)
        says(process, "waits for the schema registry")
        process.terminate()
        assert process.wait(30) == 0

        process = job.started()
        says(process, "waits for the schema registry")
        registry.answer = None
        job.wait_for("decisions", 3, process)
        says(process, "answers again")
        assert (job.decided(), job.read("dead_letters")) == (["a", "b", "c"], [])

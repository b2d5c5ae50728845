import json
import re
from urllib.error import HTTPError

import msgspec
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import SerializationContext
from hypothesis import given
from hypothesis import strategies as st

from flows.codecs import outputs
from flows.codecs.outputs import DECISIONS, OUTCOMES
from flows.codecs.schemas import RegistryUnavailable
from flows.codecs.schemas.derived import schema_of
from flows.codecs.schemas.output import check_subjects, output_writers
from flows.errors import JobError
from flows.messages import Offsets, Superseded, Versions
from flows.settings.registry import RegistrySettings
from flows.settings.tree import JobSettings, Settings
from tests.support.brokers import unique_topics
from tests.support.job_outputs import HOSTILE, decision, outcome
from tests.support.registry import framed, message_class

FORMATS = ["avro", "protobuf", "json"]
PASSED = {"order.id": 2**70, "note": "1", "cart": [{"sku": None}], "none": None}
FULL_DECISION = decision(
    HOSTILE,
    probabilities=dict.fromkeys("zyxabcde", 0.125),
    versions=Versions("m", "s", "j", "c"),
    offsets=Offsets(0, 0, 0, 0),
    risk=0.0,
    proposed="",
    audit=True,
    label_chance=0.0,
    holdout=True,
    proposed_baseline="block",
    amounts={"amount": 0.0},
    model_weights={"new": 0.25, "former": 0.75},
    pass_through=PASSED,
)
FULL_OUTCOME = outcome(
    2**40, None, "allow", "block", previous=Superseded("1", 0.0, None, 2.5), pass_through=PASSED
)
NUMBERS = {
    outputs.Decision: "version id key time action probabilities scores baseline decided_by "
    "versions offsets risk proposed audit label_chance holdout proposed_baseline amounts "
    "model_weights pass_through",
    outputs.Outcome: "version id key time label_time revision job sequence status label action "
    "probabilities scores cost baseline baseline_cost weight proposed proposed_cost previous risk "
    "proposed_baseline_cost held_back expected_cost loss challenger_saving pass_through",
    Versions: "models settings job challenger",
    Offsets: "partition event label control",
    Superseded: "label cost baseline_cost proposed_cost proposed_baseline_cost expected_cost "
    "challenger_saving",
}


def writing(registry, format):
    own = RegistrySettings(url=registry.url, output=format, timeout="30s")
    return Settings(
        topics=unique_topics(), schema_registry=own, job=JobSettings(broker_patience="0s")
    )


@pytest.fixture(scope="module", params=FORMATS)
def settings(registry, request):
    return writing(registry, request.param)


def written(settings, message):
    role = "outcomes" if hasattr(message, "sequence") else "decisions"
    return output_writers(settings)[getattr(settings.topics, role)](msgspec.json.encode(message))


def assert_comes_back(settings, decoder, message):
    """The repr shows the order of maps, too."""
    plain = decoder.one(msgspec.json.encode(message))
    back = decoder.using(settings.schema_registry).one(written(settings, message))
    assert repr(back) == repr(plain) != "None"


def test_the_fullest_and_the_barest_messages_come_back_the_same(settings):
    for message in (FULL_DECISION, decision(scores=[])):
        assert_comes_back(settings, DECISIONS, message)
    for message in (FULL_OUTCOME, outcome(0, "0", "allow", "allow")):
        assert_comes_back(settings, OUTCOMES, message)


NUMBER = st.floats(allow_nan=False, allow_infinity=False)


@given(st.text(), st.dictionaries(st.text(), NUMBER, min_size=1, max_size=4), st.none() | NUMBER)
def test_any_text_and_number_comes_back_the_same(settings, text, numbers, risk):
    message = decision(text, probabilities=numbers, risk=risk, pass_through={text: numbers})
    assert_comes_back(settings, DECISIONS, message)


@pytest.mark.parametrize("message", [FULL_DECISION, FULL_OUTCOME], ids=["decision", "outcome"])
def test_confluents_deserializers_read_them(registry, settings, message):
    name, format = type(message).__name__, settings.schema_registry.output
    topic, value = getattr(settings.topics, f"{name.lower()}s"), written(settings, message)
    client, context = (
        SchemaRegistryClient({"url": registry.url}),
        SerializationContext(topic, "value"),
    )
    registered = client.get_latest_version(f"{topic}-value")
    assert value.startswith(framed(registered.schema_id, b""))
    if format == "protobuf":
        kind = message_class(registered.schema.schema_str, f"boltzflow.{name}")
        read = ProtobufDeserializer(kind)(value, context)
        read = {field.name: one for field, one in read.ListFields()}
    elif format == "avro":
        read = AvroDeserializer(client)(value, context)
    else:
        read = JSONDeserializer(None, schema_registry_client=client)(value, context)
    for field in ("id", "time", "scores", "probabilities"):
        assert read[field] == getattr(message, field)
    parse = (lambda same: same) if format == "json" else json.loads
    assert {path: parse(one) for path, one in read["pass_through"].items()} == PASSED


@pytest.mark.parametrize("kind", NUMBERS)
def test_protobufs_numbers_never_change(kind):
    """A new field goes at the end of its struct, and then at the end of NUMBERS."""
    own = re.findall(r"^  \S.* (\w+) = (\d+);", schema_of(kind, "protobuf").text, re.MULTILINE)
    assert own == [(name, str(at)) for at, name in enumerate(NUMBERS[kind].split(), 1)]


@pytest.mark.parametrize("format", FORMATS)
def test_a_field_that_a_later_version_adds_is_compatible(registry, subject, format):
    def register(*fields):
        kind = msgspec.defstruct("Decision", fields, bases=(outputs.Decision,), kw_only=True)
        schema = schema_of(kind, format)
        return registry.register(subject, schema.text, schema.type)

    first = register()
    registry.request(f"config/{subject}", {"compatibility": "BACKWARD"}, "PUT")
    assert register(("note", str | None, None), ("tries", int, 1)) != first
    with pytest.raises(HTTPError, match="409"):
        register(("note", float, 0.0), ("tries", int, 1))


@pytest.mark.parametrize("format", FORMATS)
def test_an_incompatible_subject_is_named_and_the_advice_works(registry, format):
    settings = writing(registry, format)
    subject = f"{settings.topics.outcomes}-value"
    check_subjects(settings)
    other = {"type": "record", "name": "Other", "fields": [{"name": "id", "type": "long"}]}
    registry.register(subject, other)
    registry.request(f"config/{subject}", {"compatibility": "BACKWARD"}, "PUT")
    for attempt in (check_subjects, output_writers):
        with pytest.raises(JobError, match=f"refuses .* {subject} .*topics.outcomes .* NONE"):
            attempt(settings)
    registry.request(f"config/{subject}", {"compatibility": "NONE"}, "PUT")
    check_subjects(settings)
    assert_comes_back(settings, OUTCOMES, FULL_OUTCOME)


def test_others_messages_are_skipped_and_a_lost_schema_is_said(registry, settings, subject, caplog):
    fields = [{"name": "pass_through", "type": {"type": "map", "values": "string"}}]
    write = registry.avro_writer(subject, {"type": "record", "name": "A", "fields": fields})
    number = framed(registry.register(f"{subject}-long", {"type": "long"}), b"\0")
    ours = written(settings, FULL_DECISION)
    decoder = DECISIONS.using(settings.schema_registry)
    for other in (write({"pass_through": {"a": "{"}}), number, b"\0", ours[:20]):
        assert decoder.one(other) is None
    assert not caplog.messages
    assert (
        decoder.one(framed(2 * 10**9, b"")) is DECISIONS.using(RegistrySettings()).one(ours) is None
    )
    assert "the registry has no schema 2000000000" in caplog.messages[0]


def test_a_registry_that_stays_down_is_an_error_after_the_patience(mock, caplog):
    mock.answer = 503, ""
    down = RegistrySettings(url=mock.url, output="avro")
    with pytest.raises(RegistryUnavailable, match="HTTP 503"):
        output_writers(Settings(schema_registry=down, job=JobSettings(broker_patience="0.1s")))
    assert len(mock.requests) > 1
    assert len(caplog.messages) == 1
    with pytest.raises(RegistryUnavailable):
        DECISIONS.using(down, "0s").one(framed(1, b""))

import json
import math
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import SerializationContext
from hypothesis import given
from hypothesis import strategies as st

from flows.codecs.features import Unusable
from flows.codecs.schemas import document_reader
from flows.settings.registry import RegistrySettings
from tests.support.registry import framed

DRAFT = {"$schema": "http://json-schema.org/draft-07/schema#"}
DECIMAL, MICROS = "org.apache.kafka.connect.data.Decimal", "io.debezium.time.MicroTimestamp"
ROW = {"amount": "BNI=", "times": [1_714_564_800_000_000, None], "note": "BNI="}
CONVERTED = ROW | {
    "amount": Decimal("12.34"),
    "times": [datetime(2024, 5, 1, 12, tzinfo=UTC), None],
}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)
read_plain = document_reader("json", RegistrySettings())


@given(VALUES)
def test_json_needs_no_registry_with_or_without_framing(value):
    text = json.dumps(value).encode()
    assert read_plain(text) == read_plain(framed(7, text)) == value


def test_pythons_nan_is_read():
    assert math.isnan(read_plain(b'{"a": NaN}')["a"])


@pytest.mark.parametrize(
    "message",
    [b"", b"\0", b"{", b'"\xff"', b'["\\ud800", NaN]', b"[" * 10**6, b"[NaN," + b"[" * 10**6],
    ids=range(7),
)
def test_what_is_no_json_is_refused(message):
    with pytest.raises(Unusable) as raised:
        read_plain(message)
    assert raised.value.kind == "malformed"


def test_what_confluents_serializer_writes_is_read(registry, reader, subject):
    schema = json.dumps(DRAFT | {"title": "Payment", "type": "object"})
    write = JSONSerializer(schema, SchemaRegistryClient({"url": registry.url}))
    assert reader("json")(write(ROW, SerializationContext(subject, "value"))) == ROW


def test_a_registered_schema_tells_connects_types(registry, reader, subject):
    amount = {"type": "number", "title": DECIMAL, "connect.parameters": {"scale": "2"}}
    times = {"type": "array", "items": {"type": "integer", "title": MICROS}}
    row = {"properties": {"amount": amount, "times": times, "next": {"$ref": "#/definitions/row"}}}
    row["properties"] |= {"note": {"title": "decimal"}, "any": {"anyOf": [True, False]}}
    side = {"oneOf": [{"type": "null"}, {"$ref": "#/definitions/row"}]}
    schema = DRAFT | {"definitions": {"row": row}, "properties": {"before": side, "after": side}}
    schema_id, read = registry.register(subject, schema, "JSON"), reader("json")
    change = {"before": None, "after": ROW}
    assert read(framed(schema_id, json.dumps(change).encode())) == change | {"after": CONVERTED}
    assert read(framed(schema_id, b'{"after": {"amount": 1.5}}')) == {"after": {"amount": 1.5}}


def test_a_schema_beside_the_payload_tells_them_too():
    fields = [
        {"field": "amount", "type": "bytes", "name": DECIMAL, "parameters": {"scale": "2"}},
        {"field": "times", "type": "array", "items": {"type": "int64", "name": MICROS}},
        {"field": "note", "type": "string"},
    ]
    change = {"schema": {"type": "struct", "fields": fields}, "payload": ROW}
    assert read_plain(json.dumps(change).encode()) == change | {"payload": CONVERTED}


@given(VALUES | st.dictionaries(st.sampled_from(["fields", "name", "$ref", "oneOf"]), VALUES))
def test_any_other_field_called_schema_changes_nothing(schema):
    document = {"schema": schema, "payload": ROW}
    assert read_plain(json.dumps(document).encode()) == document

import random
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf.json_format import ParseDict

from flows.codecs.features import Unusable
from tests.support.registry import framed, message_class

PAYMENT = """
syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/protobuf/struct.proto";
import "google/type/date.proto";
import "confluent/type/decimal.proto";
message Payment {
  enum Kind { DEBIT = 0; CREDIT = 1; }
  message Line { string itemName = 1; }
  string transaction_id = 1;
  int64 count = 2;
  optional double amount = 3;
  Kind kind = 4;
  google.protobuf.Timestamp created = 5;
  google.protobuf.Int64Value age = 6;
  repeated Line lines = 7;
  repeated float features = 8;
  map<int32, Kind> kinds = 9;
  oneof payer { string name = 10; bytes Clear = 11; }
  google.protobuf.Struct extra = 12;
  google.type.Date day = 13;
  confluent.type.Decimal price = 14;
  Payment refunded = 15;
}
message Refund { message Why { sint32 code = 1; } }
"""
EMPTY = {"transaction_id": "", "count": 0, "kind": "DEBIT", "lines": [], "features": []}
EMPTY |= {"kinds": {}} | dict.fromkeys(["amount", "created", "age", "name", "Clear", "extra"])
EMPTY |= dict.fromkeys(["day", "price", "refunded"])
PLAIN = {
    "transaction_id": "é",
    "count": 2**62 + 1,
    "amount": 0.0,
    "kind": "CREDIT",
    "age": 0,
    "lines": [{"itemName": "tea"}],
    "features": [0.5, 2],
    "kinds": {"1": "CREDIT", "2": 7},
    "extra": {"a": [1, None, {"b": False}]},
}
SENT = PLAIN | {
    "created": "2024-05-01T12:00:00.25Z",
    "day": {"year": 2024, "month": 5, "day": 1},
    "price": {"value": "BNI=", "scale": 2},
    "refunded": {"count": 1},
}
READ = (
    EMPTY
    | PLAIN
    | {
        "created": datetime(2024, 5, 1, 12, 0, 0, 250_000, UTC),
        "day": date(2024, 5, 1),
        "price": Decimal("12.34"),
        "refunded": EMPTY | {"count": 1},
    }
)


@pytest.fixture(scope="module")
def payment():
    return ParseDict(SENT, message_class(PAYMENT, "shop.Payment")())


@pytest.fixture(scope="module")
def schema_id(registry):
    return registry.register("protobuf-payments", PAYMENT, "PROTOBUF")


def test_a_message_becomes_plain_values(reader, schema_id, payment):
    read = reader("protobuf")
    assert read(framed(schema_id, b"\0" + payment.SerializeToString())) == READ
    assert read(framed(schema_id, b"\0")) == EMPTY
    assert read(framed(schema_id, b"\0\x5a\1x")) == EMPTY | {"Clear": b"x"}


def test_what_confluents_serializer_writes_is_read(registry, reader, subject):
    """It registers descriptors, not text. The last type needs two message indexes."""
    text = 'syntax = "proto3"; message A {} message B { message C {} message D { sint32 n = 1; } }'
    kind = message_class(text, "B.D")
    write = ProtobufSerializer(kind, SchemaRegistryClient({"url": registry.url}))
    assert reader("protobuf")(write(kind(n=-3), SerializationContext(subject, "value"))) == {
        "n": -3
    }


@pytest.mark.parametrize(
    ("body", "expected"),
    [(b"\2\0", EMPTY), (b"\4\0\0\n\1x", {"itemName": "x"}), (b"\4\2\0\x08\5", {"code": -3})],
)
def test_message_indexes_choose_the_type(reader, schema_id, body, expected):
    assert reader("protobuf")(framed(schema_id, body)) == expected


@pytest.mark.parametrize("body", [b"", b"\2\4", b"\2\1", b"\1", b"\4\0", b"\xff" * 999, b"\0\n\5x"])
def test_wrong_indexes_and_a_cut_are_refused(reader, schema_id, body):
    with pytest.raises(Unusable) as raised:
        reader("protobuf")(framed(schema_id, body))
    assert raised.value.kind == "malformed"


def test_references_versions_and_connects_options(registry, reader, subject):
    city = (
        'syntax = "proto2"; package geo; message City { optional string name = 1 [default="x"]; }'
    )
    registry.register(f"{subject}-city", city, "PROTOBUF")
    option = '[(confluent.field_meta) = {params: [{key: "connect.type", value: "int8"}]}]'
    head = 'syntax = "proto3"; import "geo/city.proto"; message Shop { geo.City city = 1;'
    old, new = (
        registry.register(subject, text, "PROTOBUF", {"geo/city.proto": f"{subject}-city"})
        for text in (head + "}", f"{head} int32 age = 2 {option}; }}")
    )
    read = reader("protobuf")
    assert read(framed(old, b"\0\n\3\n\1a\x10\7")) == {"city": {"name": "a"}}
    assert read(framed(new, b"\0\n\0\x10\7")) == {"city": {"name": None}, "age": 7}


def test_a_schema_that_does_not_compile_is_named(registry, reader, subject):
    broken = registry.register(subject, 'syntax = "proto3"; message A { Lost b = 1; }', "PROTOBUF")
    with pytest.raises(Unusable, match=f'schema {broken} cannot be used: .*"Lost" is not defined'):
        reader("protobuf")(framed(broken, b"\0"))


def test_depth_and_size_are_limited(registry, reader, subject):
    wide = " ".join(f"int32 f{number} = {number};" for number in range(2, 1000))
    text = f'syntax = "proto3"; message Node {{ repeated Node nodes = 1; {wide} }}'
    schema_id, deep = registry.register(subject, text, "PROTOBUF"), b""
    for _ in range(1000):
        deep = bytes([10, len(deep) & 127 | 128, len(deep) >> 7]) + deep
    with pytest.raises(Unusable, match="not valid Protobuf"):
        reader("protobuf")(framed(schema_id, b"\0" + deep))
    with pytest.raises(Unusable, match="over 1,000,000 fields"):
        reader("protobuf")(framed(schema_id, b"\0" + b"\n\0" * 10_000))


def test_a_damaged_message_is_read_or_refused(reader, schema_id, payment):
    read, chance = reader("protobuf"), random.Random(3)
    whole = framed(schema_id, b"\0" + payment.SerializeToString())
    for _ in range(3000):
        at = chance.randrange(6, len(whole))
        with suppress(Unusable):
            assert read(whole[:at] + chance.randbytes(1) + whole[at + 1 :]).keys() == EMPTY.keys()

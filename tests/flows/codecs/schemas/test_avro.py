import random
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from io import BytesIO
from uuid import UUID

import fastavro.utils
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext
from hypothesis import given
from hypothesis import strategies as st
from msgspec.json import encode

from flows.codecs.features import Unusable
from flows.codecs.schemas import document_reader
from flows.codecs.schemas.avro import MOST_DEPTH, body_reader
from flows.settings.registry import RegistrySettings
from tests.support.registry import avro_body, framed

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
SECONDS = int(NOON.timestamp())
CHAIN = {"type": "record", "name": "Link", "fields": [{"name": "next", "type": ["null", "Link"]}]}


def record(name="Payment", /, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


RICH = record(
    "shop.Payment",
    id="string",
    amount=["null", "double"],
    count="long",
    ratio="float",
    **{f"f{n}": ["null", "double"] for n in range(4)},
    raw="bytes",
    card=record("Card", kind={"type": "enum", "name": "Kind", "symbols": ["DEBIT", "CREDIT"]}),
    others={"type": "array", "items": ["null", "shop.Card", "Kind"]},
    tags={"type": "map", "values": {"type": "fixed", "name": "Tag", "size": 2}},
    foreign=record("bank.Card", open="boolean", kind="shop.Kind"),
)


def test_what_confluents_serializer_writes_is_read(registry, reader, subject):
    schema = record(id="string", amount=["null", "double"], shop=record("Shop", id="long"))
    write = AvroSerializer(SchemaRegistryClient({"url": registry.url}), encode(schema).decode())
    payment = {"id": "é", "amount": 1.5, "shop": {"id": 2**62 + 1}}
    assert reader("avro")(write(payment, SerializationContext(subject, "value"))) == payment


def test_random_records_come_back_as_they_were(registry, reader, subject):
    random.seed(1)
    write, read = registry.avro_writer(subject, RICH), reader("avro")
    for each in fastavro.utils.generate_many(RICH, 50):
        assert read(write(each)) == each | {"ratio": pytest.approx(each["ratio"])}


KINDS = ["float", "double", ["null", "double"], ["float", "null"], ["null", "long"]]


@given(st.lists(st.sampled_from(KINDS), max_size=20), st.integers())
def test_runs_of_floats_are_read_as_fastavro_reads_them(kinds, seed):
    random.seed(seed)
    row = record("Row", **{f"f{n}": kind for n, kind in enumerate(kinds)})
    schema = record(before=["null", row], after="Row", op="string")
    body = avro_body(schema, fastavro.utils.generate_one(schema))
    expected = fastavro.schemaless_reader(BytesIO(body), schema)
    assert repr(body_reader(encode(schema).decode(), {})(body)) == repr(expected)


def test_each_message_is_read_by_the_version_that_wrote_it(registry, reader, subject):
    old = registry.avro_writer(subject, record(id="string", amount="int"))
    new = registry.avro_writer(subject, record(amount="double", id="string", age="int"))
    payments = [{"id": "a", "amount": 3}, {"id": "b", "amount": 0.5, "age": 7}] * 2
    messages = [write(each) for write, each in zip([old, new] * 2, payments, strict=True)]
    assert list(map(reader("avro"), messages)) == payments


def test_references_are_followed_through_several_schemas(registry, reader, subject):
    city, shop = record("geo.City", name="string"), record("Shop", city="geo.City")
    registry.register(f"{subject}-city", city)
    registry.register(f"{subject}-shop", shop, references={"geo.City": f"{subject}-city"})
    schema_id = registry.register(
        subject, record(shop="Shop"), references={"Shop": f"{subject}-shop"}
    )
    assert reader("avro")(framed(schema_id, b"\x08Oslo")) == {"shop": {"city": {"name": "Oslo"}}}


def named(kind, name, **more):
    key = "connect.name" if "." in name else "logicalType"
    return {"type": kind, key: name, **more}


VARIABLE = record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes")
VAST = {"scale": -(10**9), "value": b"\1"}
CONNECT_SCALE = {"connect.parameters": {"scale": "2"}}
LOGICAL = [
    (named("long", "timestamp-millis"), SECONDS * 1000, NOON),
    (named("long", "timestamp-micros"), SECONDS * 10**6 + 1, NOON.replace(microsecond=1)),
    (named("long", "timestamp-nanos"), SECONDS * 10**9, NOON),
    (named("long", "local-timestamp-millis"), SECONDS * 1000, NOON),
    (named("int", "date"), SECONDS // 86400, date(2024, 5, 1)),
    (named("int", "time-millis"), 5, 5),
    (named("bytes", "decimal", precision=9, scale=2), b"\xfb\x2e", Decimal("-12.34")),
    (named("fixed", "uuid", name_="U", size=16), bytes(15) + b"\1", UUID(int=1)),
    (named("string", "uuid"), "no uuid", "no uuid"),
    (named("long", "io.debezium.time.Timestamp"), SECONDS * 1000, NOON),
    (named("long", "io.debezium.time.MicroTimestamp"), SECONDS * 10**6, NOON),
    (named("long", "io.debezium.time.NanoTimestamp"), SECONDS * 10**9, NOON),
    (named("string", "io.debezium.time.ZonedTimestamp"), "2024-05-01T14:00:00+02:00", NOON),
    (named("string", "io.debezium.time.ZonedTimestamp"), "infinity", "infinity"),
    (named("long", "timestamp-millis"), 9223372036825200000, 9223372036825200000),
    (
        named("bytes", "org.apache.kafka.connect.data.Decimal", **CONNECT_SCALE),
        b"\1",
        Decimal(".01"),
    ),
    (VARIABLE, {"scale": 3, "value": b"\4\xd2"}, Decimal("1.234")),
    (VARIABLE | {"name": "Vast", "connect.name": VARIABLE["name"]}, VAST, VAST),
    (named("bytes", "decimal", precision=9), b"\1" * 500_000, b"\1" * 500_000),
]


def test_logical_types_become_times_and_decimals(registry, reader, subject):
    kinds = [{key.rstrip("_"): value for key, value in kind.items()} for kind, _, _ in LOGICAL]
    schema = record(**{f"f{at}": ["null", kind] for at, kind in enumerate(kinds)})
    body = b"".join(
        b"\2" + avro_body(kind | {"logicalType": "none"}, raw)
        for kind, (_, raw, _) in zip(kinds, LOGICAL, strict=True)
    )
    document = reader("avro")(framed(registry.register(subject, schema), body))
    assert list(document.values()) == [expected for _, _, expected in LOGICAL]


def test_a_union_at_the_top_and_a_default_that_does_not_fit_are_read(mock):
    sloppy = record(amount=["double", "null"])
    sloppy["fields"][0]["default"] = "none"
    schema_id = mock.add([record("Refund", id="string"), sloppy])
    read = document_reader("avro", RegistrySettings(url=mock.url))
    assert read(framed(schema_id, b"\2\2")) == {"amount": None}


def test_a_recursive_type_is_read_up_to_the_limit(registry, reader, subject):
    schema_id, read = registry.register(subject, CHAIN), reader("avro")
    assert str(read(framed(schema_id, b"\2" * (MOST_DEPTH - 1) + b"\0"))).count("next") == 32
    for depth in (MOST_DEPTH, 900_000):
        with pytest.raises(Unusable, match="nested over 32 deep"):
            read(framed(schema_id, b"\2" * depth + b"\0"))


@pytest.mark.parametrize("items", ["null", record("Empty"), record("Void", inner=record("Empty"))])
def test_an_endless_array_of_nothing_is_refused(registry, reader, subject, items):
    schema_id = registry.register(subject, record(all={"type": "array", "items": items}))
    assert reader("avro")(framed(schema_id, b"\0")) == {"all": []}
    with pytest.raises(Unusable, match="take no bytes"):
        reader("avro")(framed(schema_id, avro_body("long", 2**60)))


def test_a_damaged_message_is_read_or_refused(registry, reader, subject):
    random.seed(2)
    read = reader("avro")
    whole = registry.avro_writer(subject, RICH)(fastavro.utils.generate_one(RICH))
    for wrong in (*(whole[:end] for end in range(len(whole))), whole + b"\0", b'{"id": 1}'):
        with pytest.raises(Unusable) as raised:
            read(wrong)
        assert raised.value.kind == "malformed"
    for _ in range(3000):
        at = random.randrange(5, len(whole))
        junk = random.choice([random.randbytes(1), random.randbytes(9), b"\xff" * 9 + b"\1"])
        with suppress(Unusable):
            assert read(whole[:at] + junk + whole[at + 1 :]).keys() == read(whole).keys()

"""From documents to a mapping. Each proposal is loaded as a user would paste it, and then used."""

import json
import tomllib
import uuid
from datetime import UTC, datetime
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flows.codecs.mapping.events import EventTranslator
from flows.codecs.mapping.labels import LabelTranslator
from flows.operations.proposal.documents import UnknownFormat, read_documents
from flows.operations.proposal.draft import Draft, toml
from flows.operations.proposal.ids import look_alike
from flows.operations.proposal.tables import propose_events, propose_labels
from flows.settings.loading import load_settings
from flows.settings.registry import RegistrySettings
from flows.settings.vocabulary import load_vocabulary
from learners.features import FeatureSet
from tests.support.job_outputs import HOSTILE

START, COUNT = 1_700_000_000_000, 40
FEATURES = FeatureSet(3, ("amount", "card_age", "tries"))
EVENTS = {f"tx-{n}": f"shop-{n % 3}" for n in range(COUNT)}


def record(content, key=None):
    value = content if isinstance(content, bytes) else json.dumps(content).encode()
    key = key.encode() if isinstance(key, str) else key
    written = 0, START + 10**7
    return SimpleNamespace(
        value=lambda: value, key=lambda: key, timestamp=lambda: written, headers=lambda: None
    )


def fields_of(records):
    return read_documents(records, RegistrySettings()).fields


def pasted(draft):
    text = "\n".join(draft.lines())
    assert text.replace("\n", "").isprintable()
    return text, load_settings(tomllib.loads(text), {}, {})


def translated(translator, records):
    translations = (translator(one.value(), one) for one in records)
    return [json.loads(one.message) for one in translations if not one.refusal]


def for_events(records, labels=(), features=FEATURES, **tables):
    draft, vocabulary = Draft("[events]"), load_vocabulary(load_settings(tables, {}, {}), None)
    others = [fields_of(labels)] if labels else []
    propose_events(draft, fields_of(records), others, features, vocabulary)
    text, settings = pasted(draft)
    setup = SimpleNamespace(features=features, problem=vocabulary)
    read = translated(EventTranslator(settings, setup), records)
    return SimpleNamespace(text=text, settings=draft.settings, read=read)


def for_labels(make, events=EVENTS, classes=None):
    draft, vocabulary = Draft("[labels]"), load_vocabulary(load_settings({}, {}, {}), classes)
    records = [record(make(n)) for n in range(12)]
    propose_labels(draft, fields_of(records), events, vocabulary)
    text, settings = pasted(draft)
    read = translated(LabelTranslator(settings, settings.labels[0]), records)
    labels = [vocabulary.label_index(one["label"]) for one in read]
    return SimpleNamespace(text=text, settings=draft.settings, read=read, labels=labels)


def payment(n, **more):
    row = {"txn_id": f"tx-{n}", "merchant": {"id": f"shop-{n % 3}"}, "created": START // 1000 + n}
    return row | {"amount": n + 0.5, "card_age": n, "tries": 1} | more


def payments(make=payment, key=lambda n: f"shop-{n % 3}"):
    return [record(make(n), key(n)) for n in range(COUNT)]


def test_a_change_data_envelope():
    def change(n):
        op = "cccud"[n % 5]
        rows = {
            "before": payment(n) if op != "c" else None,
            "after": None if op == "d" else payment(n),
        }
        return {"payload": rows | {"op": op, "ts_ms": START + 10**6}}

    proposal = for_events([*payments(change), record(b"")])
    assert proposal.text.splitlines() == [
        "[events]",
        'where = { "payload.op" = ["c", "r"] }',
        'id = "payload.after.txn_id"',
        'key = "payload.after.merchant.id"',
        'time = "payload.after.created"',
        'time_unit = "s"',
        'features = "payload.after"',
    ]
    assert [one["id"] for one in proposal.read] == [f"tx-{n}" for n in range(COUNT) if n % 5 < 3]
    assert (proposal.read[1]["key"], proposal.read[1]["time"]) == ("shop-1", START + 1000)


@pytest.mark.parametrize(
    ("wrap", "kinds"),
    [
        (lambda row, kind: {"type": kind, "data": row}, ("insert", "update")),
        (lambda row, kind: {"op_type": kind, "after": row}, "IU"),
        (lambda row, kind: {"metadata": {"operation": kind}, "data": row}, ("load", "update")),
        (lambda row, kind: row | {"__op": kind}, "ru"),
        (lambda row, kind: {"op": kind, "after": json.dumps(row)}, "cu"),
        (
            lambda row, kind: {"event_type": kind} | (row if kind == "paid" else {}),
            ("paid", "ping"),
        ),
    ],
)
def test_only_new_payments_count(wrap, kinds):
    read = for_events(payments(lambda n: wrap(payment(n), kinds[n % 2]))).read
    assert [(one["id"], one["features"]["card_age"]) for one in read] == [
        (f"tx-{n}", n) for n in range(0, COUNT, 2)
    ]


@pytest.mark.parametrize(
    ("key", "path"),
    [
        (lambda n: json.dumps({"id": f"shop-{n % 3}"}), "merchant.id"),
        (lambda n: json.dumps({"schema": {}, "payload": {"id": f"shop-{n % 3}"}}), "merchant.id"),
        (lambda n: (1).to_bytes(8), "tries"),
        (lambda n: f"region-{n % 2}", "@key"),
        (lambda n: f"tx-{n}", ""),
        (lambda n: None, ""),
    ],
)
def test_the_key_is_the_field_that_equals_the_kafka_key(key, path):
    proposal = for_events(payments(key=key))
    assert proposal.settings["key"] == path
    assert ("Unsure" in proposal.text) == (path in ("", "@key"))
    assert len(proposal.read) == COUNT


@pytest.mark.parametrize(
    ("spell", "unsure"),
    [
        (lambda time: time, False),
        (lambda time: time / 1000, False),
        (lambda time: str(time * 1000), False),
        (lambda time: time * 10**6, False),
        (lambda time: datetime.fromtimestamp(time / 1000, UTC).isoformat(), False),
        (lambda time: datetime.fromtimestamp(time / 1000, UTC).strftime("%Y-%m-%d %H:%M:%S"), True),
    ],
)
def test_times_among_numbers_that_look_like_them(spell, unsure):
    others = {"phone": 1_600_000_000, "expires_at": START * 2, "born_on": "1980-01-01"}
    proposal = for_events(payments(lambda n: payment(n, created=spell(START + 1000 * n), **others)))
    assert [one["time"] for one in proposal.read] == [START + 1000 * n for n in range(COUNT)]
    assert ("Unsure" in proposal.text) == unsure


def test_a_date_is_not_guessed():
    proposal = for_events(payments(lambda n: payment(n, created="03/04/2023")))
    assert proposal.settings["time"] == ""
    assert 'unless you give "created" a date_format' in proposal.text


def test_features_that_are_omitted_elsewhere_or_nowhere():
    def scattered(n):
        risk = {"Amount": n} | ({"tries": n} if n % 2 else {})
        return {"txn_id": f"tx-{n}", "risk": risk, "card": {"age": n}, "order": {"total": 9}}

    features = FeatureSet(4, (*FEATURES.names, "distance"))
    proposal = for_events(payments(scattered), (), features, costs={"false_negative": "total"})
    assert proposal.settings["features"] == "risk"
    assert proposal.settings["fields"] == {"card_age": "card.age", "total": "order.total"}
    assert proposal.settings["absent_features"] == "missing"
    assert 'To fill in: the paths of "distance"' in proposal.text
    assert (proposal.read[2]["features"]["card_age"], proposal.read[2]["total"]) == (2, 9)


def test_unnamed_features_and_scores():
    records = payments(lambda n: payment(n, tags=["a"], vector=[1, 2, 3], ml={"fraud_score": 0.5}))
    assert for_events(records, features=FeatureSet(3)).read[0]["features"] == [1, 2, 3]
    assert for_events(records, features=None).read[0]["scores"] == 0.5


def test_nothing_is_invented():
    proposal = for_events(payments(lambda n: {"text": "hello", "size": n}, lambda n: None))
    assert proposal.settings == {"key": "", "time": ""}
    assert proposal.text.count("To fill in") == 2
    assert "id" not in for_labels(lambda n: {"id": f"cb-{n}"}).settings


def test_the_events_id_is_the_one_that_labels_name():
    records = payments(lambda n: {"id": f"envelope-{n}", "order_ref": f"o-{n}", "amount": 1})
    assert for_events(records).settings["id"] == "id"
    labels = [record({"about": f"o-{n}"}) for n in range(5)]
    assert for_events(records, labels).settings["id"] == "order_ref"


def test_a_chargeback_with_an_id_of_its_own_and_the_payments_time():
    def chargeback(n):
        times = {"payment_time": START + n, "opened_at": START + 10**6}
        return {
            "id": n,
            "payment_id": 2 * n,
            "reason": ["fraud", "late"][n % 2],
            "cost": 15,
        } | times

    proposal = for_labels(chargeback, {str(n): "shop" for n in range(COUNT)})
    assert [(one["id"], one["time"]) for one in proposal.read] == [
        (str(2 * n), START + 10**6) for n in range(12)
    ]
    assert proposal.labels == [1] * 12
    assert proposal.settings["key"] == proposal.settings["cost"] == ""
    assert "each message is taken for a positive" in proposal.text


def test_labels_of_events_that_were_not_sampled():
    proposal = for_labels(lambda n: {"id": f"cb-{n}", "txn": f"tx-{n + 900}", "shop": "shop-1"})
    assert (proposal.settings["id"], proposal.settings["key"]) == ("txn", "")
    assert "no sampled label names a sampled event" in proposal.text


@pytest.mark.parametrize(
    ("name", "said", "labels"),
    [
        ("verdict", ["Legit", "CONFIRMED_FRAUD"], [0, 1] * 6),
        ("finding", ["not fraud", "fraud", "suspected fraud"], [0, 1] * 4),
        ("isFraud", ["N", "Y", None], [0, 1] * 4),
        ("is_legit", [True, False], [0, 1] * 6),
        ("label", [0, 1], [0, 1] * 6),
        ("outcome", ["false positive", "true positive"], [0, 1] * 6),
        ("status", ["fraud", "open"], [1] * 6),
        ("verdict", ["A", "B"], [None] * 12),
        ("decision", ["APPROVE", "DECLINE"], [None] * 12),
        ("status", ["won", "lost"], [1] * 12),
    ],
)
def test_what_a_verdict_means(name, said, labels):
    def verdict(n):
        case = {"ref": f"tx-{n}", "shop": f"shop-{n % 3}", "urgent": n % 2 == 0}
        return case | {name: said[n % len(said)]}

    proposal = for_labels(verdict)
    assert proposal.labels == labels
    assert ("To fill in" in proposal.text) == (None in labels)
    assert proposal.settings["key"] == "shop"


def test_several_classes():
    classes = ["cat", "dog", "fox"]
    proposal = for_labels(lambda n: {"txn": f"tx-{n}", "seen": classes[n % 3]}, classes=classes)
    assert proposal.labels == [0, 1, 2] * 4
    assert "value" not in for_labels(lambda n: {"txn": f"tx-{n}"}, classes=classes).settings


def test_the_forms_of_ids():
    random = Random(0)
    forms = [
        lambda: str(random.randrange(10**9)),
        lambda: f"tx-{random.randrange(10**9)}",
        lambda: f"T{random.randrange(10**9):09}",
        lambda: f"ch_{random.randbytes(9).hex()}",
        lambda: f"dp_{random.randbytes(9).hex()}",
        lambda: str(uuid.UUID(int=random.getrandbits(128))),
    ]
    for one in forms:
        for other in forms:
            drawn = [[form() for _ in range(20)] for form in (one, other)]
            assert look_alike(*drawn) == (one is other)


@pytest.mark.parametrize(
    ("value", "message"), [(b"\0\0\0\0\1\2a", "set schema_registry.url"), (b"a,b", "neither JSON")]
)
def test_a_format_that_cannot_be_read(value, message):
    with pytest.raises(UnknownFormat, match=message):
        fields_of([record(value)])


TEXT = st.text() | st.sampled_from(
    [HOSTILE, 'a."b', "a\n[job]\nstate = 'x'", "a[0]", "@key", "\x7f"]
)


@given(TEXT)
def test_any_text_stays_text(text):
    assert tomllib.loads(f"x = {toml({text: [text]})}") == {"x": {text: [text]}}
    proposal = for_events(payments(lambda n: {text: payment(n)})[:4])
    assert tomllib.loads(proposal.text).keys() == {"events"}
    assert len(proposal.read) == (4 if "id" in proposal.settings else 0)


NAMES = st.sampled_from(["id", "op", "after", "amount", "time", "label", "score", ""])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["c", "{", "1"])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner), max_leaves=5
)


@given(st.lists(st.dictionaries(NAMES, VALUES), min_size=1, max_size=3))
def test_any_documents_give_settings_that_load(documents):
    records = [record(one) for one in documents]
    assert for_events(records, records).text.startswith("[events]")
    assert for_labels(lambda n: documents[n % len(documents)]).text.startswith("[labels]")

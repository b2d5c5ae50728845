"""Other people's messages are read as the same messages in our format would be."""

import json
import logging
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flows.codecs.attachments import MAX_BYTES, fields_in, headers_in
from flows.codecs.decoding import Decoder
from flows.codecs.mapping.batches import decode_translated
from flows.codecs.mapping.events import event_translator
from flows.codecs.mapping.labels import LabelTranslator
from flows.codecs.mapping.paths import getter
from flows.errors import JobError
from flows.settings.loading import load_settings
from flows.settings.setup import load_setup
from learners.batch import NO_LABEL
from tests.support.models import examples, saved, trained

NOON = 1_772_366_400_000
NAMES = ["amount", "age", "card.age", "d", "e", "f"]
FEATURES = dict(zip(NAMES, [12.5, 31, 4, 0, 1, 5], strict=True))
ENVELOPE = {
    "id": "payload.txn",
    "key": "payload.shop.id",
    "time": "payload.at",
    "features": "payload",
}
PAYLOAD = {"txn": "t1", "shop": {"id": 7}, "at": NOON} | FEATURES


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("models"), a=trained(*examples(), names=NAMES))


def texts(messages):
    return [one if isinstance(one, bytes) else json.dumps(one).encode() for one in messages]


def events_of(models, mapping, *messages, record=None, **tables):
    setup = load_setup(load_settings({"events": mapping, "models": {"path": str(models)}} | tables))
    found = []
    for parses in (True, False):
        translate, decode = event_translator(setup, parses), Decoder(setup).events
        translations = [translate(one, record) for one in texts(messages)]
        found.append(decode_translated(decode, "event", translations, lambda row: NOON + row))
    (events, refused), (slow, slow_refused) = found
    assert refused.keys() == slow_refused.keys()
    usable = [row for row in range(len(messages)) if row not in refused]
    np.testing.assert_array_equal(events.features[usable], slow.features[usable])
    np.testing.assert_array_equal(events.amounts, slow.amounts)
    return events, refused


def labels_of(mapping, *messages, record=None, **tables):
    settings = load_settings({"labels": mapping} | tables)
    translate = LabelTranslator(settings, settings.labels[0])
    translations = [translate(one, record) for one in texts(messages)]
    return decode_translated(Decoder(load_setup(settings)).labels, "label", translations, int)


def record_with(key=None, headers=None):
    return SimpleNamespace(key=lambda: key, headers=lambda: headers)


def test_an_envelope_gives_the_event_within(models):
    events, refused = events_of(models, ENVELOPE, {"source": {}, "payload": PAYLOAD})
    assert (events.ids, events.keys, events.times.tolist(), refused) == (["t1"], ["7"], [NOON], {})
    assert events.features.tolist() == [[*FEATURES.values()]]


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"features": "."}, {"id": "t1"} | FEATURES),
        ({"id": "a[1].id", "features": "a.0"}, {"a": [FEATURES, {"id": "t1"}]}),
        ({"id": '"txn.id"', "features": "x"}, {"txn.id": "t1", "x": [*FEATURES.values()]}),
        ({"id": "row.id"}, {"row": {"id": "t1", "features": json.dumps(FEATURES)}}),
        ({"id": "row.id"}, {"row": json.dumps({"id": "t1", "features": FEATURES})}),
        (
            {"features": "x", "fields": {"age": "user.age"}},
            {"id": "t1", "user": {"age": "31"}}
            | {"x": {"amount": 12.5, "card": {"age": 4}, "d": False, "e": True, "f": 5}},
        ),
    ],
)
def test_features_are_found_wherever_they_are(models, mapping, message):
    events, refused = events_of(models, mapping, message)
    assert (events.ids, events.features.tolist(), refused) == (["t1"], [[*FEATURES.values()]], {})


def test_infinity_stays_and_nan_is_missing(models):
    payload = PAYLOAD | {"amount": float("inf"), "age": float("nan")}
    events, _ = events_of(models, ENVELOPE, {"payload": payload})
    assert events.features[0, 0] > 1e38
    assert np.isnan(events.features[0, 1])


def test_an_omitted_feature_is_refused_with_the_setting_that_accepts_it(models):
    message = {"payload": {name: one for name, one in PAYLOAD.items() if name != "age"}}
    _, refused = events_of(models, ENVELOPE, message)
    assert "events.absent_features" in refused[0].reason
    events, refused = events_of(models, ENVELOPE | {"absent_features": "missing"}, message)
    assert (np.isnan(events.features[0]).tolist(), refused) == ([n == "age" for n in NAMES], {})


def test_an_amount_is_found_beside_the_id_or_by_its_path(models):
    message = {"payload": PAYLOAD | {"fee": "2.50"}, "order": {"total": 99}}
    costs = {"false_negative": "total", "false_positive": "fee"}
    mapping = ENVELOPE | {"fields": {"total": "order.total"}}
    events, _ = events_of(models, mapping, message, costs=costs)
    assert sorted(events.amounts[0]) == [2.5, 99]


@pytest.mark.parametrize(
    ("time", "settings"),
    [
        *((NOON * per_second // 1000, {}) for per_second in (1, 10**3, 10**6, 10**9)),
        (NOON / 1000 + 0.0004, {}),
        (str(NOON // 1000), {"time_unit": "s"}),
        ("2026-03-01 12:00:00 UTC", {}),
        ("2026-03-01t13:00:00.000000123+01:00", {}),
        ("2026-03-01 07:00:00", {"time_zone": "America/New_York"}),
        ("01/03/2026 12:00", {"date_format": "%d/%m/%Y %H:%M"}),
        (20260301120000, {"date_format": "%Y%m%d%H%M%S"}),
    ],
)
def test_times_in_any_unit_and_spelling(time, settings):
    labels, refused = labels_of(settings | {"value": 1}, {"id": 1, "time": time})
    assert (labels.times.tolist(), refused) == ([NOON], {})


@given(st.integers(10**12, 4 * 10**12))
def test_seconds_with_a_fraction_keep_their_millisecond(time):
    assert labels_of({"value": 1}, {"id": 1, "time": time / 1000})[0].times[0] == time


@pytest.mark.parametrize("time", ["01/03/2026", True, [1], 1e300, "9" * 40])
def test_a_time_that_cannot_be_read_names_the_settings(time):
    (why,) = labels_of({"value": 1}, {"id": "a", "time": time})[1].values()
    assert why.identified
    assert "labels.date_format" in why.reason


def test_a_filter_and_tombstones_pass_over_messages_without_fault(models):
    mapping = ENVELOPE | {"where": {"op": ["c", "r"], "payload": {"test": ["", False]}}}
    messages = [{"op": op, "payload": PAYLOAD} for op in ("u", "C", "r")]
    messages += [b"", {"op": "c", "payload": PAYLOAD | {"test": True}}, b"{", {"op": "c"}]
    events, refused = events_of(models, mapping, *messages)
    kinds = {row: why.kind for row, why in refused.items()}
    assert kinds == dict.fromkeys((0, 3, 4), "filtered") | dict.fromkeys((5, 6), "malformed")
    assert "payload.txn (setting events.id)" in refused[6].reason
    assert events.ids[1:3] == ["t1", "t1"]
    assert events.timestamps.tolist() == [NOON + row for row in range(7)]


def test_label_values_retractions_sources_and_losses():
    mapping = {"id": "txn", "label": "status", "values": {"Fraud": 1, "0.5": 0}, "cost": "lost"}
    mapping |= {"retract": {"status": "reversed"}, "source_name": "chargeback"}
    said = [{"status": "FRAUD ", "lost": "12.5"}, {"status": 0.5}, {"status": "reversed"}]
    said += [{"status": 1}, {"status": "open"}, {}]
    labels, refused = labels_of(mapping, *(one | {"txn": 7.0} for one in said))
    assert labels.ids == ["7"] * 6
    assert labels.values[:4].tolist() == [1, 0, NO_LABEL, 1]
    assert (labels.losses[0], labels.ranks[0]) == (12.5, 1)
    assert {row: why.kind for row, why in refused.items()} == {4: "unknown_label", 5: "malformed"}


def test_the_kafka_key_and_headers_are_fields_too():
    record = record_with(b"t9", [("verdict", b"1")])
    labels, refused = labels_of({"id": "@key", "label": "@headers.verdict"}, {}, record=record)
    assert (labels.ids, labels.values.tolist(), refused) == (["t9"], [1], {})


def test_chosen_fields_and_trace_headers_are_kept_up_to_a_limit(models):
    mapping = ENVELOPE | {"pass_through": ["payload.shop", "note"]}
    traces = [("traceparent", b"00-1"), ("X-B3-TraceId", None)]
    record = record_with(headers=[*traces, ("authorization", b"secret")])
    messages = ({"payload": PAYLOAD, "note": "x" * size} for size in (1, MAX_BYTES))
    events, refused = events_of(models, mapping, *messages, record=record)
    kept = events.attachments
    assert json.loads(bytes(fields_in(kept)[0])) == {"payload.shop": {"id": 7}, "note": "x"}
    assert headers_in(kept) == [traces, None]
    assert [(row, why.kind, why.identified) for row, why in refused.items()] == [
        (1, "oversized", True)
    ]


def test_a_named_key_that_is_absent_is_said_once(models, caplog):
    with caplog.at_level(logging.WARNING):
        events, _ = events_of(models, ENVELOPE | {"key": "typo"}, *[{"payload": PAYLOAD}] * 3)
    assert events.keys == ["default"] * 3
    assert sum("no key at typo (setting events.key)" in one for one in caplog.messages) == 1


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(st.characters(), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", "0"]), inner)
    ),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from([*PAYLOAD, "scores", "baseline", "label"]), ANY_JSON))
def test_no_value_of_any_field_raises(models, changed):
    message, mapping = {"payload": PAYLOAD | changed}, ENVELOPE | {"pass_through": ["payload"]}
    events, refused = events_of(models, mapping, message, {"payload": PAYLOAD})
    assert events.ids[1] == "t1"
    assert 1 not in refused
    labels, _ = labels_of({"id": "payload.txn", "values": {"a": 1}}, message)
    assert len(labels.ids) == 1


def test_deep_nesting_is_a_dead_letter(models):
    deep = b'{"payload": %b}' % (b"[" * 100_000 + b"]" * 100_000)
    assert events_of(models, ENVELOPE, deep)[1][0].kind == "malformed"
    passed = {"payload": PAYLOAD, "x": json.loads("[" * 65 + "]" * 65)}
    assert "64 deep" in events_of(models, ENVELOPE | {"pass_through": ["x"]}, passed)[1][0].reason


def test_the_empty_path_is_nothing_and_a_dot_is_everything():
    assert (getter("")({"": 1}), getter(".")({"a": 1})) == (None, {"a": 1})


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"events": {"format": "avro"}}, "schema_registry.url"),
        ({"events": {"time_zone": "Paris"}}, "Europe/Paris"),
        ({"labels": {"value": 1, "label": "x"}}, "setting labels: give either"),
        ({"labels": [{"id": "a"}, {"id": "b"}]}, "a topic of its own"),
        ({"labels": [{}, {"topic": "decisions"}]}, "labels.topic"),
        ({"labels": [{"lable": "x"}]}, "did you mean label"),
    ],
)
def test_settings_that_cannot_work_are_refused(tables, cause):
    with pytest.raises(JobError, match=cause):
        load_settings(tables)


def test_variables_reach_the_mappings():
    variables = {"BOLTZFLOW_LABELS_ID": "txn", "BOLTZFLOW_SCHEMA_REGISTRY_URL": "http://r"}
    settings = load_settings({"labels": [{"topic": "a"}, {"topic": "b"}]}, environment=variables)
    assert [(topic, one.id) for topic, one in settings.label_topics.items()] == [
        ("a", "txn"),
        ("b", "id"),
    ]
    assert settings.schema_registry.url == "http://r"


def test_a_feature_is_not_taken_for_the_field_of_its_name(tmp_path):
    names = ["time", "key", "scores", "d", "e", "f"]
    models = saved(tmp_path, a=trained(*examples(), names=names))
    events, _ = events_of(models, {"features": "."}, {"id": 1} | dict.fromkeys(names, 3))
    assert (events.keys, events.times[0], events.outside) == (["default"], NOON, None)


def test_an_amount_that_no_model_reads_is_found_among_the_features(models):
    message = {"id": 1, "x": FEATURES | {"Fee": 2}}
    events, _ = events_of(models, {"features": "x"}, message, costs={"false_positive": "fee"})
    assert events.amounts.tolist() == [[2]]


def test_a_unit_that_gives_1970_is_refused():
    (why,) = labels_of({"value": 1, "time_unit": "us"}, {"id": 1, "time": NOON // 1000})[1].values()
    assert 'looks like the unit "s"' in why.reason


def test_their_own_objects_are_not_taken_for_our_fields(models):
    message = {"payload": PAYLOAD | {"scores": {"credit": 700}, "baseline": {}}}
    assert events_of(models, ENVELOPE, message)[1] == {}


def test_verdicts_do_not_rank_as_the_chargebacks_beside_them():
    tables, feedback = [{"value": 1}, {"topic": "verdicts"}], {"kind": "chargeback"}
    ranks = [
        labels_of(order, {"id": 1, "label": 0}, feedback=feedback)[0].ranks[0]
        for order in (tables, tables[::-1])
    ]
    assert ranks == [1, 0]


def test_other_people_s_labels_have_no_key_unless_it_is_named():
    mappings = {"id": "txn"}, {"id": "txn", "key": "shop"}, {"label": "verdict"}
    by_id = [load_settings({"labels": one}).matches_by_id for one in mappings]
    assert by_id == [True, False, False]

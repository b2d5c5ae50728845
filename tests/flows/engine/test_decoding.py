import base64
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flows.codecs.decoding import Decoder
from learners.engine.hashing import Names, fingerprints, names_of
from learners.engine.inputs import NO_SUCH_ACTION
from producers.messages.formats import Header, binary_event, layout_digest
from producers.messages.times import LATEST
from tests.support.engine import Harness, setup_from
from tests.support.models import examples, saved, trained

NAMES = ["size", "File Age", "c", "d", "e", "f"]
ROW = np.array([1.5, np.nan, -2, 0, 3, 1], "<f4")
VALUES = [1.5, None, -2, 0, 3, True]
BINARY = binary_event(Header("a", time=5, layout=layout_digest(NAMES)), ROW.tobytes())


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    folder = saved(tmp_path_factory.mktemp("models"), a=trained(*examples(), names=NAMES))
    return Decoder(setup_from(models={"path": str(folder)}, decisions={"labels": ["ok", "Bad"]}))


def text(**fields):
    return json.dumps({"id": "a"} | fields).encode()


def test_every_form_of_features_gives_the_same_row(decoder):
    forms = [
        VALUES,
        dict(zip(NAMES[::-1], VALUES[::-1], strict=True)) | {"extra": [1]},
        {name.upper(): value for name, value in zip(NAMES, VALUES, strict=True)},
        base64.b64encode(ROW.tobytes()).decode(),
    ]
    for messages in ([BINARY, *(text(features=form) for form in forms)], [BINARY] * 3):
        events, rejections = decoder.events(messages, lambda row: 0)
        assert not rejections
        np.testing.assert_array_equal(events.features, [ROW] * len(messages))


def test_nan_and_infinity_are_features_as_python_writes_them(decoder):
    values, name = [np.nan, np.inf, -np.inf, 1, 2, 3], 'NaN \\" -Infinity \\'
    forms = values, dict(zip(NAMES, values, strict=True)) | {"unused": np.nan}
    messages = [text(id=name, key="Infinity", features=form, extra=np.inf) for form in forms]
    events, rejections = decoder.events(messages, lambda row: 0)
    assert not rejections
    assert (events.ids, events.keys) == ([name] * 2, ["Infinity"] * 2)
    np.testing.assert_array_equal(events.features, [values] * 2)


@pytest.mark.parametrize("timestamp", [-(2**63), LATEST + 1, 2**63 - 1])
def test_a_record_timestamp_that_is_no_date_counts_as_none(decoder, timestamp):
    events, _ = decoder.events([text(scores=0.5), text(time="noon")], lambda row: timestamp)
    labels, _ = decoder.labels([text(label=1)], lambda row: timestamp)
    assert {*events.times, *events.timestamps, *labels.times, *labels.timestamps} == {-1}


def test_times_and_defaults(decoder):
    times = [1500, "1970-01-01T01:00:01.500+01:00", "1970-01-01 00:00:01.5", None]
    events, _ = decoder.events(
        [text(id=7, scores=0.5, time=one) for one in times], lambda row: 1500
    )
    assert (events.times.tolist(), events.ids[0], events.keys[0]) == ([1500] * 4, "7", "default")


@pytest.mark.parametrize(
    ("message", "kind", "words", "identified"),
    [
        (b"", "malformed", "empty", False),
        (b"\xff\xfe", "malformed", "JSON", False),
        (b"[" * 100_000, "malformed", "", False),
        (b'{"id": "a", "features": ' + b"[" * 100_000, "malformed", "", False),
        (b'{"features": [1]}', "malformed", "id", False),
        (BINARY[:9], "malformed", "cut off", False),
        (BINARY[:-4], "wrong_width", "5 features, but the models need 6", True),
        (BINARY[:-1], "malformed", "float32", True),
        (BINARY + bytes(1_000_000), "oversized", "1,000,000", True),
        (binary_event(Header("a", layout=1), ROW.tobytes()), "wrong_layout", "order", True),
        (text(), "malformed", "neither", True),
        (text(features=["x"] * 6), "malformed", "not a number", True),
        (text(features={"size": 1}), "wrong_width", "is missing", True),
        (text(scores=[0.5, 0.5]), "wrong_width", "2 scores", True),
        (text(scores=1.5), "malformed", "probabilities", True),
        (text(scores=0.5, version=2), "unknown_version", "version 2", True),
        (text(scores=0.5, time="yesterday"), "malformed", "yesterday", True),
        (text(scores=0.5, time=10**30), "malformed", "", True),
        (text(scores=0.5, time="0001-01-01T00:00+01:00"), "malformed", "years 1 to 9999", True),
        (text(scores=0.5, time=1772323200 * 10**6), "malformed", "epoch microseconds", True),
        (text(scores=0.5, time=1772323200 * 10**9), "malformed", "epoch nanoseconds", True),
        (text(scores=np.nan), "malformed", "only a feature", True),
        (text(features=VALUES, time=np.nan), "malformed", "only a feature", True),
        (text(features=VALUES, key=np.nan), "malformed", "only a feature", False),
        (text(features=[np.nan]), "wrong_width", "1 features", True),
        (b'{"id": "a", "features": [1Infinity, 0, 0, 0, 0, 0]}', "malformed", "JSON", False),
    ],
    ids=range(26),
)
def test_a_bad_event_is_rejected_and_its_neighbours_are_not(
    decoder, message, kind, words, identified
):
    events, rejections = decoder.events([BINARY, message, BINARY], lambda row: 0)
    assert list(rejections) == [1]
    assert (rejections[1].kind, rejections[1].identified) == (kind, identified)
    assert words in rejections[1].reason
    np.testing.assert_array_equal(events.features[::2], [ROW, ROW])


def test_labels_by_name_place_or_truth(decoder):
    labels, rejections = decoder.labels(
        [text(label=one) for one in ("Bad", " bad ", 1, 1.0, True, "1", "worse", 2)], lambda row: 0
    )
    assert labels.values[:6].tolist() == [1] * 6
    assert {row: one.kind for row, one in rejections.items()} == {
        6: "unknown_label",
        7: "unknown_label",
    }


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=7) | st.dictionaries(st.sampled_from(NAMES), inner),
    max_leaves=8,
)
FIELDS = ["key", "time", "features", "scores", "label", "cost", "retract", "context", "layout"]
objects = st.dictionaries(st.sampled_from(FIELDS), anything, max_size=3).map(lambda d: text(**d))
damaged = st.builds(
    lambda at, more: BINARY[:at] + more + BINARY[at + 1 :],
    st.integers(0, 60),
    st.binary(max_size=2),
)


@settings(max_examples=200)
@given(st.lists(objects | damaged | st.binary(max_size=20), max_size=4))
def test_no_message_stops_the_decoder_or_affects_another(decoder, messages):
    for decode in (decoder.events, decoder.labels):
        columns, rejections = decode(messages, lambda row: 0)
        alone = [decode([message], lambda row: 0) for message in messages]
        assert columns.ids == [one.ids[0] for one, _ in alone]
        assert rejections == {row: found[0] for row, (_, found) in enumerate(alone) if found}


def test_fingerprints_are_siphash_and_tell_key_from_id():
    key = np.frombuffer(bytes(range(16)), "<u8")
    # The first two 128-bit test vectors of the SipHash reference.
    hashes = fingerprints(Names(b"\0", np.array([0, 1])), key)
    assert hashes[0].tobytes().hex() == "a3817f04ba25a8e66df67214c7550293"
    assert hashes[1].tobytes().hex() == "da87c1d86b99af44347659119b22fc45"
    first, second = fingerprints(names_of(["a", "ab"], ["bc", "c"]), key)
    assert (first != second).all()


@pytest.mark.parametrize("value", [b"1e999", b"9" * 5000, '"Köln"'.encode("latin-1")], ids=len)
def test_no_baseline_or_source_makes_a_message_unreadable(value):
    decoder = Decoder(setup_from())
    message = b'{"id": "a", "scores": 0.1, "label": 1, "baseline": %b, "source": %b}' % (
        value,
        value,
    )
    events, bad_events = decoder.events([message], lambda row: 0)
    labels, bad_labels = decoder.labels([message], lambda row: 0)
    assert not bad_events | bad_labels
    assert (events.baselines.tolist(), labels.ranks.tolist()) == ([NO_SUCH_ACTION], [0])


def test_a_loss_may_be_text_except_in_recovering_a_version_that_refused_it():
    costs = b"131.40", b"a lot", b"nan"
    messages = [b'{"id": "a", "label": 1, "cost": "%b"}' % cost for cost in costs]
    labels, refused = Decoder(setup_from()).labels(messages, lambda row: 0)
    assert (labels.losses[0], list(refused)) == (131.4, [1, 2])
    assert refused[1].reason == "label a: its cost 'a lot' is no number"
    assert len(Decoder(setup_from().under_rules(0)).labels(messages, lambda row: 0)[1]) == 3


def test_events_that_python_wrote_with_nan_and_infinity_get_lightgbms_scores(tmp_path):
    features, labels = examples()
    booster = trained(features[:, :2], labels, names=["a", "b"])
    rows = [[1, np.nan], [np.inf, 1], [-np.inf, np.nan]]
    forms = [*rows, *({"a": a, "b": b} for a, b in rows)]
    played = Harness(tmp_path, models={"path": str(saved(tmp_path / "m", m=booster))})
    played.play([{"id": at, "features": form} for at, form in enumerate(forms)])
    assert [one["scores"][0] for one in played.decisions] == pytest.approx(
        booster.predict(rows * 2)
    )

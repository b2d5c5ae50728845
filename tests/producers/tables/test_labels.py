"""What labels mean, and labels in a second table."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from producers.errors import InputError
from producers.tables import scan
from producers.tables.frames import frame_labels
from producers.tables.labels import Labelling
from producers.tables.reader import open_table
from producers.tables.settings import TableSettings
from producers.tables.timeline import timeline
from tests.support.tables import parquet, rows_of

EVENTS = {"id": ["a", "b", "c"], "time": [30, 10, 20], "size": [5, 6, 7]}


def read(labels, events=EVENTS, delay=None, precedence=(), **settings):
    """Each event's label with its time, and the labels in the order in which they come."""
    labelling = Labelling(precedence=precedence, table=pa.table(labels))
    settings = TableSettings(time_unit="ms", **settings)
    truths, sent = {}, []
    with open_table(pa.table(events), settings, labelling=labelling) as table:
        for batch in timeline(table, delay):
            own, came = batch.events, batch.labels
            for row, label in enumerate(own.labels):
                if label is not None:
                    loss = () if own.losses is None else (own.losses[row],)
                    truths[own.ids[row]] = (label, own.label_times[row], *loss)
            sent += zip(came.ids, came.values, came.times.tolist(), strict=True)
    return truths, sent


def test_minus_one_is_a_class_only_where_it_is_listed(caplog):
    frame = pa.table({"id": [1, 2], "label": [1.0, -1.0], "size": [5, 6]})
    with open_table(frame, TableSettings(), labelling=Labelling(("-1", "1"))) as table:
        assert (table.label_values, next(table.chunks()).labels) == (("-1", "1"), ["1", "-1"])
    assert frame_labels(frame, TableSettings(), 0, classes=("-1", "1")).values == ["1", "-1"]
    assert "If it is a class" not in caplog.text
    assert [row.label for row in rows_of(frame)] == ["1", None]
    assert 'If it is a class, set decisions.labels = ["-1", "1"]' in caplog.text


def test_values_and_patterns_say_what_labels_mean():
    labels = ["Normal.", "flow=Bot-1", "unknown", "other", "NA", "-1", "2.0"]
    meanings = {"*bot*": "bot", "*": 1, "normal.": 0, "unknown": "", "2": "-1"}
    rows = rows_of(pa.table({"label": labels, "size": [1] * 7}), label_values=meanings)
    assert [row.label for row in rows] == ["0", "bot", None, "1", None, None, "-1"]


@pytest.mark.parametrize("name", ["label_time", "time"])
def test_labels_join_by_id_and_keep_their_own_times(caplog, name):
    truths, sent = read({"id": ["c", "x", "a"], "label": [1, 1, 0], name: [90, 5, 40]})
    assert truths == {"a": ("0", 40), "c": ("1", 90)}
    assert sent == [("a", "0", 40), ("c", "1", 90)]
    assert "1 of its labels are left out, as the table lacks their ids, such as 'x'" in caplog.text


def test_the_setting_names_a_file_of_any_format(tmp_path):
    (tmp_path / "a.csv").write_text("txn;Verdict\nb;fraud\n")
    (tmp_path / "b.jsonl").write_text('{"txn": "b", "verdict": "fraud"}')
    parquet(tmp_path / "c", txn=["b"], verdict=["fraud"])
    for path in tmp_path.iterdir():
        rows = rows_of(pa.table(EVENTS), label_file=str(path), label_id="txn", label="verdict")
        assert [(row.id, row.label, row.label_time) for row in rows if row.label] == [
            ("b", "fraud", 10)
        ]


def test_a_repeat_changes_nothing_and_a_correction_follows_what_it_corrects():
    labels = {"id": [*"aabbb"], "label": [1, 1, 1, 0, None], "label_time": [50, 40, 70, 15, 99]}
    truths, sent = read(labels)
    assert truths == {"a": ("1", 40), "b": ("1", 70)}
    assert sent == [("b", "0", 15), ("a", "1", 40), ("b", "1", 70)]
    assert read(labels, delay="1s")[1] == [("b", "1", 1010), ("a", "1", 1030)]


def test_a_loss_outlasts_a_repeat_and_may_come_from_a_lower_source():
    labels = {
        "id": [*"aabb"],
        "label": [1] * 4,
        "time": [40, 50, 40, 50],
        "label_source": ["analyst", "bank", "bank", "analyst"],
        "loss": [7, None, None, 8],
    }
    assert read(labels, precedence=("bank",))[0] == {"a": ("1", 50, 7), "b": ("1", 50, 8)}


@given(
    st.lists(
        st.tuples(*map(st.sampled_from, ("abc", "01", range(30, 36), ("bank", "staff", None)))),
        min_size=1,
        max_size=12,
    ),
    st.integers(1, 3),
)
def test_the_last_label_of_the_highest_source_is_the_truth_and_comes_last(rows, chunk_rows):
    labels = dict(
        zip(("id", "label", "time", "label_source"), zip(*rows, strict=True), strict=True)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scan, "_MAX_ROWS", chunk_rows)
        truths, sent = read(labels, precedence=("bank",))
    ranked = sorted(rows, key=lambda row: (row[3] == "bank", row[2]))
    expected = {name: label for name, label, *_ in ranked}
    assert {name: label for name, (label, _) in truths.items()} == expected
    assert {name: label for name, label, _ in sent} == expected
    assert set(sent) <= {row[:3] for row in rows}
    assert [time for *_, time in sent] == sorted(time for *_, time in sent)


def test_only_the_positives_are_listed():
    labels = {"id": ["c"], "time": [120]}
    with pytest.raises(InputError, match=r"only the positives, set table\.listed_label"):
        read(labels)
    assert read(labels, listed_label=1)[0] == {"c": ("1", 120)}
    # A negative is known no sooner than the slowest positive.
    both = read(labels, listed_label=1, unlisted_label=0)[0]
    assert both == {"a": ("0", 130), "b": ("0", 110), "c": ("1", 120)}


def test_a_blank_label_is_listed_but_unknown():
    assert read({"id": [*"abc"], "label": [None] * 3}, unlisted_label=0) == ({}, [])


def test_keys_tell_equal_ids_apart():
    events = EVENTS | {"id": ["a"] * 3, "key": ["x", "y", "z"]}
    assert read({"id": ["a"], "key": ["y"], "label": [1]}, events)[1] == [("a", "1", 10)]
    with pytest.raises(InputError, match="several keys share an id"):
        read({"id": ["a"], "label": [1]}, events)
    assert read({"id": ["b"], "label": [1]}, events | {"id": [*"abc"]})[1] == [("b", "1", 10)]


def test_two_tables_without_ids_go_row_by_row():
    assert read({"label": [1, 0]}, {"size": [5, 6]})[1] == [("1", "1", 0), ("2", "0", 1000)]


def test_a_named_loss_must_be_in_one_of_the_tables():
    labels = {"id": ["a"], "label": [1]}
    assert read(labels | {"sum": [9]}, loss="sum")[0] == {"a": ("1", 30, 9)}
    assert read(labels, loss="size", events=EVENTS | {"age": [1] * 3})[0] == {"a": ("1", 30, 5)}
    with pytest.raises(InputError, match="no column is called sum"):
        read(labels, loss="sum")


def test_the_tables_own_labels_give_way(caplog):
    assert read({"id": ["a"], "label": [1]}, EVENTS | {"label": [0] * 3})[0] == {"a": ("1", 30)}
    assert "Column label is ignored" in caplog.text


@pytest.mark.parametrize(
    ("labels", "events", "cause"),
    [
        ({"txn": ["a"], "label": [1]}, EVENTS, r"no column is called id.* Set table\.label_id"),
        ({"id": ["x"], "label": [1]}, EVENTS, "none of its ids is in the table: it has 'x'"),
        ({"id": ["a"], "label": [1]}, {"size": [5, 6]}, r"set table\.id to its column"),
        ({"id": ["a"], "label": [1], "time": ["soon"]}, EVENTS, "labels in .*row 1, column time"),
        ({"id": [], "label": []}, EVENTS, "labels in .*it has no rows"),
    ],
)
def test_labels_that_cannot_be_joined_are_refused(labels, events, cause):
    with pytest.raises(InputError, match=cause):
        read(labels, events)

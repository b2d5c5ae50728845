import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from producers.ember import order
from producers.ember.packing import ENTRY
from producers.errors import InputError


def seconds(moment):
    return int(np.datetime64(moment, "s").astype(int))


def index_of(rows):
    index = np.zeros(len(rows), ENTRY)
    fields = ("id", "appeared", "label", "header_seconds")
    for name, values in zip(fields, zip(*rows, strict=True), strict=False):
        index[name] = values
    return index


def timeline(protocol, rows):
    index = index_of(rows)
    positions, times, dropped = order.PROTOCOLS[protocol](index, order.distinct(index).positions)
    return "".join(index["id"][positions].astype(str)), times, dropped


def test_a_month_is_ordered_by_sha256_and_spread_evenly():
    ids, times, _ = timeline(
        "first-sighting", [("a", "2018-03", 1), ("c", "2018-02", -1), ("b", "2018-02", 0)]
    )
    assert ids == "bca"
    assert list(times) == [1000 * seconds(f"2018-{day}") for day in ("02-01", "02-15", "03-01")]


def test_the_papers_filters_at_their_edges():
    limit = seconds("2018-03-31")
    ids, times, dropped = timeline(
        "paper",
        [
            ("a", "2018-03", 1, limit),
            ("b", "2018-03", 1, limit + 1),
            ("c", "2018-03", 0, seconds("2016-01-01")),
            ("d", "2018-03", 0, seconds("2016-01-01") - 1),
            ("e", "2018-03", -1, 0),
            ("f", "2019-03", 1, seconds("2019-01-01") + 1),
            ("g", "2018-04", 0, limit),
        ],
    )
    assert ids == "cag"
    assert list(times) == [1000 * seconds("2016-01-01"), 1000 * limit, 1000 * limit + 1]
    assert list(dropped.values()) == [1, 1, 1, 1]


def test_more_ties_than_a_second_holds_still_rise():
    start = seconds("2018-01-01")
    rows = [(str(n), "2018-01", 0, start + n // 1500) for n in range(1600)]
    assert list(timeline("paper", rows)[1]) == list(range(1000 * start, 1000 * start + 1600))


def test_of_repeats_the_earliest_sighting_is_kept_and_then_a_labelled_one():
    rows = [("a", "2018-02", 1), ("a", "2018-01", -1), ("b", "2018-01", -1), ("b", "2018-01", 0)]
    kept, repeats = order.distinct(index_of(rows))
    assert (list(kept), list(repeats)) == ([1, 3], [0, 2])


@given(
    st.sampled_from(list(order.PROTOCOLS)),
    st.lists(
        st.tuples(
            st.sampled_from("abcdefghijklmnop"),
            st.sampled_from(["2006-12", "2018-02", "2018-12"]),
            st.integers(-1, 1),
            st.sampled_from([0, 1.5e9, 1.5e9 + 1, 1.53e9, 4e9, 1e300]),
        ),
        min_size=1,
    ),
)
def test_every_id_is_kept_once_or_counted_and_time_rises(protocol, rows):
    ids, times, dropped = timeline(protocol, rows)
    assert len(ids) == len(set(ids)) == len({row[0] for row in rows}) - sum(dropped.values())
    assert (np.diff(times) > 0).all()


def test_the_default_training_set_reaches_past_the_benign_start():
    labels = np.concatenate([np.zeros(50_000), np.tile([1, 0, -1], 100_000)]).astype(np.int8)
    assert order.default_train_size(labels, "first-sighting") == 100_000
    assert order.default_train_size(labels, "paper") == 50_000
    assert order.training_rows(labels, 100_000) == 124_999


@pytest.mark.parametrize(
    ("labels", "size", "reason"),
    [
        ([0, -1, 0, 1, 1], 2, "first 2 labelled records are all benign.*above 2"),
        ([1, 1, -1], 1, "every labelled record is malicious"),
        ([-1, -1], 1, "none is labelled"),
        ([0, 1, 0], 3, "nothing to stream"),
        ([0, 1, 0], 50_000, "nothing to stream"),
    ],
)
def test_a_useless_split_is_refused(labels, size, reason):
    with pytest.raises(InputError, match=reason):
        order.training_rows(np.array(labels, np.int8), size)

from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from producers.errors import InputError
from producers.tables import scan, timeline
from tests.support.tables import Message, messages_of, parquet

DAY = 86_400_000
ROWS = st.lists(
    st.tuples(st.integers(0, 6), st.sampled_from([0, 1, None]), st.none() | st.integers(0, 9)),
    min_size=1,
    max_size=30,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("timelines")


@pytest.fixture(scope="module")
def history(folder):
    rows = 4000
    return parquet(folder / "history", time=np.arange(rows), label=[1] * rows, size=[1] * rows)


def delays(messages):
    times = {message.id: message.time for message in messages if message.kind == "event"}
    return {m.id: m.time - times[m.id] for m in messages if m.kind == "label"}


@given(ROWS, st.sampled_from([None, 0, 1, 3]), st.integers(1, 8))
def test_messages_come_in_time_order_and_events_win_ties(folder, rows, delay, chunk_rows):
    times, labels, label_times = (
        pa.array(column, pa.int64()) for column in zip(*rows, strict=True)
    )
    path = parquet(folder / "t", time=times, label=labels, label_time=label_times, size=times)
    expected = []
    for number, (time, label, known) in sorted(enumerate(rows, 1), key=lambda row: row[1][0]):
        expected.append(Message("event", str(number), "default", time))
        if label is not None:
            due = max(time, known or 0) if delay is None else time + delay
            expected.append(Message("label", str(number), "default", due))
    expected.sort(key=lambda message: (message.time, message.kind == "label"))
    with (
        patch.object(scan, "_MAX_ROWS", chunk_rows),
        patch.object(timeline, "_LABELS_PER_BATCH", 2),
    ):
        assert messages_of(path, None if delay is None else f"{delay}ms") == expected


def test_spread_delays_are_uniform_and_follow_the_seed(history):
    drawn = delays(messages_of(history, "1d..5d", seed=3))
    counts, _ = np.histogram(list(drawn.values()), 4, (DAY, 5 * DAY))
    assert counts.sum() == 4000
    assert counts == pytest.approx([1000] * 4, rel=0.1)
    with patch.object(scan, "_MAX_ROWS", 300):
        assert delays(messages_of(history, "1d..5d", seed="3")) == drawn
    assert delays(messages_of(history, "1d..5d", seed=4)) != drawn


def test_missing_labels_leave_the_events_and_the_other_delays_alone(history):
    complete, thinned = (messages_of(history, "0..1h", missing_share=share) for share in (0, 0.25))
    lost = set(complete) - set(thinned)
    assert thinned == [message for message in complete if message not in lost]
    assert {message.kind for message in lost} == {"label"}
    assert len(lost) == pytest.approx(1000, rel=0.1)
    assert np.mean(list(delays(thinned).values())) == pytest.approx(1_800_000, rel=0.05)
    assert not delays(messages_of(history, missing_share=1))


def test_labels_dated_before_their_events_are_reported(folder, caplog):
    path = parquet(folder / "early", time=[5], label=[1], label_time=[2], size=[1])
    assert delays(messages_of(path)) == {"1": 0}
    assert "dated before their events" in caplog.text


@pytest.mark.parametrize(
    ("delay", "share", "cause"),
    [
        ("7", 0, "not a duration"),
        ("-1d", 0, "not a duration"),
        ("1d..", 0, "not a duration"),
        ("14d..1d", 0, "shorter end first"),
        ("1d", 20, "not from 0 to 1"),
        ("1d", float("nan"), "not from 0 to 1"),
    ],
)
def test_wrong_options_are_refused(history, delay, share, cause):
    with pytest.raises(InputError, match=cause):
        messages_of(history, delay, missing_share=share)

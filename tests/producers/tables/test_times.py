from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from producers.errors import InputError
from producers.messages.times import milliseconds
from tests.support.tables import messages_of, parquet, rows_of

MOMENT = datetime(2024, 3, 15, 14, 30, tzinfo=UTC)
AFTERNOON, MIDNIGHT = 1710513000000, 1710460800000


@pytest.fixture(scope="module")
def times_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("times") / "table.parquet"

    def read(cells, **settings):
        """In the file's order."""
        parquet(path, time=cells, size=[1] * len(cells))
        rows = rows_of(path, label="", **settings)
        return [row.time for row in sorted(rows, key=lambda row: int(row.id))]

    return read


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-15T14:30:00Z",
        "2024-03-15 14:30",
        "2024-03-15t14:30:00.000400z",
        "2024-03-15T20:00:00+05:30",
        "2024-03-15 09:30:00 -0500",
        "2024-03-15 14:30:00 UTC",
        "2024/03/15 14:30",
        "15.03.2024 14:30",
        "15/03/24 14:30",
        "3/15/2024 2:30 pm",
        "March 15th, 2024 at 2:30 PM",
        "Fri, 15 Mar 2024 14:30:00 GMT",
        "1710513000000",
        AFTERNOON,
        float(AFTERNOON),
        MOMENT,
        MOMENT.replace(tzinfo=None),
    ],
    ids=repr,
)
def test_spellings_of_a_time(times_of, cell):
    assert times_of([cell]) == [AFTERNOON]


@pytest.mark.parametrize(
    "cell", ["2024-03-15", "15-Mar-24", "20240315", 20240315, date(2024, 3, 15)]
)
def test_spellings_of_a_day(times_of, cell):
    assert times_of([cell]) == [MIDNIGHT]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_timestamps_of_any_unit_and_zone(times_of, unit):
    assert times_of(pa.array([MOMENT], pa.timestamp(unit, "+09:00"))) == [AFTERNOON]


def test_spellings_may_be_mixed(times_of):
    cells = ["2024-03-15", "2024-03-15T14:30Z", "15 March 2024", str(AFTERNOON)]
    assert times_of(cells) == [MIDNIGHT, AFTERNOON, MIDNIGHT, AFTERNOON]
    assert times_of([str(AFTERNOON // 1000), "2024-03-15"], time_unit="s") == [AFTERNOON, MIDNIGHT]


@given(
    st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)), max_size=8),
    st.sampled_from(["%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d-%m-%y %H:%M:%S"]),
)
def test_one_telling_date_settles_the_order_for_all(times_of, moments, pattern):
    moments = [m - timedelta(microseconds=m.microsecond) for m in [*moments, MOMENT]]
    assert times_of([m.strftime(pattern) for m in moments]) == list(map(milliseconds, moments))


@pytest.mark.parametrize(
    ("cell", "cause", "settings", "meant"),
    [
        ("01/02/2024", "is ambiguous", {"date_format": "day-first"}, "2024-02-01"),
        ("01/02/2024", "is ambiguous", {"date_format": "month-first"}, "2024-01-02"),
        ("2024 day 075", "is not a time", {"date_format": "%Y day %j"}, "2024-03-15"),
        (AFTERNOON // 1000, "looks like epoch seconds", {"time_unit": "s"}, MOMENT),
        (AFTERNOON * 1000, "check table.time_unit", {"time_unit": "us"}, MOMENT),
        (AFTERNOON * 10**6, "check table.time_unit", {"time_unit": "ns"}, MOMENT),
        (202403, "a year and a month", {"date_format": "%Y%m"}, "2024-03-01"),
        ("202403151430", "a date and a time", {"date_format": "%Y%m%d%H%M"}, MOMENT),
        (20240315143000, "a date and a time", {"date_format": "%Y%m%d%H%M%S"}, MOMENT),
        ("45366.5", "spreadsheet's day", {"time_unit": "spreadsheet"}, "2024-03-15T12:00"),
    ],
)
def test_a_doubtful_time_needs_a_setting(times_of, cell, cause, settings, meant):
    with pytest.raises(InputError, match=f"row 1, column time: .*{cause}"):
        times_of([cell])
    assert times_of([cell], **settings) == [milliseconds(meant)]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["15/03/2024", "03/15/2024"], "row 2.*is not day-first"),
        (["2024-03-15", "2024-02-30"], "row 2.*is not a time"),
        (["2024-03-15 14:30 EST"], "row 1.*is not a time"),
        (["2024-03-15", None], "row 2.*it is empty"),
        ([str(AFTERNOON), "soon"], "row 2.*is not a time"),
        (["2024-03-15", str(AFTERNOON // 1000)], "row 2.*is not a time"),
        ([float("inf")], "outside the years"),
    ],
)
def test_a_wrong_time_is_named(times_of, cells, cause):
    with pytest.raises(InputError, match=cause):
        times_of(cells)


@pytest.mark.parametrize(
    ("unit", "seconds"),
    [("s", 1), ("m", 60), ("min", 60), ("h", 3600), ("days", 86_400), ("months", 30 * 86_400)],
)
def test_elapsed_time_in_a_named_unit(times_of, unit, seconds):
    expected = [0, 1500 * seconds, 100_000 * seconds]
    assert times_of(["0", "1.5", "1e+02"], time_unit=unit) == expected


@pytest.mark.parametrize("times", [[0, 7200, 172_792], [1, 1, 743], [86_400, 15_811_131]])
def test_a_stream_of_times_near_zero_asks_for_their_unit(times):
    frame = pa.table({"time": times, "label": [1] * len(times), "size": times})
    with pytest.raises(InputError, match=r"starts near zero.*Set table\.time_unit"):
        messages_of(frame, time_unit=None)
    assert messages_of(frame, time_unit="s")[-1].time == 1000 * times[-1]


@pytest.mark.parametrize("times", [[0, 1, 2], [0, 60_000, 61_000], [5, 10**9]])
def test_times_near_zero_that_may_be_milliseconds_only_get_a_warning(caplog, times):
    frame = pa.table({"time": times, "label": [1] * len(times), "size": times})
    assert messages_of(frame, time_unit=None)[-1].time == times[-1]
    assert "starts near zero" in caplog.text

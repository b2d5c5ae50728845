from datetime import datetime, timedelta, timezone

import pytest

from producers.errors import InputError
from producers.messages.times import EARLIEST, LATEST, milliseconds, unit_doubt

WRITTEN = milliseconds("2026-03-01")


@pytest.mark.parametrize("record", [WRITTEN, -1, 2**63 - 1])
@pytest.mark.parametrize(
    ("time", "unit"),
    [(WRITTEN // 1000, "seconds"), (WRITTEN * 1000, "microseconds"), (WRITTEN * 10**6, "nano")],
)
def test_another_unit_is_named_with_the_date_that_it_would_give(time, unit, record):
    doubt = unit_doubt(time, record)
    assert f"epoch {unit}" in doubt
    assert "2026-03-01T00:00:00.000Z" in doubt


@pytest.mark.parametrize("time", [EARLIEST, -1, 0, 1000, 86_400_000, 3 * 10**9, WRITTEN, LATEST])
def test_small_times_and_milliseconds_raise_no_doubt(time):
    assert unit_doubt(time, WRITTEN) is None


@pytest.mark.parametrize(
    "moment",
    [
        "0001-01-01T00:00:00+00:01",
        "9999-12-31T23:59:59-00:01",
        datetime.max.replace(tzinfo=timezone(-timedelta(hours=1))),
        LATEST + 1,
    ],
)
def test_a_time_that_cannot_be_written_in_utc_is_refused(moment):
    with pytest.raises(InputError, match="outside the years 1 to 9999"):
        milliseconds(moment)


def test_the_first_and_last_times_are_kept():
    assert milliseconds("0001-01-01T00:01:00+00:01") == EARLIEST
    assert milliseconds("9999-12-31T23:58:59.999-00:01") == LATEST

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flows.pages.axes import AMOUNT, PERCENT, TIME, Axis, fit, numbers


def labels(axis, *values, steps=5, widen=False):
    return list(fit(axis, numbers(values), steps=steps, widen=widen).ticks.values())


@pytest.mark.parametrize(
    ("axis", "values", "expected"),
    [
        (AMOUNT, [171], "0 50 100 150 200"),
        (AMOUNT, [0], "0 0.2 0.4 0.6 0.8 1.0"),
        (AMOUNT, [8.74e-256], "0 0.2 0.4 0.6 0.8 1.0"),
        (PERCENT, [0.012], "0% 0.5% 1.0% 1.5%"),
        (Axis(currency="$"), [-15_000, 41_000], "−$20k $0 $20k $40k $60k"),
        (Axis(currency="$"), [-15, 41_000], "$0 $10k $20k $30k $40k $50k"),
        (Axis(high=3), [100, 105], "100 101 102 103 104 105"),
        (Axis(high=109), [100, 105], "100 102 104 106 108 110"),
        (Axis("count"), [0, 2], "0 1 2"),
        (Axis(), [1_000_010, 1_000_030], "1,000,010 1,000,015 1,000,020 1,000,025 1,000,030"),
    ],
)
def test_ticks_are_round(axis, values, expected):
    assert labels(axis, *values, widen=True) == expected.split()


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("2024-03-03T14:05:01", "2024-03-03T14:05:31", ["14:05:10", "14:05:20", "14:05:30"]),
        ("2024-03-03T22:30", "2024-03-04T01:10", ["23:00", "4 Mar", "01:00"]),
        ("2024-03-01", "2024-03-24", ["4 Mar", "11 Mar", "18 Mar"]),
        ("2023-11-14", "2024-02-11", ["Dec", "Jan", "Feb"]),
        ("2023-03-14", "2024-02-11", ["Apr 2023", "Jul 2023", "Oct 2023", "Jan 2024"]),
        ("0001-01-01", "9999-12-31", ["2000", "4000", "6000", "8000"]),
    ],
)
def test_times_are_labelled_by_the_calendar(first, last, expected):
    assert labels(TIME, *np.array([first, last], "datetime64[ms]").astype(float)) == expected


@given(
    st.sampled_from(["amount", "count", "percent", "time"]),
    st.lists(st.floats() | st.floats(-1e14, 3e14) | st.floats(0, 1), max_size=3),
    st.booleans(),
)
def test_any_values_have_a_place_in_order(kind, values, widen):
    drawable = np.sort(numbers(values))
    scale = fit(Axis(kind), drawable, steps=7, widen=widen)
    places = scale.place(drawable[~np.isnan(drawable)]).tolist()
    assert [0, *places, 100] == sorted([0, *places, 100])
    assert np.isfinite(places).all()
    assert 1 <= len(scale.ticks) <= 9


def test_a_narrow_axis_keeps_its_dates_and_drops_the_hours_between():
    ends = np.array(["2024-03-03T09:00", "2024-03-05T15:00"], "datetime64[ms]").astype(float)
    scale = fit(TIME, ends, steps=7)
    shown = zip(scale.ticks.values(), scale.widths_needed(), strict=True)
    assert [label for label, needs in shown if needs < 25] == ["4 Mar", "5 Mar"]

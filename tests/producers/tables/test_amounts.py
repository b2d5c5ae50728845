"""The fields of cost formulas, as people's tables write them."""

from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from numpy import inf, nan
from numpy.testing import assert_equal

from producers.errors import InputError
from producers.tables.frames import frame_events
from producers.tables.reader import FeatureSpec, open_table
from producers.tables.settings import TableSettings


def frame(**columns):
    rows = len(next(iter(columns.values())))
    return pa.table({"id": range(rows), "label": [0] * rows, "scores": [0.5] * rows} | columns)


def amounts(given, fields=("amount",), **settings):
    with open_table(given, TableSettings(time="", **settings), None, fields) as table:
        (chunk,) = table.chunks()
    assert_equal(
        frame_events(given, TableSettings(**settings), None, 0, fields).amounts, chunk.amounts
    )
    return chunk.amounts


def spare(given, wanted=None, **settings):
    with open_table(given, TableSettings(time="", **settings), wanted) as table:
        table.add_spare_fields()
        read = np.concatenate([chunk.amounts for chunk in table.chunks()])
        return dict(zip(table.field_names, read.T.tolist(), strict=True))


def test_fields_come_in_the_order_asked_for_and_keep_every_cent():
    given = frame(**{"Fee Paid": [1, None], "amount": [123456789.01, -1e300]})
    assert_equal(amounts(given, ("amount", "fee_paid")), [[123456789.01, 1], [-1e300, nan]])
    assert amounts(given, ()) is None


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        ([Decimal("1.25"), None], [1.25, nan]),
        ([None, None], [nan, nan]),
        ([2**62 + 1], [2.0**62]),
        (["1,234.50", "", "NA", "inf", "1,000"], [1234.5, nan, nan, inf, 1000]),
        (["1.234,50 €", "1.000\u00a0€", "-3€", " -   € "], [1234.5, 1000, -3, 0]),
        (["$1,234.50", "-$5", "$-5", "($5.00)", " $ (5.00)", "$ -"], [1234.5, -5, -5, -5, -5, 0]),
        (["45,25-", "5- €"], [-45.25, -5]),
        (["R$ 1.234,50", "CHF 1'000", "7 EUR", "12,5 kr", "(2)"], [1234.5, 1000, 7, 12.5, -2]),
    ],
)
def test_spellings(cells, numbers):
    assert_equal(amounts(frame(amount=cells))[:, 0], numbers)


def test_other_columns_or_the_setting_settle_the_decimal_mark():
    assert_equal(amounts(frame(amount=["€1.234"], fee=["0,5"]), ("amount", "fee")), [[1234, 0.5]])
    assert_equal(amounts(frame(amount=["$1,234"], scores=["0.5"])), [[1234]])
    assert_equal(amounts(frame(amount=["1,234"]), decimal=","), [[1.234]])


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        (["5", "$ five"], r"row 2, column amount: '\$ five' is not a number"),
        (["5", "5%"], "row 2, column amount: '5%' is not a number"),
        (["ABC123"], "row 1, column amount: 'ABC123' is not a number"),
        (["$1,234"], "row 1, column amount: .* is ambiguous: set table.decimal"),
        ([date(2024, 1, 1)], "column amount holds date32"),
    ],
)
def test_what_is_no_number_is_refused_on_opening(cells, problem):
    opening = open_table(frame(amount=cells), TableSettings(), None, ["amount"])
    with pytest.raises(InputError, match=problem), opening:
        pass


def test_a_missing_field_names_the_costs_and_the_nearest_column():
    with pytest.raises(InputError, match=r"called amount; did you mean amounts\?.*--fn-cost"):
        amounts(frame(amounts=[1]))


def test_only_mixed_currencies_are_warned_of(caplog):
    amounts(frame(amount=["$5", "($6)", "7", None]))
    assert not caplog.text
    amounts(frame(amount=["$5", "6 €"]))
    assert "column amount mixes $ and €" in caplog.text


def test_spare_fields_are_the_unused_columns_of_numbers(caplog):
    given = frame(
        a=[1, 2, 3],
        amount=["$5.50", "unknown", "unknown"],
        count=[1, None, 3],
        note=["x", "y", "7"],
        day=[date(2024, 1, 1)] * 3,
        Version=[1, 2, 3],
        secret=[1, 2, 3],
        loss=[1, 2, 3],
        __index_level_0__=[0, 1, 2],
    )
    found = spare(given, FeatureSpec(1, ("a",)), ignore=("secret",))
    assert_equal(found, {"amount": [5.5, nan, nan], "count": [1, nan, 3]})
    assert not caplog.text


def test_an_ambiguous_spare_cell_is_left_out_with_one_warning(caplog):
    assert_equal(spare(frame(amount=["1,234", "5"])), {"amount": [nan, 5]})
    assert caplog.text.count("set table.decimal") == 1


def test_a_spare_field_may_begin_late_in_the_table():
    assert spare(frame(amount=[None] * 9000 + ["5"]))["amount"][-1] == 5


@pytest.mark.parametrize(("columns", "warnings"), [(32, 0), (40, 1)])
def test_spare_fields_are_bounded(columns, warnings, caplog):
    found = spare(frame(**{f"c{place}": [place] for place in range(columns)}))
    assert found == {f"c{place}": [place] for place in range(32)}
    assert (
        caplog.text.count("c32 and those after it are left out") == len(caplog.records) == warnings
    )

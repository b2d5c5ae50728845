"""Parquet files whose damage Arrow does not report as such."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from producers.errors import InputError
from producers.tables.reader import open_table
from producers.tables.settings import TableSettings
from tests.support.tables import parquet, rows_of

ROWS = 21
COUNT = bytes([0x16, 2 * ROWS])
"""How the footer spells a field that counts the rows: its type, then the number in zigzag form."""


@pytest.fixture
def path(tmp_path):
    table = pa.table({"amount": [0.5] * ROWS, "label": [1] * ROWS})
    pq.write_table(table, tmp_path / "t.parquet", store_schema=False)
    return tmp_path / "t.parquet"


def test_a_wrong_count_in_the_footer_loses_no_row_in_silence(path):
    whole = path.read_bytes()
    places = [at for at in range(len(whole)) if whole.startswith(COUNT, at)]
    assert len(places) == 4  # The file, each of its two columns, and its row group.
    for at in places:
        path.write_bytes(whole[: at + 1] + b"\0" + whole[at + 2 :])
        with pytest.raises(InputError, match="damaged or cut-off Parquet"):
            rows_of(path)


def test_a_column_name_that_is_not_text_is_damage(path):
    path.write_bytes(path.read_bytes().replace(b"amount", b"amo\x80nt"))
    with pytest.raises(InputError, match="damaged or cut-off Parquet"):
        rows_of(path)


@pytest.mark.parametrize("column", ["id", "key", "label", "scores"])
def test_text_that_is_not_utf_8_is_damage(tmp_path, column):
    columns = {name: pa.array(["1"]) for name in ("id", "key", "label", "scores")}
    columns[column] = pa.array([b"1\xff"]).view(pa.string())
    pq.write_table(pa.table(columns), tmp_path / "table")
    with (
        pytest.raises(InputError, match=r"damaged.*UTF8"),
        open_table(tmp_path / "table", TableSettings()) as table,
    ):
        list(table.chunks())


@pytest.mark.parametrize(
    ("columns", "dtype"),
    [
        ({"a": pa.array([0.5], pa.float32()), "b": pa.array([7], pa.int16())}, np.float32),
        ({"a": pa.array([0.5], pa.float32()), "b": ["word"], "c": [True]}, np.float32),
        ({"features": pa.array([[0.5, 2]], pa.list_(pa.float32(), 2))}, np.float32),
        ({"a": pa.array([0.5], pa.float32()), "b": pa.array([7], pa.int32())}, np.float64),
        ({"a": [0.5]}, np.float64),
        ({"a": ["0.5"]}, np.float64),
        ({"features": [[0.5, 2.0]]}, np.float64),
    ],
)
def test_features_are_float32_only_where_their_types_hold_no_more(tmp_path, columns, dtype):
    with open_table(parquet(tmp_path / "t", label=[1], **columns), TableSettings()) as table:
        assert [chunk.features.dtype for chunk in table.chunks()] == [dtype]


def test_cents_and_large_whole_numbers_keep_every_digit(tmp_path):
    path = parquet(tmp_path / "t", label=[1], a=[12.34], b=[2**24 + 1], c=["0.1"])
    assert rows_of(path)[0].numbers == [12.34, 2**24 + 1, 0.1]

"""Tables in several files, in archives, and with Spark's vectors."""

import bz2
import gzip
import json
import lzma
import shutil
import zipfile
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from producers.errors import InputError
from producers.tables.reader import FeatureSpec, open_table
from producers.tables.settings import TableSettings
from tests.support.tables import parquet, rows_of

CSV = "label,size\n0,5\n1,6\n"
VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


@pytest.fixture
def folder(tmp_path):
    def write(files):
        for name, content in files.items():
            (path := tmp_path / "table" / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, dict):
                parquet(path, **content)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "table"

    return write


def zipped(folder):
    return folder.parent / shutil.make_archive(folder, "zip", folder)


def numbers(path, wanted=None, **settings):
    return [row.numbers for row in rows_of(path, wanted, **settings)]


def test_a_folder_gives_the_rows_of_all_parts_and_their_partitions(folder):
    path = folder(
        {
            "_SUCCESS": "",
            "_temporary/0/part-0.parquet": {"label": [1], "size": [0]},
            "key=a%2Fb/day=10/part-0.parquet": {"label": [1], "size": [7]},
            "key=a%2Fb/day=2/.part-0.parquet.crc": "crc",
            "key=a%2Fb/day=2/part-0.parquet": {"label": [0, 1], "size": [5, 6]},
            "key=c/day=__HIVE_DEFAULT_PARTITION__/part-0.parquet": {"label": [0], "size": [8]},
            "key=c/day=3/part-0.parquet": {"label": [], "size": []},
        }
    )
    for each in (path, zipped(path) / "*"):
        assert [(row.id, row.key, row.label, row.numbers) for row in rows_of(each)] == [
            ("1", "a/b", "0", [2, 5]),
            ("2", "a/b", "1", [2, 6]),
            ("3", "a/b", "1", [10, 7]),
            ("4", "c", "0", [None, 8]),
        ]


def test_parts_may_differ_in_their_columns_and_types(folder):
    first = {"label": [0], "a": pa.array([1], pa.int32()), "b": [None], "c": [Decimal("1.25")]}
    second = {"c": [2.5], "B": [3], "label": ["1"], "a": ["4.5"], "late": [True]}
    rows = rows_of(folder({"0.parquet": first, "1.parquet": second}))
    assert [(row.label, row.numbers) for row in rows] == [
        ("0", [1, None, 1.25, None]),
        ("1", [4.5, 3, 2.5, 1]),
    ]


def test_parts_of_text_and_a_pattern_for_some(folder, caplog):
    path = folder(
        {
            "part-0.csv": CSV,
            "part-1.csv": "",
            "part-2.csv.gz": gzip.compress(b"size;label\n7;0\n"),
            "README.md": "# Notes",
        }
    )
    assert numbers(path) == [[5], [6], [7]]
    assert "not named like tables: README.md" in caplog.text
    assert numbers(path / "*.gz") == [[7]]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"_SUCCESS": ""}, "it holds no table's files"),
        ({"a.csv": ""}, "it has no rows"),
        ({"a.csv": CSV, "b.csv": "label,size\n0,x\n"}, "row 1 of b.csv has 'x'"),
        ({"a.csv": CSV, "b.csv": "label,size\n0\n"}, "b.csv: line 2 has 1 fields"),
        ({"a.csv": CSV, "b.csv": "id,label\n1,0\n"}, "a.csv and b.csv are not parts of one"),
        ({"a.csv": CSV, "b.parquet": {"label": [1], "size": [1]}}, "both Parquet and text"),
        ({"a.parquet": "PAR1"}, "a.parquet: it is a damaged"),
        ({"a.csv": CSV, "_delta_log/0.json": "{}"}, "_delta_log may have deleted rows"),
        ({"a/" * 17 + "a.csv": CSV}, "nested over 16 deep"),
        (
            {"a.pq": {"label": [1], "x": [[1]]}, "b.pq": {"label": [1], "x": [1]}},
            "a.pq: column x holds list",
        ),
    ],
)
def test_a_folder_that_is_no_table_is_refused(folder, files, cause):
    with pytest.raises(InputError, match=cause):
        rows_of(folder(files))


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress])
def test_other_compressions(folder, compress):
    path = folder({"whole": compress(CSV.encode()), "bad": compress(CSV.encode())[:12] + bytes(60)})
    assert numbers(path / "whole") == [[5], [6]]
    with pytest.raises(InputError, match="compression is damaged"):
        rows_of(path / "bad")


def test_an_archive_of_one_table_is_that_table(folder):
    path = folder({"data/t.csv": CSV, "__MACOSX/data/._t.csv": "x", "LICENSE": "Free"})
    assert numbers(zipped(path)) == [[5], [6]]


def test_an_archive_of_several_tables_asks_which(folder):
    path = zipped(folder({"test.csv": CSV, "train.csv": "label,size\n0,7\n"}))
    with pytest.raises(InputError, match=r"it holds test\.csv, train\.csv") as refusal:
        rows_of(path)
    one, every = str(refusal.value).split("'")[1::2]
    assert (numbers(one), numbers(every)) == ([[5], [6]], [[5], [6], [7]])
    with pytest.raises(InputError, match="no such file"):
        rows_of(path / "other.csv")


def test_archives_that_cannot_be_read(folder, tmp_path):
    with pytest.raises(InputError, match="it is a spreadsheet"):
        rows_of(zipped(folder({"[Content_Types].xml": ""})))
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", CSV)
    (tmp_path / "t.zip").write_bytes((tmp_path / "t.zip").read_bytes().replace(b"0,5", b"0,9"))
    with pytest.raises(InputError, match="compression is damaged"):
        rows_of(tmp_path / "t.zip")


def vector(row, sparse):
    if not sparse:
        return {"type": 1, "values": row}
    indices = np.flatnonzero(row).tolist()
    return {"type": 0, "size": len(row), "indices": indices, "values": [row[at] for at in indices]}


@given(
    st.lists(
        st.tuples(st.lists(st.sampled_from([0, 0.1, -2]), min_size=3, max_size=3), st.booleans()),
        min_size=1,
        max_size=5,
    )
)
def test_dense_and_sparse_vectors_are_features(tmp_path_factory, rows):
    vectors, path = [vector(*row) for row in rows], tmp_path_factory.getbasetemp() / "vectors"
    expected = [row for row, _ in rows]
    parquet(path, label=[1] * len(rows), features=pa.array(vectors, VECTOR), raw=["x"] * len(rows))
    assert numbers(path) == numbers(path, FeatureSpec(3, ("a", "b", "c"))) == expected
    assert numbers(pa.table({"label": [1] * len(rows), "scaled": vectors})) == expected
    path.write_text("\n".join(json.dumps({"label": 1, "features": one}) for one in vectors))
    assert numbers(path) == expected


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (None, "it holds 0 numbers, not 2"),
        ({"size": 3, "indices": [], "values": []}, "it holds 3 numbers, not 2"),
        ({"size": 2**30, "indices": [], "values": []}, "size must be from 0"),
        ({"size": 2, "indices": [2], "values": [1]}, "an index outside"),
        ({"size": 2, "indices": [0, 1], "values": [1]}, "do not match its values"),
    ],
)
def test_a_bad_vector_is_named(second, cause):
    vectors = pa.array([vector([1, 2], False), second], VECTOR)
    with pytest.raises(InputError, match=f"row 2, column features: .*{cause}"):
        rows_of(pa.table({"label": [0, 1], "features": vectors}))


def test_parts_of_float32_stay_float32(folder):
    part = {"label": [1], "features": pa.array([[1, 2]], pa.list_(pa.float32(), 2))}
    with open_table(folder({"day=1/a": part, "day=2/a": part}), TableSettings()) as table:
        assert [chunk.features.dtype for chunk in table.chunks()] == [np.float32] * 2


def test_a_second_table_adds_columns_by_id(folder, caplog):
    path = folder(
        {
            "events.csv": "id,label,size\n1,0,5\n2,1,6\n3,0,7\n",
            "devices.parquet": {"ID": [3, 9, 1], "age": [30, 90, 10], "size": [0, 0, 0]},
            "twice.csv": "id,age\n1,10\n1,11\n",
        }
    )
    joined = numbers(path / "events.csv", join=(str(path / "devices.parquet"),))
    assert joined == [[5, 10], [6, None], [7, 30]]
    assert "1 of its rows are left out, as the table lacks their ids, such as '9'" in caplog.text
    assert "left out, as the table has them: size" in caplog.text
    with pytest.raises(InputError, match=r"joining .*twice\.csv: it has several rows for the id"):
        rows_of(path / "events.csv", join=(str(path / "twice.csv"),))

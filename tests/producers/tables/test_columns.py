"""Which column plays which part, and what Parquet's types become."""

from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from producers.errors import InputError
from producers.messages.formats import sharded_key
from producers.tables import scan
from producers.tables.frames import frame_events
from producers.tables.reader import FeatureSpec, open_table
from producers.tables.settings import TableSettings
from tests.support.tables import Row, parquet, rows_of

PAIRS = [[1, 2], [3, None]]


@pytest.fixture
def table(tmp_path):
    return lambda **columns: parquet(tmp_path / "table.parquet", **{"label": [0, 1]} | columns)


def numbers(path, wanted=None, **settings):
    return [row.numbers for row in rows_of(path, wanted, **settings)]


def test_defaults_for_absent_columns(table, caplog):
    assert rows_of(table(size=[5, 6])) == [
        Row("1", "default", 0, "0", 0, [5]),
        Row("2", "default", 1000, "1", 1000, [6]),
    ]
    assert "its rows are a second apart" in caplog.text


def test_mapped_names(tmp_path):
    columns = {"SHA": ["x", "y"], "First Seen": [20, 10], "Verdict": [1, -1], "known": [25, None]}
    path = parquet(tmp_path / "t", **columns, tenant=[7, None], size=[5, 6], note=["a", "b"])
    names = {"id": "sha", "time": "first_seen", "label": "verdict", "label_time": "Known"}
    assert rows_of(path, **names, key="tenant", ignore=("note",)) == [
        Row("y", "default", 10, None, 10, [6]),
        Row("x", "7", 20, "1", 25, [5]),
    ]


def test_a_column_can_lose_its_part(table):
    path = table(time=[9, 8], size=[5, 6])
    assert numbers(path, time="") == [[9, 5], [8, 6]]
    assert numbers(path, time="", features=("size",)) == [[5], [6]]


def test_a_context_is_no_feature(table):
    path = table(kind=["exe", None], size=[5, 6])
    with open_table(path, TableSettings(context="kind")) as source:
        assert source.feature_names == ("size",)
        assert next(source.chunks()).contexts == ["exe", None]


@pytest.mark.parametrize(
    "features",
    [
        pa.array(PAIRS, pa.list_(pa.float32())),
        pa.array(PAIRS, pa.large_list(pa.int8())),
        pa.array(PAIRS, pa.list_(pa.float64(), 2)),
        ["[1, 2]", "[3 nan]"],
    ],
    ids=["list", "large", "fixed", "text"],
)
def test_features_in_one_column(table, features):
    assert numbers(table(features=features, note=["a", "b"]), FeatureSpec(2)) == PAIRS


def test_features_in_a_struct_are_columns(table):
    path = table(features=[{"b": 2, "a": 1}, {"b": None, "a": 3}], note=["a", "b"])
    assert numbers(path, FeatureSpec(2, ("a", "b"))) == PAIRS


def test_feature_columns_of_any_type(table):
    path = table(
        flag=[True, None],
        price=[Decimal("1.5"), None],
        half=pa.array([0.5, None]).cast(pa.float16()),
        huge=[1e300, None],
        text=pa.array(["2", ""], pa.large_string()),
        nothing=[None, None],
        __index_level_0__=[4, 5],
    )
    assert numbers(path) == [[1, 1.5, 0.5, 1e300, 2, None], [None] * 6]


def test_ids_of_any_type(table):
    for ids in ([7, 2**53 + 1], [7.0, 8.5], [UUID(int=1), UUID(int=2)], [b"a", b"b"]):
        expected = [
            name.decode() if isinstance(name, bytes) else str(name).removesuffix(".0")
            for name in ids
        ]
        assert [row.id for row in rows_of(table(id=ids, size=[5, 6]))] == expected


def test_features_are_matched_by_the_models_names(table):
    path = table(**{"Entropy": [1, 2], "extra": ["a", "b"], "File Size": [5, 6]})
    assert numbers(path, FeatureSpec(2, ("file_size", "entropy"))) == [[5, 1], [6, 2]]


def test_scores_stand_in_for_models_only_when_there_are_none(table):
    path = table(scores=[[0.1, 0.2], [0.3, 1]], size=[5, 6])
    assert numbers(path) == [[0.1, 0.2], [0.3, 1]]
    assert numbers(path, FeatureSpec(1)) == [[5], [6]]
    assert numbers(table(p=[0.1, 0.7]), scores="p") == [[0.1], [0.7]]


def test_spellings_of_a_label_are_one_label(table):
    labels = ["Malware", "malware ", "malware", "BENIGN", "", "n/a"]
    path = table(label=labels, size=[1] * 6)
    assert [row.label for row in rows_of(path)] == [*["malware"] * 3, "BENIGN", None, None]
    with open_table(path, TableSettings()) as source:
        assert source.label_values == ("BENIGN", "malware")


def test_spellings_of_a_category_are_one_category(table, caplog):
    path = table(label=[0] * 6, kind=["exe", "EXE", "exe", "cafe\u0301", "caf\u00e9", None])
    with open_table(path, TableSettings()) as source:
        assert source.categories == {0: ("caf\u00e9", "exe")}
    assert numbers(path) == [[1], [1], [1], [0], [0], [None]]
    assert "'EXE' and 'exe' count as one category" in caplog.text


def test_categories_take_the_models_codes(table):
    path = table(label=[0] * 4, kind=["a", "A", "DLL", "new"], port=[80.0, 443.0, None, 1.0])
    wanted = FeatureSpec(2, ("kind", "port"), {0: ("dll", "a", "A"), 1: ("443", "80")})
    assert numbers(path, wanted) == [[1, 1], [2, 0], [0, None], [None, None]]
    with open_table(path, TableSettings(categories=("port",))) as source:
        assert source.categories[1] == ("1", "443", "80")


def test_shards_split_keys_as_the_client_does(table):
    rows = rows_of(table(label=[0] * 50, key=["a", "b"] * 25, size=[1] * 50), shards=3)
    assert [row.key for row in rows] == [sharded_key("ab"[n % 2], str(n + 1), 3) for n in range(50)]
    assert len({row.key for row in rows}) == 6


def test_a_generated_table_says_so(table):
    path = table(size=[5, 6])
    marked = pq.read_table(path).replace_schema_metadata({"boltzflow.synthetic": "true"})
    pq.write_table(marked, path.with_name("marked"))
    for each, synthetic in ((path, False), (path.with_name("marked"), True)):
        with open_table(each, TableSettings()) as source:
            assert source.synthetic is synthetic


@pytest.mark.parametrize(
    ("columns", "wanted", "settings", "cause"),
    [
        ({}, None, {}, "neither features nor a column of scores"),
        ({"a": [1, 2]}, FeatureSpec(2), {}, "it has 1 features, but the models need 2"),
        ({"a": [1, 2], "c": [1, 2]}, FeatureSpec(2, ("a", "b")), {}, "lacks 1 of the 2 .*: b"),
        ({"a": [1, 2]}, FeatureSpec(2, ("a", "b")), {}, "lacks 1 of the 2 .*: b"),
        ({"a": ["1", "x"]}, FeatureSpec(1), {}, "row 2, column a: 'x' is not a number"),
        ({"a": [1, 2]}, None, {"features": ("label",)}, "both the label and a feature"),
        ({"seen": [1, 2]}, None, {"time": "sen"}, r"did you mean seen\? Set table.time"),
        ({"a": [1, 2], "ID": [1, 2], "Id": [1, 2]}, None, {}, "2 columns are called id"),
        ({"scores": [0.5, 37]}, None, {}, "row 2, column scores: .*37 is not a probability"),
        ({"scores": [0.5, None]}, None, {}, "row 2, column scores: .*not a probability"),
        ({"features": [[1], None]}, None, {}, "row 2, column features: it holds 0 numbers"),
        ({"a": [1, 2], "b": [[1], [2]]}, None, {}, "column b holds list.*table.ignore"),
        ({"label": [n / 7 for n in range(10_001)]}, None, {"scores": "label"}, "over 10,000"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(table, columns, wanted, settings, cause):
    with pytest.raises(InputError, match=cause):
        rows_of(table(**columns), wanted, **settings)


@pytest.mark.parametrize("ends", [(0, 999), (999, 0)])
def test_scores_on_a_named_scale_come_as_written(table, ends):
    with open_table(table(scores=[0, 999]), TableSettings(), score_range=ends) as source:
        assert next(source.chunks()).scores.tolist() == [[0], [999]]
    frame = pa.table({"id": [1, 2], "scores": [5, 1000]})
    with pytest.raises(InputError, match=r"row 2, column scores: .*1000 is outside --score-range"):
        frame_events(frame, TableSettings(), None, 0, score_range=ends)


@pytest.mark.parametrize(
    ("cells", "scores"),
    [
        ([None, 7.5, 0.5], [[np.nan], [7.5], [0.5]]),
        (["", "0,25", "NA"], [[np.nan], [0.25], [np.nan]]),
        ([None, [0.1, None], []], [[np.nan, np.nan], [0.1, np.nan], [np.nan, np.nan]]),
        (["[0.1, 1]", None, "[0 0]"], [[0.1, 1], [np.nan, np.nan], [0, 0]]),
        ([[0.1], [0.1, 0.2], None], None),
        (["high", "0.5", "low"], None),
        ([None] * 3, None),
    ],
)
def test_scores_beside_the_models_features_are_read_if_they_can_be(table, caplog, cells, scores):
    path = table(id=[1, 2, 3], label=[0] * 3, scores=cells, size=[5, 6, 7])
    with open_table(path, TableSettings(), FeatureSpec(1)) as source:
        chunks = [next(source.chunks())]
        assert source.score_width == (len(scores[0]) if scores else 0)
    assert ("column scores is ignored" in caplog.text) == (scores is None)
    chunks.append(frame_events(pq.read_table(path), TableSettings(), FeatureSpec(1), 0))
    for chunk in chunks:
        assert chunk.features.tolist() == [[5], [6], [7]]
        np.testing.assert_equal(chunk.scores, scores)


def test_a_category_may_be_listed_under_a_stand_in(table):
    wanted = FeatureSpec(1, ("kind",), {0: ("#exe", "#dll")}, {0: lambda value: f"#{value}"})
    assert numbers(table(kind=["dll", "new"]), wanted) == [[1], [None]]


@pytest.mark.parametrize("kind", ["uint8", "int16", "int64", "uint64", "float32", "float64"])
@pytest.mark.parametrize("as_frame", [False, True])
def test_columns_of_one_type_keep_their_places_and_their_gaps(
    kind, as_frame, tmp_path, monkeypatch
):
    """Only the third page has a gap. A frame's pages are slices of its columns."""
    monkeypatch.setattr(scan, "_MAX_ROWS", 4)
    numbers = [[3 * row + place for place in range(3)] for row in range(14)]
    numbers[9][1] = None
    columns = {name: pa.array([row[at] for row in numbers], kind) for at, name in enumerate("abc")}
    columns["label"] = [0] * len(numbers)
    table = pa.table(columns) if as_frame else parquet(tmp_path / "t", **columns)
    rows = rows_of(table, FeatureSpec(3, ("c", "b", "a")))
    assert [row.numbers[::-1] for row in rows] == numbers

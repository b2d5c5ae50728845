import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from producers.ember import output
from producers.ember.generator import generate
from producers.ember.tables import prepare, vectorize
from producers.errors import InputError
from tests.support.ember_records import SIZE, archive, column, features, lines, record, saved, sha


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_archive_becomes_two_tables_in_time_order(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "_GROUP_ROWS", 64)
    late = [record(n, appeared="2018-02", label=n % 3 - 1) for n in range(300)]
    early = [record(n, appeared="2017-06", label=0) for n in range(300, 320)]
    members = {
        "e/test.jsonl": lines([*late, record(300, appeared="2018-02")]),
        "e/ember_model_2018.txt": b"tree\r\n",
        "e/train.jsonl": lines(early),
    }
    out = tmp_path / "out"
    summary = prepare([saved(tmp_path / "e.tar.bz2", archive(members))], out, train_size=100)

    train, stream = out / "train.parquet", out / "stream.parquet"
    numbers = sorted(range(300, 320), key=sha) + sorted(range(300), key=sha)
    assert column(train, "id") + column(stream, "id") == list(map(sha, numbers))
    assert [*features(train)[:, SIZE], *features(stream)[:, SIZE]] == numbers
    assert column(train, "label") + column(stream, "label") == [
        n % 3 - 1 if n < 300 else 0 for n in numbers
    ]
    assert sum(label >= 0 for label in column(train, "label")) == 100
    assert max(column(train, "time")) < min(column(stream, "time"))
    assert pq.read_schema(stream).types[1:] == [
        pa.timestamp("ms", "UTC"),
        pa.int8(),
        pa.list_(pa.float32(), 2381),
    ]
    assert b"boltzflow.synthetic" not in pq.read_schema(stream).metadata
    assert summary.dropped == {"repeated sha256": 1}
    assert summary.first_repeats == [f"{sha(300)} at {tmp_path}/e.tar.bz2: e/test.jsonl, line 301"]
    assert summary.tables[1].unlabelled == column(stream, "label").count(-1) > 0
    assert contents(out / "models") == {"ember_model_2018.txt": b"tree\r\n"}
    assert {path.name for path in out.iterdir()} == {"models", "train.parquet", "stream.parquet"}


def test_vectorize_keeps_file_order_and_repeats_in_version_1(tmp_path):
    old = [record(n, datadirectories=None, label=None) for n in (3, 1, 3)]
    out = tmp_path / "table.parquet"
    summary = vectorize([saved(tmp_path / "a.jsonl", lines(old))], out)
    assert features(out).shape == (3, 2351)
    assert features(out)[:, SIZE].tolist() == [3, 1, 3]
    assert column(out, "label") == [-1, -1, -1]
    assert summary.repeats == 1


def test_a_stream_alone_takes_an_older_training_table_away(tmp_path):
    saved(tmp_path / "out" / "train.parquet", b"old")
    prepare([saved(tmp_path / "a.jsonl", lines([record(0)]))], tmp_path / "out", train_size=0)
    assert list(contents(tmp_path / "out")) == ["stream.parquet"]


OLD = lines([record(9, datadirectories=None)])


@pytest.mark.parametrize(
    ("texts", "protocol", "message"),
    [
        ([lines([record(1)]) + OLD], "paper", r"0\.jsonl, line 2: feature version 1"),
        ([lines([record(1)]), b"\n" + OLD], "paper", r"1\.jsonl, line 2: feature version 1"),
        ([b"\n", b""], "paper", "no EMBER records"),
        ([lines([record(1, header_time="1992")])], "paper", "drops every.*before 2016: 1"),
        ([lines(map(record, (0, 2, 4)))], "first-sighting", "every labelled record is benign"),
    ],
    ids=["versions in a file", "versions in two", "empty", "all dropped", "one class"],
)
def test_a_refusal_leaves_the_old_tables(tmp_path, texts, protocol, message):
    sources = [saved(tmp_path / f"{n}.jsonl", text) for n, text in enumerate(texts)]
    saved(tmp_path / "out" / "stream.parquet", b"old")
    with pytest.raises(InputError, match=message):
        prepare(sources, tmp_path / "out", protocol)
    assert contents(tmp_path / "out") == {"stream.parquet": b"old"}


def test_vectorize_does_not_write_over_its_input(tmp_path):
    source = saved(tmp_path / "a.jsonl", lines([record(1)]))
    with pytest.raises(InputError, match=r"\.parquet"):
        vectorize([source], source)


def test_generated_records_are_repeatable_marked_and_of_real_size(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        generate(tmp_path / name, 401, seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")
    assert 5000 < sum(map(len, contents(tmp_path / "a").values())) / 401 < 10_000
    with pytest.raises(InputError, match="already exists"):
        generate(tmp_path / "a", 5)

    out = tmp_path / "table.parquet"
    summary = vectorize([saved(tmp_path / "real.jsonl", lines([record(1)])), tmp_path / "a"], out)
    assert (summary.records, summary.repeats) == (402, 0)
    assert pq.read_schema(out).metadata[b"boltzflow.synthetic"] == b"true"
    assert set(column(out, "label")) == {-1, 0, 1}
    assert np.isfinite(features(out)).all()

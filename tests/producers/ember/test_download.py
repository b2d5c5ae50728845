import bz2
import gzip
import lzma
import tarfile

import pytest

from producers.ember import download as module
from producers.ember.download import Download
from producers.ember.records import parse_lines
from producers.errors import InputError
from tests.support.ember_records import archive, lines, record, saved, sha

TEXT = lines(map(record, range(6)))
IDS = list(map(sha, range(6)))


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(module, "CHUNK_BYTES", 12_000)


def ids(download, advance=lambda size: None):
    return [
        each.sha256
        for file, line, text in download.chunks(2, advance)
        for _, each in parse_lines(text, file, line)
    ]


FORMS = {
    "crlf.jsonl": TEXT.replace(b"\n", b"\r\n"),
    "bom.jsonl": b"\xef\xbb\xbf" + TEXT,
    "blank-lines.jsonl": b"\n" + TEXT.replace(b"\n", b"\n \r\n\n"),
    "float-labels.jsonl": TEXT.replace(b'"label": 1,', b'"label": 1.0,'),
    "no-last-newline.txt": TEXT.rstrip(),
    "a.jsonl.gz": gzip.compress(TEXT),
    "a.jsonl.xz": lzma.compress(TEXT),
    "two-streams.jsonl.bz2": bz2.compress(TEXT[:9000]) + bz2.compress(TEXT[9000:]),
    "a.tar (1).bz2": archive({"ember/._a.jsonl": b"\0", "README": b"x", "ember/a.jsonl": TEXT}),
    "a.tgz": archive({"a.jsonl": TEXT}, "w:gz"),
    "a.tar": archive({"a.jsonl.gz": gzip.compress(TEXT)}, "w"),
    "b.tar": archive({"a.jsonl.bz2": bz2.compress(TEXT)}, "w"),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_records_and_full_progress(tmp_path, name):
    download, steps = Download([saved(tmp_path / name, FORMS[name])]), []
    assert ids(download, steps.append) == IDS
    assert sum(steps) == download.size == len(FORMS[name])


def test_a_folder_is_read_in_name_order_with_its_model(tmp_path):
    saved(tmp_path / "ember2018" / "b.jsonl.gz", gzip.compress(lines([record(6)])))
    saved(tmp_path / "ember2018" / "a.jsonl", TEXT)
    saved(tmp_path / "ember2018" / "X_train.dat", b"\0")
    saved(tmp_path / "ember2018" / "ember_model_2018.txt", b"tree\r\n")
    download = Download([tmp_path])
    assert ids(download) == [*IDS, sha(6)]
    assert download.model == b"tree\r\n"


def test_links_in_an_archive_are_not_followed_and_nothing_is_extracted(tmp_path):
    link = tarfile.TarInfo("link.jsonl")
    link.type, link.linkname = tarfile.SYMTYPE, str(saved(tmp_path / "other", TEXT))
    path = saved(tmp_path / "in" / "a.tar.bz2", archive({link: b"", "../escaped.jsonl": TEXT}))
    assert ids(Download([path])) == IDS
    assert {each.name for each in tmp_path.rglob("*")} == {"other", "in", "a.tar.bz2"}


@pytest.mark.parametrize("name", [name for name in FORMS if name.endswith(("z", "bz2"))])
@pytest.mark.parametrize("kept", [20, 1500, -3])
def test_a_cut_off_file_is_never_taken_for_whole(tmp_path, name, kept):
    with pytest.raises(InputError, match="cut off") as caught:
        ids(Download([saved(tmp_path / name, FORMS[name][:kept])]))
    assert str(caught.value).startswith(str(tmp_path / name))


def test_an_archive_cut_between_two_files_is_noticed(tmp_path):
    whole = archive({"a.jsonl": TEXT, "b.jsonl": TEXT}, "w")
    with pytest.raises(InputError, match=r"a\.jsonl, line 7: the file is cut off"):
        ids(Download([saved(tmp_path / "a.tar", whole[: whole.index(b"b.jsonl")])]))


def test_lines_are_counted_across_chunks_inside_an_archive(tmp_path):
    path = saved(tmp_path / "a.tar.bz2", archive({"ember/a.jsonl": TEXT + b"\n" + TEXT[:99]}))
    with pytest.raises(InputError, match=r"a\.tar\.bz2: ember/a\.jsonl, line 8: broken"):
        ids(Download([path]))


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "MAX_LINE_BYTES", 2**20)
    with pytest.raises(InputError, match="line 7: over 1 MB"):
        ids(Download([saved(tmp_path / "a.jsonl", TEXT + b"x" * 2**21)]))


def test_nothing_to_read(tmp_path):
    with pytest.raises(InputError, match=r"holds no \.jsonl"):
        Download([tmp_path])
    with pytest.raises(InputError, match="not a file or a folder"):
        Download([tmp_path / "missing"])

"""CSV and JSON Lines as people save them."""

import gzip
import json

import pytest

from producers.errors import InputError
from producers.tables import delimited, formats, json_lines
from producers.tables.chunks import FeatureSpec
from tests.support.tables import Row, rows_of

CLEAN = """\
id,key,time,label,size,entropy
007,münchen,2024-01-05T08:30:00Z,0,12345,0.25
a2,acme,2024-01-13T09:00:10Z,1,7,-1.5
a3,acme,2024-02-01T23:59:59Z,,2500000,
"""
HEADER, *LINES = CLEAN.splitlines(keepends=True)
ROWS = [
    Row("007", "münchen", 1704443400000, "0", 1704443400000, [12345, 0.25]),
    Row("a2", "acme", 1705136410000, "1", 1705136410000, [7, -1.5]),
    Row("a3", "acme", 1706831999000, None, 1706831999000, [2500000, None]),
]
SEMICOLONS = CLEAN.replace(",", ";")
SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("12345", "12.345"),
    "thousands commas": CLEAN.replace("12345", '"12,345"'),
    "title": "Verdicts, by week; draft\n\n" + CLEAN,
    "title in brackets": "[Export] verdicts\n" + CLEAN,
    "padded title": "Verdicts;;;;;\n;;;;;\n" + SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "header case": HEADER.upper() + "".join(LINES),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": HEADER + "\n,,,,,\n  \n".join(LINES) + "\n\n",
    "out of order": HEADER + "".join(reversed(LINES)),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "pandas index": "," + HEADER + "".join(f"{n},{line}" for n, line in enumerate(LINES)),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "true and false": CLEAN.replace("Z,0", "Z,FALSE").replace("Z,1", "Z,True"),
    "labels as floats": CLEAN.replace("Z,0", "Z,0.0").replace("Z,,", "Z,-1.0,"),
    "written blanks": CLEAN.replace("Z,,2500000,", "Z,NULL,2.5e6,N/A"),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "table"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize("form", SAVED)
def test_csv_gives_the_clean_rows(saved, form):
    assert rows_of(saved(SAVED[form])) == ROWS


def test_gzip_and_a_named_encoding(saved):
    assert rows_of(saved(gzip.compress(CLEAN.encode(), mtime=0))) == ROWS
    assert rows_of(saved(CLEAN.encode("cp1252")), encoding="cp1252") == ROWS
    assert rows_of(saved(CLEAN.encode("utf-16")), encoding="utf-16") == ROWS


@pytest.mark.parametrize(
    "features",
    [
        lambda size, entropy: {"size": size, "entropy": entropy},
        lambda size, entropy: {"size": str(size)} | ({"entropy": entropy} if entropy else {}),
        lambda size, entropy: {"features": [size, entropy]},
        lambda size, entropy: {"Features": [size, entropy or float("nan")]},
        lambda size, entropy: {"features": {"size": size, "entropy": entropy}},
    ],
)
def test_json_lines_give_the_clean_rows(saved, features):
    records = [
        {"id": row.id, "key": row.key, "time": row.time, "label": row.label and int(row.label)}
        | features(*row.numbers)
        for row in ROWS
    ]
    assert rows_of(saved("\r\n\n".join(map(json.dumps, records)))) == ROWS


def test_files_of_many_batches(saved, monkeypatch):
    monkeypatch.setattr(delimited, "_BATCH_CELLS", 6)
    monkeypatch.setattr(json_lines, "_BATCH_CHARACTERS", 1)
    assert rows_of(saved(SAVED["thousands points"])) == ROWS
    late_column = '{"label": 0, "a": 1}\n{"label": 1, "b": 2}\n'
    assert [row.numbers for row in rows_of(saved(late_column))] == [[1, None], [None, 2]]


def test_an_ambiguous_number_needs_the_setting(saved):
    path = saved("label;size\n0;1,234\n")
    with pytest.raises(
        InputError, match=r"row 1, column size: '1,234' is ambiguous.*table.decimal"
    ):
        rows_of(path)
    assert rows_of(path, decimal=".")[0].numbers == [1234]
    assert rows_of(path, decimal=",")[0].numbers == pytest.approx([1.234])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        (HEADER, "it has no rows"),
        (CLEAN + "a4,acme\n", "line 5 has 2 fields, but the header 6"),
        (CLEAN + "Total,,,,2512352,\n", "row 4, column time: it is empty"),
        (CLEAN.replace("a2", ""), "row 2, column id: it is empty"),
        (CLEAN.replace("a2", "a" * 1025), "longer than 1,024 characters"),
        (CLEAN.replace("12345", "#DIV/0!"), "column size holds numbers, but row 1 has '#DIV/0!'"),
        ("label,price\n0,$5\n1,$7\n", "column price holds numbers, but row 1 has '$5'"),
        (CLEAN.replace("entropy", "label"), "several columns are called label"),
        (CLEAN.replace("label", "lable"), "did you mean lable?"),
        ('size,label\n1,"0\n2,1\n3,0\n', "line 2 has a quote that is not closed"),
        ('size,label\n1,"0\n2,1\n3,"0\n', "line 2 has a quote that is not closed"),
        (CLEAN.encode("cp1252"), "set table.encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "compression is damaged or cut off"),
        (b"PK\x03\x04", "a spreadsheet"),
        (b"PAR1 and no more", "damaged or cut-off Parquet"),
        ('[{"label": 0}]', "one JSON array"),
        ('# exported\n{"label": 0, "a": 1}\n', "line 1 is not one JSON object"),
        ('{"label": 0, "a": 1}\n{"label": 0, "a', "line 2 is not one JSON object"),
        ('{"a": ' + "[" * 100_000, "line 1 is not one JSON object"),
        ('{"label": 0, "features": [1, 2]}\n{"features": [1]}', "it holds 1 numbers, not 2"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_refused_with_its_cause(saved, content, cause):
    path = saved(content)
    with pytest.raises(InputError) as refusal:
        rows_of(path)
    assert str(refusal.value).startswith(f"{path}: ")
    assert cause in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_an_endless_line_is_refused(saved, monkeypatch):
    monkeypatch.setattr(formats, "MAX_LINE_LENGTH", 40)
    with pytest.raises(InputError, match="a line of over 40 characters"):
        rows_of(saved(CLEAN))


def test_what_is_no_file(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        rows_of(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="it holds no table's files"):
        rows_of(tmp_path)


@pytest.mark.parametrize(
    "cells",
    [
        ["198.51.100.100", "198.51.100.101"],
        ["192.168.100.100", "192.168.100.200"],
        ["10.15.700", "2.10.100"],
        ["14.4", "15", "14.4.1", "16.1"],
    ],
)
@pytest.mark.parametrize(("rate", "more"), [("1.125", "2.250"), ("1,125", "2,25")])
def test_addresses_and_versions_are_text_and_leave_the_decimal_mark(saved, cells, rate, more):
    lines = (f"0;{cell};{more if at else rate}" for at, cell in enumerate(cells))
    rows = rows_of(saved("\n".join(["label;client;rate", *lines])))
    assert [row.numbers[1] for row in rows[:2]] == [1.125, 2.25]
    assert [row.numbers[0] for row in rows] == [sorted(cells).index(cell) for cell in cells]


def test_millions_with_points_are_still_numbers(saved):
    rows = rows_of(saved("label;size\n0;1.234.567\n1;1.234\n"))
    assert [row.numbers for row in rows] == [[1234567], [1234]]


def test_a_repeated_column_is_named_as_pandas_names_it(saved, caplog):
    path = saved("label, size, rate, size\n0,1,2,3\n")
    assert rows_of(path, ignore=("size",))[0].numbers == [2]
    assert "another column" not in caplog.text
    assert rows_of(path, FeatureSpec(2, ("size.1", "size")))[0].numbers == [3, 1]
    assert "another column called size is read as size.1" in caplog.text


def test_files_that_were_joined_with_their_headers(saved, caplog):
    assert rows_of(saved("".join(f"\ufeff{HEADER}{line}" for line in LINES))) == ROWS
    assert "rows that repeat the header are left out (2)" in caplog.text


@pytest.mark.parametrize(
    "columns",
    [
        ("id", "key", "time", "label", "size", "entropy"),
        ("id", "key", "time", "label", "..."),
        ("id", "key", "time", "...", "label", "size", "entropy"),
    ],
)
def test_a_file_without_a_header_takes_its_names_from_the_settings(saved, columns):
    path = saved("".join(LINES).replace(",", ";"))
    with pytest.raises(InputError, match=r"no header.*Name its 6 columns in table\.columns"):
        rows_of(path)
    assert rows_of(path, columns=columns) == ROWS
    with pytest.raises(InputError, match=r"it has 6 columns, but table\.columns names 2"):
        rows_of(path, columns=("size", "label"))


def test_numbered_columns_are_a_header(saved):
    assert rows_of(saved("0,1,label\n5,6,1\n"))[0].numbers == [5, 6]
    assert rows_of(saved("0,1,2\n5,6,1\n"), label="2")[0].numbers == [5, 6]
    assert rows_of(saved("0,1\n5,6\n"), label="")[0].numbers == [5, 6]


@pytest.mark.parametrize(
    ("header", "hint"),
    [("label_time,size", "it has label_time, size"), ("label_time,Class", r"did you mean Class\?")],
)
def test_the_hint_for_a_missing_label_is_no_other_role(saved, header, hint):
    with pytest.raises(InputError, match=f"no column is called label; {hint}.*--labels FILE"):
        rows_of(saved(f"{header}\n2024-01-01,1\n"))

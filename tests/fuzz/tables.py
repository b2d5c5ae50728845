"""Damaged tables in CSV, JSON Lines and Parquet, read to the end of their timeline."""

import csv
import datetime as dt
import decimal
import gzip
import io
import json
import zipfile
from contextlib import chdir

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from producers.messages.times import EARLIEST, LATEST
from producers.tables.reader import FeatureSpec, open_table
from producers.tables.settings import TableSettings
from producers.tables.timeline import timeline
from tests.fuzz.damage import NUMBERS, WORDS, damaged_bytes, damaged_text, damaged_value, repeatedly

_ROWS = 8
_START = dt.datetime(2024, 3, 13, 12)
_TIMES = [
    dt.datetime.isoformat,
    lambda time: f"{time.isoformat()}+02:00",
    lambda time: f"{time:%d/%m/%Y %H:%M}",
    lambda time: f"{time:%b %d, %Y %I:%M %p}",
    lambda time: (time - _START).total_seconds() * 1000 + 1.7e12,
    lambda time: int((time - _START).total_seconds() * 1000) + 1_700_000_000_000,
]
_SETTINGS = [
    *[{}] * 8,
    *({"time_unit": unit} for unit in ("s", "ns", "spreadsheet")),
    *({"date_format": form} for form in ("day-first", "%d/%m/%Y %H:%M")),
    {"decimal": ","},
    {"encoding": "latin-1"},
    {"context": "key", "key": "", "shards": 2},
    {"columns": ["id", "key", "time", "label", "..."]},
    {"label_values": {"0": "", "*": "a"}},
]
_WANTED = FeatureSpec(3, ("amount", "age", "shop"), {2: ("a", "b")})
_ODD_COLUMNS = [
    *(pa.array([value, 1] * 4, pa.int64()) for value in (2**63 - 1, -(2**63), None)),
    *(pa.array([value, 1.0] * 4) for value in (float("nan"), float("inf"), 1e308)),
    *(
        pa.array([value, 1] * 4).cast(pa.timestamp(unit, zone))
        for value in (2**62, -(2**62), None)
        for unit, zone in (("ms", None), ("ns", "UTC"), ("us", "No/Where"))
    ),
    *(pa.array([value] * _ROWS) for value in (None, True, b"\xff", "", [], [None], [[1.0]], ["a"])),
    *(pa.array([value] * _ROWS) for value in ({"a": 1}, dt.time(1), dt.timedelta(1), dt.date.max)),
    pa.array([decimal.Decimal(10**30)] * _ROWS),
    pa.array([2**64 - 1] * _ROWS, pa.uint64()),
    pa.array([2**31 - 1] * _ROWS, pa.int32()).cast(pa.date32()),
    pa.array([[0.5], [0.5, 0.5], None, []] * 2),
    pa.array([[("a", 1)]] * _ROWS, pa.map_(pa.string(), pa.int64())),
    pa.array(["a", None] * 4).dictionary_encode(),
    *(
        pa.array([{"type": 0, "size": size, "indices": indices, "values": [1.0]}] * _ROWS)
        for size, indices in ((3, [2]), (-1, [0]), (3, [None]), (3, None), ("a", ["b"]))
    ),
    pa.array(np.ones(_ROWS, np.float16)),
]


class Tables:
    def __init__(self, folder):
        pass

    def write(self, random, folder):
        write = random.choice([_csv, _json_lines, _parquet])
        rows, other = (_rows(random, write is _parquet) for _ in range(2))
        data, settings = write(random, rows), random.choice(_SETTINGS)
        form = random.choice(["file"] * 4 + ["parts", "zip", "label_file", "join"])
        if form == "parts":
            (folder / "table" / "day=1").mkdir(parents=True)
            (folder / "table" / "day=1" / "part").write_bytes(data)
            (folder / "table" / "part").write_bytes(write(random, other))
        else:
            (folder / "table").write_bytes(_zipped(random, data) if form == "zip" else data)
        if form in ("label_file", "join"):
            (folder / "second").write_bytes(write(random, other))
            settings = settings | {form: ["second"] if form == "join" else "second"}
        (folder / "settings.json").write_text(json.dumps(settings))
        if rows[0].keys() & {"amount", "features"} and random.random() < 0.4:
            (folder / "for-models").touch()

    def read(self, folder):
        wanted = _WANTED if (folder / "for-models").exists() else None
        settings = msgspec.json.decode((folder / "settings.json").read_bytes(), type=TableSettings)
        with chdir(folder), open_table("table", settings, wanted) as table:
            times = []
            for events in (batch.events for batch in timeline(table)):
                times += events.times.tolist()
                numbers = events.scores if events.features is None else events.features
                assert not events.ids or numbers.shape == (
                    len(events.ids),
                    table.width or table.score_width,
                )
        assert len(times) == table.rows
        assert times == sorted(times)
        assert EARLIEST <= times[0] <= times[-1] <= LATEST


def _rows(random, typed):
    spell = random.choice(_TIMES + [lambda time: time] * (3 * typed))
    numbers = random.choice(
        [
            lambda n: {"amount": 1.5 * n, "age": n or None, "shop": "ab"[n % 2]},
            lambda n: {"features": {"amount": 1.5 * n, "age": n, "shop": "a"}},
            lambda n: {"features": [1.5 * n, 2.0, 0.0]},
            lambda n: {"features": {"type": 0, "size": 3, "indices": [n % 3], "values": [1.5]}},
            lambda n: {"amount": 1.5, "age": n, "shop": "a", "scores": [n / 10] if n else None},
            lambda n: {"scores": [n / 10, 0.5]},
            lambda n: {"scores": n / 10},
        ]
    )
    return [
        {"id": f"e{n}", "key": "k", "time": spell(time), "label": n % 2}
        | {"label_time": spell(time + dt.timedelta(1))}
        | numbers(n)
        for n in range(_ROWS)
        for time in [_START + dt.timedelta(hours=random.randrange(48))]
    ]


def _csv(random, rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), delimiter=random.choice(",;\t"))
    writer.writeheader()
    writer.writerows(_with_odd_cells(random, rows))
    return _damaged_file(random, text.getvalue())


def _json_lines(random, rows):
    return _damaged_file(random, "\n".join(map(json.dumps, _with_odd_cells(random, rows))))


def _with_odd_cells(random, rows):
    name = random.choice(list(rows[0]))
    for row in random.sample(rows, random.choice([0, 1, 1, _ROWS])):
        word = random.choice(NUMBERS + WORDS).decode(errors="replace")
        text = damaged_text(random, json.dumps(row[name]).strip('"').encode()).decode(
            errors="ignore"
        )
        row[name] = random.choice([damaged_value(random, row[name]), word, text])
    return rows


def _damaged_file(random, text):
    data, draw = text.encode(errors="surrogatepass"), random.random()
    if draw < 0.05:
        return damaged_bytes(random, gzip.compress(data, mtime=0))
    return repeatedly(damaged_text, random, data) if draw < 0.5 else data


def _zipped(random, data):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("data/table"), data, zipfile.ZIP_DEFLATED)
    return damaged_bytes(random, file.getvalue()) if random.random() < 0.7 else file.getvalue()


def _parquet(random, rows):
    table, sound = pa.Table.from_pylist(rows), random.random() < 0.5
    if sound:
        at = random.randrange(table.num_columns)
        text = random.choice(NUMBERS + WORDS).decode(errors="replace")
        column = random.choice([*_ODD_COLUMNS, *[pa.array([text] * _ROWS)] * 8])
        name = table.column_names[at if random.random() < 0.9 else 0]
        table = table.set_column(at, name, column)
    file = io.BytesIO()
    compression, schema = random.choice(["none", "snappy"]), random.random() < 0.5
    pq.write_table(
        table, file, random.choice([3, _ROWS]), compression=compression, store_schema=schema
    )
    return file.getvalue() if sound else repeatedly(damaged_bytes, random, file.getvalue())

"""EMBER at scale, on synthetic records.

    python benchmarks/ember.py speed [RECORDS.jsonl]
    python benchmarks/ember.py scale [--records 100000 1000000] [--archive] [--folder DIR]

`speed` compares vectorising with a plain version, and `scale` measures whole commands. A million
records need 15 GB of disk, which is freed at the end.
"""

import argparse
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import pyarrow.parquet as pq
from sklearn.feature_extraction import FeatureHasher

from producers.ember.generator import generate
from producers.ember.packing import pack, unpack
from producers.ember.records import WIDTHS

GENERAL = (
    *("size", "vsize", "has_debug", "exports", "imports", "has_relocations", "has_resources"),
    *("has_signature", "has_tls", "symbols"),
)


def plain_vector(record):
    """The obvious way, with a `FeatureHasher` per group. The tests use it as their reference."""

    def tokens(size, items):
        return FeatureHasher(size, input_type="string").transform([list(items)]).toarray()[0]

    def pairs(size, items):
        return FeatureHasher(size, input_type="pair").transform([list(items)]).toarray()[0]

    def shares(counts):
        counts = np.array(counts, np.float32)
        with np.errstate(invalid="ignore"):
            return counts / counts.sum()

    strings, imports = record["strings"], record["imports"]
    coff, optional = record["header"]["coff"], record["header"]["optional"]
    entry, sections = record["section"]["entry"], record["section"]["sections"]
    parts = [
        shares(record["histogram"]),
        shares(record["byteentropy"]),
        [strings[name] for name in ("numstrings", "avlength", "printables")],
        np.array(strings["printabledist"]) / (strings["printables"] or 1),
        [strings[name] for name in ("entropy", "paths", "urls", "registry", "MZ")],
        [record["general"][name] for name in GENERAL],
        [coff["timestamp"]],
        tokens(10, [coff["machine"]]),
        tokens(10, coff["characteristics"]),
        tokens(10, [optional["subsystem"]]),
        tokens(10, optional["dll_characteristics"]),
        tokens(10, [optional["magic"]]),
        [
            optional[f"{part}_{kind}_version"]
            for kind in ("image", "linker", "operating_system", "subsystem")
            for part in ("major", "minor")
        ],
        [optional[f"sizeof_{name}"] for name in ("code", "headers", "heap_commit")],
        [
            len(sections),
            sum(section["size"] == 0 for section in sections),
            sum(section["name"] == "" for section in sections),
            sum({"MEM_READ", "MEM_EXECUTE"} <= set(section["props"]) for section in sections),
            sum("MEM_WRITE" in section["props"] for section in sections),
        ],
        *(
            pairs(50, ((section["name"], section[value]) for section in sections))
            for value in ("size", "entropy", "vsize")
        ),
        tokens(50, entry),
        tokens(50, (prop for each in sections if each["name"] == entry for prop in each["props"])),
        tokens(256, {library.lower() for library in imports}),
        tokens(1024, (f"{each.lower()}:{name}" for each in imports for name in imports[each])),
        tokens(128, record["exports"]),
    ]
    if "datadirectories" in record:
        extents = np.zeros((15, 2))
        for row, directory in enumerate(record["datadirectories"][:15]):
            extents[row] = directory["size"], directory["virtual_address"]
        parts.append(extents.ravel())
    return np.concatenate([np.array(part, np.float64) for part in parts]).astype(np.float32)


def speed(file, rounds=15, per_round=140):
    """From lines of JSON to vectors. Our side also builds its index and packs the vectors."""
    with tempfile.TemporaryDirectory() as folder:
        if file is None:
            generate(Path(folder), 5 * rounds * per_round)
            file = Path(folder, "test_features.jsonl")
        with file.open("rb") as stream:
            lines = stream.readlines(rounds * 2**21)
    seconds = {"plain": [], "ours": []}
    for start in range(0, rounds * per_round, per_round):
        # About a megabyte, as `prepare` hands to a worker.
        chunk = [lines[(start + row) % len(lines)] for row in range(per_round)]
        began = time.process_time()
        expected = [plain_vector(json.loads(line)) for line in chunk]
        between = time.process_time()
        packed = pack(str(file), 1, b"".join(chunk))
        seconds["ours"].append(time.process_time() - between)
        seconds["plain"].append(between - began)
        rows = list(map(io.BytesIO(packed.content).read, packed.entries["bytes"]))
        np.testing.assert_array_equal(unpack(rows, WIDTHS[packed.version]), expected)
    for side, times in seconds.items():
        print(f"{side:6}{1e6 * statistics.median(times) / per_round:8,.0f} µs of CPU a record")
    ratio = np.median(np.divide(seconds["plain"], seconds["ours"]))
    print(f"{ratio:.1f} times as fast, with the same vectors")


def measure(title, records, *arguments):
    """Memory is the sum over the command's processes, which counts shared pages in each."""
    began, peak = time.monotonic(), 0
    command = [sys.executable, "-m", "flows", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        listing = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,rss="], text=True)
        rows = (list(map(int, line.split())) for line in listing.splitlines())
        peak = max(peak, sum(1024 * row[2] for row in rows if process.pid in row[:2]))
        time.sleep(0.5)
    _, status, usage = ended
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{title} failed")
    # Sampling can miss a short peak; the kernel knows that of the largest process.
    peak = max(peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    wall, cpu = time.monotonic() - began, usage.ru_utime + usage.ru_stime
    print(f"{title:10}{records:>11,}{wall:9.0f}{cpu:9.0f}{peak / 1e6:9,.0f}", flush=True)


def train_light_models(table, out):
    """Small models, so that the figures are about the table and the engine."""
    file = pq.ParquetFile(table)
    rows = file.read_row_groups(range(file.num_row_groups)[-2:])
    features = np.stack(rows["features"].to_numpy())
    labels = rows["label"].to_numpy()
    out.mkdir()
    for seed in range(3):
        options = {"objective": "binary", "num_leaves": 16, "max_bin": 15, "verbose": -1}
        data = lightgbm.Dataset(features[labels >= 0], labels[labels >= 0])
        booster = lightgbm.train(options | {"feature_fraction": 0.3, "seed": seed}, data, 30)
        booster.save_model(out / f"light{seed}.txt")


def scale(sizes, archive, parent):
    print(f"{'':10}{'records':>11}{'wall s':>9}{'CPU s':>9}{'peak MB':>9}")
    with tempfile.TemporaryDirectory(prefix="ember-benchmark-", dir=parent) as name:
        models = Path(name, "models")
        for records in sorted(sizes):
            work = Path(name, str(records))
            source, tables = work / ("raw.tar.bz2" if archive else "raw"), work / "tables"
            measure("generate", records, "ember", "generate", "--records", records, "--out", source)
            # A tenth trains at every size, so that the stream grows in proportion.
            prepare = ("ember", "prepare", source, "--train-size", records // 10, "--out", tables)
            measure("prepare", records, *prepare)
            stream = tables / "stream.parquet"
            backtest = ("--models", models, "--label-delay", "7d", "--out", work / "backtest")
            if not models.exists():
                train_light_models(tables / "train.parquet", models)
                # Unmeasured, as the first run compiles the learners.
                warm_up = [sys.executable, "-m", "flows", "backtest", tables / "train.parquet"]
                subprocess.run([*warm_up, *backtest], check=True, stdout=subprocess.DEVNULL)
            measure("backtest", pq.read_metadata(stream).num_rows, "backtest", stream, *backtest)
            shutil.rmtree(work)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("speed").add_argument("file", type=Path, nargs="?")
    scaling = commands.add_parser("scale")
    scaling.add_argument("--records", type=int, nargs="+", default=[100_000, 1_000_000])
    scaling.add_argument("--archive", action="store_true", help="start from a .tar.bz2")
    scaling.add_argument("--folder", type=Path, default=Path(), help="where to work")
    arguments = parser.parse_args()
    if arguments.command == "speed":
        speed(arguments.file)
    else:
        scale(arguments.records, arguments.archive, arguments.folder)


if __name__ == "__main__":
    main()

"""EMBER at scale, on synthetic records.

    python -m benchmarks.ember speed [RECORDS.jsonl]
    python -m benchmarks.ember scale [--records 100000 1000000] [--archive] [--folder DIR]

`speed` compares vectorising with a plain version, and `scale` measures whole commands. A million
records need 15 GB of disk, which is freed at the end.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import lightgbm
import numpy as np
import pyarrow.parquet as pq
from sklearn.feature_extraction import FeatureHasher

from producers.ember.download import CHUNK_BYTES
from producers.ember.generator import generate
from producers.ember.packing import pack
from producers.ember.records import parse_lines
from producers.ember.vectors import Vectors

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


def our_vectors(text):
    vectors = Vectors()
    for _, record in parse_lines(text, "records", 1):
        vectors.add(record)
    return vectors.rows()


def speed(file, rounds=40):
    """From lines of JSON to vectors, in chunks such as `prepare` hands to a worker."""
    with tempfile.TemporaryDirectory() as folder:
        if file is None:
            generate(Path(folder), 14_000)
            file = Path(folder, "test_features.jsonl")
        with file.open("rb") as stream:
            lines = stream.readlines(rounds * CHUNK_BYTES)
    per_round = 1 + CHUNK_BYTES * len(lines) // sum(map(len, lines))
    ways = {
        "plain": lambda text: [plain_vector(json.loads(line)) for line in text.splitlines()],
        "ours": our_vectors,
        "ours, indexed and packed for the disk": lambda text: pack("records", 1, text),
    }
    seconds, results = {way: [] for way in ways}, {}
    for start in range(0, rounds * per_round, per_round):
        text = b"".join(lines[(start + row) % len(lines)] for row in range(per_round))
        for way, vectorize in ways.items():
            began = time.process_time()
            results[way] = vectorize(text)
            seconds[way].append(time.process_time() - began)
        np.testing.assert_array_equal(results["ours"], results["plain"])
    for way, times in seconds.items():
        each = 1e6 * statistics.median(times) / per_round
        ratio = np.median(np.divide(seconds["plain"], times))
        print(f"{way:38}{each:7,.0f} µs of CPU a record {ratio:5.1f} times as fast")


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
            generate(source, records)
            # A tenth trains at every size, so that the stream grows in proportion.
            prepare = ("ember", "prepare", source, "--train-size", records // 10, "--out", tables)
            measure("prepare", records, *prepare)
            stream = tables / "stream.parquet"
            backtest = ("--models", models, "--label-delay", "7d", "--out", work / "backtest")
            if not models.exists():
                # In another process, as a command inherits this one's peak of memory.
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    pool.submit(train_light_models, tables / "train.parquet", models).result()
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
    scaling.add_argument("--records", type=int, nargs="+", default=[100_000])
    scaling.add_argument("--archive", action="store_true", help="start from a .tar.bz2")
    scaling.add_argument("--folder", type=Path, default=Path(), help="where to work")
    arguments = parser.parse_args()
    if arguments.command == "speed":
        speed(arguments.file)
    else:
        scale(arguments.records, arguments.archive, arguments.folder)


if __name__ == "__main__":
    main()

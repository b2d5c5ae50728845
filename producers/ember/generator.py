"""Write a synthetic download, laid out like EMBER 2018's."""

import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
import numpy as np

from producers.ember.families import Population
from producers.ember.output import staged
from producers.ember.synthetic_records import synthetic_records
from producers.errors import InputError

FOLDER_NAME = "ember2018-synthetic"

_BATCH = 256


class _Month(NamedTuple):
    file: str
    name: str
    share: float
    malicious: float
    unlabelled: float


# As in the real one: a benign-only start, and no unlabelled records in the last two months.
_MONTHS = (
    *(_Month("train_features_0", f"2017-{month}", 0.025, 0, 0) for month in (11, 12)),
    *(
        _Month(f"train_features_{(month + 1) // 2}", f"2018-{month:02}", 0.075, 0.55, 0.27)
        for month in range(1, 11)
    ),
    *(_Month("test_features", f"2018-{month}", 0.1, 0.5, 0) for month in (11, 12)),
)


def generate(
    out: Path, records: int, seed: int = 0, advance: Callable[[int], None] = lambda records: None
) -> None:
    """`out` is a new or empty folder, or a new archive if its name ends in .tar.bz2."""
    if out.is_file() or (out.is_dir() and any(out.glob("[!.]*"))):
        # It may be the real download.
        raise InputError(f"{out} already exists; remove it or name another place")
    files = _files(records, seed, advance)
    if out.name.endswith(".tar.bz2"):
        with staged(out) as partial, tarfile.open(partial, "w:bz2") as archive:
            for name, texts in files:
                # A member's size goes before its content.
                with tempfile.TemporaryFile(dir=out.parent) as content:
                    content.writelines(texts)
                    _add(archive, f"{FOLDER_NAME}/{name}", content)
    elif {".tar", ".tgz", ".bz2", ".gz", ".zip", ".jsonl"} & set(out.suffixes):
        raise InputError(f"--out {out}: name a folder, or an archive ending in .tar.bz2")
    else:
        with ExitStack() as stack:
            for name, texts in files:
                with stack.enter_context(staged(out / name)).open("wb") as file:
                    file.writelines(texts)


def _add(archive: tarfile.TarFile, name: str, content: IO[bytes]) -> None:
    member = tarfile.TarInfo(name)
    member.size = content.tell()
    content.seek(0)
    archive.addfile(member, content)


def _files(
    records: int, seed: int, advance: Callable[[int], None]
) -> Iterator[tuple[str, Iterator[bytes]]]:
    random = np.random.default_rng(seed)
    population, encoder = Population(random), msgspec.json.Encoder()
    ends = np.rint(records * np.cumsum([month.share for month in _MONTHS])).astype(int)
    counts = dict(zip(_MONTHS, np.diff(ends, prepend=0).tolist(), strict=True))

    def texts(months: Iterator[_Month]) -> Iterator[bytes]:
        for month in months:
            population.next_month()
            for start in range(0, counts[month], _BATCH):
                count = min(_BATCH, counts[month] - start)
                yield encoder.encode_lines(
                    synthetic_records(
                        random, population, month.name, count, month.malicious, month.unlabelled
                    )
                )
                advance(count)

    for name, months in groupby(_MONTHS, lambda month: month.file):
        yield f"{name}.jsonl", texts(months)

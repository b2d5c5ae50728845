"""A download to tables: one in file order, or a training table and a stream in time order."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from producers.ember import order
from producers.ember.download import MODEL_NAME, Download
from producers.ember.output import staged, write_table
from producers.ember.spill import Spill, spilled
from producers.errors import InputError
from producers.progress import ProgressBar, silent

TRAIN_NAME = "train.parquet"
STREAM_NAME = "stream.parquet"

_REPEATS_NAMED = 5


class TableSummary:
    """One written table's label counts and time range."""

    def __init__(self, path: Path, labels: NDArray[np.int8], times: order.Ints) -> None:
        self.path, self.rows = path, len(labels)
        self.unlabelled, self.benign, self.malicious = np.bincount(labels + 1, minlength=3).tolist()
        self.first_time, self.last_time = int(times.min()), int(times.max())


class Summary:
    """What a conversion read, dropped and wrote."""

    def __init__(self, spill: Spill, repeats: order.Ints, dropped: dict[str, int]) -> None:
        self.records, self.version, self.width = len(spill.index), spill.version, spill.width
        self.synthetic = bool(spill.index["synthetic"].any())
        self.repeats = len(repeats)
        self.first_repeats = [
            f"{spill.index['id'][position].decode()} at {spill.place(position)}"
            for position in repeats[:_REPEATS_NAMED]
        ]
        self.dropped = dropped
        self.tables: list[TableSummary] = []
        self.model: Path | None = None


def vectorize(sources: Sequence[Path], out: Path, progress: ProgressBar = silent) -> Summary:
    """Every record, repeats included, timed at the start of the month in which it appeared."""
    if out.suffix.lower() != ".parquet" or out.is_dir():
        raise InputError(f"--out {out}: the table is Parquet, so name a file ending in .parquet")
    with _read(Download(sources), out.parent, progress) as spill:
        positions, times = np.arange(len(spill.index)), order.milliseconds(spill.index["appeared"])
        summary = Summary(spill, order.distinct(spill.index).repeats, {})
        with staged(out) as partial, progress("Writing", len(positions)) as advance:
            write_table(partial, spill, positions, times, "file", advance)
        summary.tables.append(TableSummary(out, spill.index["label"], times))
        return summary


def prepare(
    sources: Sequence[Path],
    out: Path,
    protocol: str = "first-sighting",
    train_size: int | None = None,
    progress: ProgressBar = silent,
) -> Summary:
    """`train_size` counts labelled records. With 0, everything is streamed."""
    if protocol not in order.PROTOCOLS:
        raise InputError(f"no protocol is named {protocol!r}; use {' or '.join(order.PROTOCOLS)}")
    download = Download(sources)
    with _read(download, out, progress) as spill:
        kept, repeats = order.distinct(spill.index)
        positions, times, filtered = order.PROTOCOLS[protocol](spill.index, kept)
        dropped = {"repeated sha256": len(repeats), **filtered}
        if not len(positions):
            causes = "; ".join(f"{name}: {count:,}" for name, count in dropped.items() if count)
            raise InputError(f"the {protocol} protocol drops every record ({causes})")
        labels = spill.index["label"][positions]
        if train_size is None:
            train_size = order.default_train_size(labels, protocol)
        cut = order.training_rows(labels, train_size)
        parts = {out / STREAM_NAME: slice(cut, None)}
        if cut:
            parts[out / TRAIN_NAME] = slice(cut)
        summary = Summary(spill, repeats, dropped)
        with ExitStack() as files, progress("Writing", len(positions)) as advance:
            for path, rows in parts.items():
                partial = files.enter_context(staged(path))
                write_table(partial, spill, positions[rows], times[rows], protocol, advance)
            if download.model is not None:
                summary.model = out / "models" / MODEL_NAME
                files.enter_context(staged(summary.model)).write_bytes(download.model)
            # The stream appears last. With the old tables gone first, no kill can pair it with
            # another run's training table.
            for name in (STREAM_NAME, TRAIN_NAME):
                (out / name).unlink(missing_ok=True)
        for path, rows in reversed(parts.items()):
            summary.tables.append(TableSummary(path, labels[rows], times[rows]))
        return summary


@contextmanager
def _read(download: Download, folder: Path, progress: ProgressBar) -> Iterator[Spill]:
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with progress("Vectorising (bytes)", download.size) as advance:
            spill = stack.enter_context(spilled(download, folder, advance))
        yield spill

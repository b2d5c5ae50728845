"""Labelled events as a table that `train` reads."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flows.errors import JobError
from learners.arrays import Reals
from learners.engine.hashing import key_and_id
from learners.features import FeatureSet, union
from learners.retraining.examples import Block, ExampleReader
from producers.messages.times import EARLIEST, LATEST
from producers.tables.columns import loose_name
from producers.tables.reader import CLASSES_KEY

_TIME = pa.timestamp("ms", "UTC")


class Exported(NamedTuple):
    """How many events were written, and how many left out as not mature."""

    events: int
    immature: int
    renamed: dict[str, str]
    """By role, the columns that gave way to a feature of their name."""


def export_examples(
    readers: Sequence[ExampleReader], labels: Sequence[str], out: Path, *, immature: bool
) -> Exported:
    """As Parquet, partition by partition. The file is whole, or as it was."""
    if out.suffix.lower() not in (".parquet", ".pq"):
        raise JobError(
            f"the export is Parquet, so name it so, such as {out.stem or 'labels'}.parquet"
        )
    if not readers:
        raise JobError("no features have been kept; run with --retrain or --keep-features")
    chosen = [one.final[one.is_mature | immature] for one in readers]
    events, labelled = sum(map(len, chosen)), sum(len(one.final) for one in readers)
    if not events:
        cause = "are not mature; add --immature" if labelled else "have had their label yet"
        raise JobError(f"{f'all {labelled:,}' if labelled else 'no'} kept events {cause}")
    pairs = list(zip(readers, chosen, strict=True))
    features = _all_features(pairs)
    taken = set(map(loose_name, features.names or ()))
    roles = "id", "key", "time", "label", "label_time", "label_weight"
    renamed = {role: f"boltzflow_{role}" for role in roles if loose_name(role) in taken}
    names = [renamed.get(role, role) for role in roles]

    def blocks() -> Iterator[tuple[Block, Reals]]:
        return (
            (block, block.features(features)) for one, own in pairs for block in one.blocks(own)
        )

    # A first pass, since all of a file's batches have one type.
    kind = np.float64 if any(rows.dtype == np.float64 for _, rows in blocks()) else np.float32
    batches = (
        _batch(block, rows.astype(kind), features, labels, names) for block, rows in blocks()
    )
    _write(out, batches, labels)
    return Exported(events, labelled - events, renamed)


def _all_features(pairs: list[tuple[ExampleReader, np.ndarray]]) -> FeatureSet:
    """The newest models' come first. One is missing where the models of the time lacked it."""
    used = [
        features
        for reader, examples in pairs
        for code, features in reversed(reader.feature_sets.items())
        if (examples["feature_set"] == code).any()
    ]
    return union([one for one in used if one.names or one.fits(used[0])])


def _batch(
    block: Block, rows: Reals, features: FeatureSet, labels: Sequence[str], names: list[str]
) -> pa.RecordBatch:
    examples, (keys, ids) = block.examples, zip(*map(key_and_id, block.names), strict=True)
    columns = [
        pa.array(ids, pa.string()),
        pa.array(keys, pa.string()),
        pa.array(examples["event_time"], _TIME),
        pa.array(labels, pa.string()).take(examples["label"].copy()),
        pa.array(examples["label_time"].clip(EARLIEST, LATEST), _TIME),
        pa.array(examples["weight"]),
    ]
    if not features.names:
        packed = pa.FixedSizeListArray.from_arrays(rows.ravel(), features.width)
        return pa.record_batch([*columns, packed], [*names, "features"])
    by_column = enumerate(np.ascontiguousarray(rows.T))
    columns += [_column(values, features.categories.get(at)) for at, values in by_column]
    return pa.record_batch(columns, [*names, *features.names])


def _column(values: Reals, categories: Sequence[str] | None) -> pa.Array:
    if not categories:
        return pa.array(values, from_pandas=True)
    known = (values > -1) & (values < len(categories))
    codes = pa.array(np.where(known, values, 0).astype(np.int32), mask=~known)
    return pa.DictionaryArray.from_arrays(codes, pa.array(categories, pa.string()))


def _write(out: Path, batches: Iterator[pa.RecordBatch], labels: Sequence[str]) -> None:
    first = next(batches)
    schema = first.schema.with_metadata({CLASSES_KEY: json.dumps(list(labels))})
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=out.parent) as staging:
        with pq.ParquetWriter(Path(staging, "table"), schema, compression="zstd") as writer:
            writer.write_batch(first)
            for batch in batches:
                writer.write_batch(batch)
        Path(staging, "table").chmod(0o600)
        Path(staging, "table").replace(out)

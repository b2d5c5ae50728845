from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from producers.tables import reader, scan
from producers.tables.settings import TableSettings
from producers.tables.sorting import sorted_by_time


@given(st.integers(1, 300), st.sampled_from([1, 5, 10**9]), st.integers(500, 20_000))
def test_the_sort_is_stable_whatever_fits_in_memory(rows, span, run_bytes):
    times = np.random.default_rng(rows).integers(span, size=rows)
    batches = pa.table({"time": times, "row": np.arange(rows)}).to_batches(50)
    ordered = pa.Table.from_batches(sorted_by_time(batches, run_bytes))
    assert ordered["row"].to_pylist() == np.argsort(times, kind="stable").tolist()


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_table_many_times_its_allowance_streams_through(tmp_path, monkeypatch, shuffled):
    rows, width, allowance = 10_000, 800, 2 << 20
    monkeypatch.setattr(scan, "_MAX_NUMBERS", 100_000)
    monkeypatch.setattr(reader, "sorted_by_time", partial(sorted_by_time, run_bytes=allowance))
    times = np.random.default_rng(0).permutation(rows) if shuffled else np.arange(rows)
    values = np.repeat(times.astype(np.float32), width)
    features = pa.FixedSizeListArray.from_arrays(values, width)
    # One row group, which a reader could be tempted to load whole.
    pq.write_table(pa.table({"time": times, "features": features}), tmp_path / "t")
    before, most, seen = pa.total_allocated_bytes(), 0, 0
    with reader.open_table(tmp_path / "t", TableSettings(label="")) as table:
        for chunk in table.chunks():
            expected = np.arange(seen, seen + len(chunk))
            assert (chunk.times == expected).all()
            assert (chunk.features == expected[:, None]).all()
            seen, most = seen + len(chunk), max(most, pa.total_allocated_bytes() - before)
    assert seen == rows
    assert most < 3 * allowance < values.nbytes / 5

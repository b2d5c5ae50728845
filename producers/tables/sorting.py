"""A stable sort by time of more rows than fit in memory."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc

from producers.tables.spool import Spool

RUN_BYTES = 96 << 20
_BLOCKS_PER_RUN = 384


def sorted_by_time(
    batches: Iterable[pa.RecordBatch], run_bytes: int = RUN_BYTES
) -> Iterator[pa.RecordBatch]:
    """Order by the columns `time`, then `row`.

    Sorted runs are spooled in small blocks, which are read back in the order of their first rows.
    Whatever precedes the next unread block is final, so at most a block per run stays in memory.
    """
    with closing(Spool()) as spool:
        blocks = []
        for run in _gathered(batches, run_bytes):
            ordered = _ordered(run)
            step = max(1, len(ordered) * run_bytes // ordered.nbytes // _BLOCKS_PER_RUN)
            for start in range(0, len(ordered), step):
                block = ordered.slice(start, step)
                blocks.append((block["time"][0].as_py(), block["row"][0].as_py(), len(spool)))
                spool.append(block)
        blocks.sort()
        held: list[pa.RecordBatch] = []
        group = _BLOCKS_PER_RUN // 3
        for start in range(0, len(blocks), group):
            held += [spool.read(index) for _, _, index in blocks[start : start + group]]
            ordered = _ordered(held)
            final = len(ordered)
            if start + group < len(blocks):
                time, row, _ = blocks[start + group]
                tied = pc.and_(pc.equal(ordered["time"], time), pc.less(ordered["row"], row))
                final = pc.or_(pc.less(ordered["time"], time), tied).true_count
            yield ordered.slice(0, final)
            held = [ordered.slice(final)]


def _gathered(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[list[pa.RecordBatch]]:
    run, used = [], 0
    for batch in batches:
        run.append(batch)
        used += batch.nbytes
        if used >= size:
            yield run
            run, used = [], 0
    if used:
        yield run


def _ordered(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Empties the list, to free its memory before the sorted copy is made."""
    joined = pa.concat_batches(batches)
    batches.clear()
    return joined.sort_by([("time", "ascending"), ("row", "ascending")])

"""One core for the flow that is measured, and the others for the broker and the sender."""

import ctypes
import os
import sys
import time
from contextlib import contextmanager

_ALL = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
FLOW, OTHERS = _ALL[-1:], _ALL[:-1] or _ALL


@contextmanager
def on(cores):
    """Pins this thread meanwhile, and for good the threads and processes that it starts."""
    if not _ALL:
        sys.exit("This benchmark pins and inspects processes, for which it needs Linux.")
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def describe(own_broker):
    if FLOW == OTHERS:
        return "There is only one core, so the flows share it with the broker and the sender."
    others = ",".join(map(str, OTHERS))
    if own_broker:
        return f"Each flow is pinned to core {FLOW[0]}, and the broker and the sender to {others}."
    return (
        f"Each flow is pinned to core {FLOW[0]}, and the sender to {others}. "
        "The broker of TEST_KAFKA is not pinned."
    )


def cpu_seconds(process_id):
    """Of all its threads. /proc counts in steps of 10 ms, too coarse for an idle process."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(process_id, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)

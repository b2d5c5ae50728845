"""The demo's stream: the real job in a process of its own, fed through the embedded broker."""

import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path

from flows.demo import STREAM_TABLE
from flows.errors import JobError
from flows.launch import run_job
from flows.settings.tree import Settings
from flows.state.folder import StateFolder
from flows.state.inspection import Totals, totals
from producers.kafka.replay import Pace, replay
from producers.tables.reader import open_table
from producers.tables.timeline import timeline

_MOST_AHEAD = 10_000
"""Messages that replay may lead by. The embedded broker drops what is 5 MiB behind."""


def stream(settings: Settings, rate: float | None, show: Callable[[Totals, int], None]) -> Totals:
    """`show` is told the totals so far, and how many events there will be."""
    state = StateFolder(Path(settings.job.state))
    job = multiprocessing.get_context("spawn").Process(target=run_job, args=(settings,))
    job.start()
    try:
        with open_table(STREAM_TABLE, settings.table) as table:

            def wait_for_job(events: int, labels: int, lead: int = _MOST_AHEAD) -> None:
                while True:
                    now = totals(state) if state.identity_file.exists() else Totals()
                    show(now, table.rows)
                    if max(events - now.events_read, labels - now.labels_read) <= lead:
                        return
                    if not job.is_alive():
                        raise JobError("the demo's job has stopped")
                    time.sleep(0.05)

            sent = replay(
                timeline(table),
                settings.kafka,
                settings.topics,
                feature_names=table.feature_names,
                pace=Pace(rate=rate),
                after_batch=wait_for_job,
            )
            wait_for_job(*sent, lead=0)
    finally:
        job.terminate()
        job.join()
    return totals(state)

"""Runs the job in this process, alone or as one of a cluster."""

import logging
from collections.abc import Sequence
from contextlib import closing, nullcontext
from datetime import timedelta

from bytewax.testing import cluster_main, run_main

from flows.errors import JobError
from flows.graph import build, start_job
from flows.job.startup import Job
from flows.settings.tree import Settings
from producers.progress import ProgressBar

_ONE_EPOCH = timedelta(days=36_500)
"""At an epoch's end Bytewax waits for every worker, so one that stalls would stop all others."""


def run_job(
    settings: Settings,
    progress: ProgressBar | None = None,
    *,
    workers: int = 1,
    peers: Sequence[str] = (),
    process_id: int = 0,
) -> None:
    job = start_job(settings)
    shown = settings.job.until_end and not peers
    bar = progress("Deciding", job.backlog) if progress and shown else nullcontext(job.on_progress)
    with closing(job), bar as job.on_progress:
        if peers or workers > 1:
            _run_in_cluster(job, workers, list(peers), process_id)
        else:
            run_main(build(job))


def _run_in_cluster(job: Job, workers: int, peers: list[str], process_id: int) -> None:
    if peers:
        logging.getLogger(__name__).info("Waiting for all of %s.", ", ".join(peers))
    try:
        cluster_main(
            build(job), peers, process_id, epoch_interval=_ONE_EPOCH, worker_count_per_proc=workers
        )
    except RuntimeError as error:
        if job.stop.begun or not peers:
            raise
        cause = str(error.__cause__ or error).strip().splitlines()[-1]
        raise JobError(
            f"cannot join the cluster as {peers[process_id]}: {cause}; check --addresses and "
            "--process-id, and stop any second copy"
        ) from None

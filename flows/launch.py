"""Runs the job in this process, alone or as one of a cluster."""

import logging
from collections.abc import Sequence
from contextlib import closing
from datetime import timedelta

from bytewax.testing import cluster_main, run_main

from flows.errors import JobError
from flows.graph import build, start_job
from flows.job.startup import Runtime
from flows.settings.tree import Settings
from producers.progress import ProgressBar, silent

_ONE_EPOCH = timedelta(days=36_500)
"""At an epoch's end Bytewax waits for every worker, so one that stalls would stop all others."""


def run_job(
    settings: Settings,
    progress: ProgressBar = silent,
    *,
    workers: int = 1,
    peers: Sequence[str] = (),
    process_id: int = 0,
) -> None:
    runtime = start_job(settings)
    job = runtime.job
    shown = settings.job.until_end and not peers
    bar = (progress if shown else silent)("Deciding", runtime.backlog)
    with closing(runtime), bar as job.on_progress:
        if peers or workers > 1:
            _run_in_cluster(runtime, workers, list(peers), process_id)
        else:
            run_main(build(runtime))


def _run_in_cluster(runtime: Runtime, workers: int, peers: list[str], process_id: int) -> None:
    if peers:
        logging.getLogger(__name__).info("Waiting for all of %s.", ", ".join(peers))
    try:
        cluster_main(
            build(runtime),
            peers,
            process_id,
            epoch_interval=_ONE_EPOCH,
            worker_count_per_proc=workers,
        )
    except RuntimeError as error:
        if runtime.job.stop.begun or not peers:
            raise
        cause = str(error.__cause__ or error).strip().splitlines()[-1]
        raise JobError(
            f"cannot join the cluster as {peers[process_id]}: {cause}; check --addresses and "
            "--process-id, and stop any second copy"
        ) from None

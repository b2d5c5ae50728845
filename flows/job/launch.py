"""Runs the job in this process, alone or as one of a cluster."""

from collections.abc import Sequence
from contextlib import closing, nullcontext

from bytewax.testing import cluster_main, run_main

from flows.cli.console import ProgressBar
from flows.engine.setup import load_models
from flows.graph import build
from flows.job.startup import Job
from flows.job.stopping import fatal_errors
from flows.settings.tree import Settings


def run_job(
    settings: Settings,
    progress: ProgressBar | None = None,
    *,
    workers: int = 1,
    peers: Sequence[str] = (),
    process_id: int = 0,
) -> None:
    with fatal_errors():
        job = Job(settings, load_models(settings))
    shown = settings.job.until_end and not peers
    bar = progress("Deciding", job.backlog) if progress and shown else nullcontext(job.on_progress)
    with closing(job), bar as job.on_progress:
        if peers or workers > 1:
            cluster_main(build(job), list(peers), process_id, worker_count_per_proc=workers)
        else:
            run_main(build(job))

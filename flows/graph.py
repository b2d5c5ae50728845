"""The job as a Bytewax dataflow: `python -m bytewax.run "flows.graph:dataflow()"`."""

import gc

from bytewax import operators as op
from bytewax.dataflow import Dataflow

from flows.engine.inputs import Scores, score
from flows.job import descriptors
from flows.job.connectors import MergedTopics, OutputTopics
from flows.job.inflow import Intake
from flows.job.lane import Lane
from flows.job.logs import use_log_format
from flows.job.startup import Job
from flows.job.stopping import fatal_errors
from flows.kafka.writer import Output
from flows.settings.loading import load_settings
from flows.settings.setup import load_models
from flows.settings.tree import Settings


def dataflow() -> Dataflow:
    """With the settings that the `BOLTZFLOW_*` variables give, `BOLTZFLOW_CONFIG` among them."""
    with fatal_errors():
        settings = load_settings()
        use_log_format(settings.job.log_format)
    return build(start_job(settings))


def start_job(settings: Settings) -> Job:
    """For a process that runs nothing else: the job takes over its signals."""
    with fatal_errors():
        descriptors.raise_soft_limit()
        job = Job(settings, load_models(settings))
    # A full collection would otherwise walk all of numba, and hold decisions for about 100 ms.
    gc.freeze()
    job.stop.on_signals()
    return job


def build(job: Job) -> Dataflow:
    """An item is one partition's micro-batch, as columns."""
    flow = Dataflow("boltzflow")
    merged = op.input("merge", flow, MergedTopics(job))
    scored = op.map("score", merged, _score)
    decided = op.map("decide", scored, _decide)
    op.output("publish", decided, OutputTopics())
    return flow


def _score(item: tuple[Lane, Intake]) -> tuple[Lane, Intake, Scores]:
    lane, intake = item
    return lane, intake, score(lane.job.setup, intake.events)


def _decide(item: tuple[Lane, Intake, Scores]) -> tuple[Lane, Output]:
    lane, intake, scores = item
    with fatal_errors():
        return lane, lane.decide(intake, scores)

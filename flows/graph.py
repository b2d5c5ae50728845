"""The job as a Bytewax dataflow: `python -m bytewax.run "flows.graph:dataflow()"`."""

import gc

from bytewax import operators as op
from bytewax.dataflow import Dataflow

from flows.codecs.codec import Output
from flows.job import descriptors
from flows.job.compiling import Compilation
from flows.job.connectors import MergedTopics, OutputTopics
from flows.job.logs import use_log_format
from flows.job.placement import ALONE, Placement
from flows.job.startup import Runtime
from flows.job.stopping import fatal_errors
from flows.job.task import PartitionTask
from flows.processor import MicroBatch
from flows.settings.loading import load_settings
from flows.settings.setup import load_models
from flows.settings.tree import Settings
from learners.engine.inputs import ScoredBatch


def dataflow() -> Dataflow:
    """With the settings that the `BOLTZFLOW_*` variables give, `BOLTZFLOW_CONFIG` among them."""
    with fatal_errors():
        settings = load_settings()
        use_log_format(settings.job.log_format)
    return build(start_job(settings, Placement(stop_together=True)))


def start_job(settings: Settings, placement: Placement = ALONE) -> Runtime:
    """For a process that runs nothing else: the job takes over its signals."""
    compilation = Compilation()
    with fatal_errors():
        descriptors.raise_soft_limit()
        runtime = Runtime(settings, load_models(settings), placement)
    job = runtime.job
    job.stop.on_signals()
    # A full collection would otherwise walk all of numba, and hold decisions for about 100 ms.
    gc.freeze()
    with fatal_errors():
        if compilation.prepare(job.setup, runtime.stored_policies, job.metrics.excuse):
            gc.collect()
    gc.freeze()
    return runtime


def build(runtime: Runtime) -> Dataflow:
    """An item is one partition's micro-batch, as columns."""
    flow = Dataflow("boltzflow")
    merged = op.input("merge", flow, MergedTopics(runtime))
    scored = op.map("score", merged, _score)
    decided = op.map("decide", scored, _decide)
    op.output("publish", decided, OutputTopics())
    return flow


def _score(item: tuple[PartitionTask, MicroBatch]) -> tuple[PartitionTask, MicroBatch, ScoredBatch]:
    task, batch = item
    return task, batch, task.processor.score(batch)


def _decide(item: tuple[PartitionTask, MicroBatch, ScoredBatch]) -> tuple[PartitionTask, Output]:
    task, batch, scored = item
    with fatal_errors():
        return task, task.decide(batch, scored)

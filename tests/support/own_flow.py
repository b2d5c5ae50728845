"""A user's own dataflow around `boltzflow.operators.decide`, from a file to a file.

`python -m tests.support.own_flow FOLDER WORKERS [ID]` is killed once that event is decided.
"""

import json
import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import msgspec
from bytewax import operators as op
from bytewax.connectors.files import FileSource
from bytewax.dataflow import Dataflow
from bytewax.recovery import RecoveryConfig
from bytewax.testing import cluster_main

import boltzflow

OPTIONS = {"learner": "boltzmann", "seed": 3, "partitions": 4}


def main(folder, workers, last_id=None):
    def write(name, message):
        os.write(output, msgspec.json.encode([name.rpartition(".")[2], message]) + b"\n")
        if message.id == last_id:
            os.kill(os.getpid(), signal.SIGKILL)

    def paced(lines):
        """So that snapshots are taken on the way."""
        time.sleep(0.01)
        return map(json.loads, lines)

    output = os.open(folder / "output.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    flow = Dataflow("own")
    lines = op.input("read", flow, FileSource(folder / "input.jsonl", batch_size=20))
    out = boltzflow.operators.decide("decide", op.flat_map_batch("parse", lines, paced), **OPTIONS)
    op.inspect("decisions", out.decisions, write)
    op.inspect("outcomes", out.outcomes, write)
    cluster_main(
        flow,
        [],
        0,
        epoch_interval=timedelta(milliseconds=50),
        recovery_config=RecoveryConfig(folder / "recovery"),
        worker_count_per_proc=workers,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])

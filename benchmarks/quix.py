"""The job against the obvious job on Quix Streams: CPU on a backlog, and one event's round trip.

    make bench-quix
    python -m benchmarks.quix --python PYTHON [MODELS TABLE]

PYTHON is of an environment with the packages in benchmarks/quix.txt.
"""

import argparse
import subprocess

import numpy as np

from benchmarks import cores, job, latency
from benchmarks.stage import clean_environment, open_stage
from benchmarks.targets import show
from learners.classifiers.folder import model_paths

QUIX_EVENTS = 5000


def command(python, workload, topics):
    places = [workload.kafka.bootstrap_servers, *topics.names, workload.folder / topics.decisions]
    return [python, "-m", "benchmarks.quix_flow", *places, *model_paths(workload.models)]


def quix_cpu(python, workload, inputs):
    run = command(python, workload, workload.new_topics(inputs=inputs))
    run += ["--messages", str(2 * QUIX_EVENTS)]
    with cores.on(cores.FLOW):
        return float(subprocess.check_output(run, env=clean_environment()).split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--python", required=True, help="one that has Quix Streams")
    parser.add_argument("--turns", type=int, default=3)
    with open_stage(parser) as (stage, arguments):
        workload, python = stage.workload, arguments.python
        job.warm_up(workload)
        ours = workload.filled_topics(job.EVENTS)
        texts = workload.filled_topics(QUIX_EVENTS, as_json=True)
        seconds = [
            (job.job_cpu(workload, ours)[0], quix_cpu(python, workload, texts))
            for _ in range(arguments.turns)
        ]
        own, quix = (1e6 * np.array(seconds) / [job.EVENTS, QUIX_EVENTS]).T
        print(f"CPU µs an event: job {np.median(own):,.1f}, Quix Streams {np.median(quix):,.1f}")
        show("Events per CPU second, over Quix Streams'", np.median(quix / own), quix / own)
        topics = workload.new_topics()
        stage.add("quix", topics, [*command(python, workload, topics), "--prompt"], as_json=True)
        times = latency.round_trips(stage, ("job", "quix", "bare"))
        show("One event's round trip, over Quix Streams'", *latency.compare(*times[:2], 50))


if __name__ == "__main__":
    main()

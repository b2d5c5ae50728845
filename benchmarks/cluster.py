"""One process against two, on a backlog in two partitions.

    python -m benchmarks.cluster [MODELS TABLE]

The time runs from the first decision's record to the last one's, so it leaves out starting up.
"""

import argparse
import os
import subprocess
import tempfile

import numpy as np

from benchmarks.workload import add_arguments, open_workload
from tests.support.brokers import free_ports, read_topic, variables
from tests.support.command import command_line


def run_cluster(workload, inputs, count):
    """Events a second, and the largest process's peak memory in MB."""
    topics = workload.new_topics(2, inputs)
    addresses = ",".join(f"127.0.0.1:{port}" for port in free_ports(count))
    with tempfile.TemporaryDirectory(dir=workload.folder) as state:
        run = command_line("run", "--until-end", "--models", workload.models, "--state", state)
        processes = [
            subprocess.Popen(
                run + (["--addresses", addresses, "--process-id", str(place)] if count > 1 else []),
                env=os.environ | variables(workload.kafka, topics),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            for place in range(count)
        ]
        ends = [os.wait4(process.pid, 0) for process in processes]
    assert not any(status for _, status, _ in ends)
    stamps = [record.timestamp for record in read_topic(workload.kafka, topics.decisions)]
    return 1000 * len(stamps) / np.ptp(stamps), max(usage.ru_maxrss for *_, usage in ends) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_arguments(parser)
    parser.add_argument("--events", type=int, default=200_000)
    parser.add_argument("--turns", type=int, default=2)
    arguments = parser.parse_args()
    with open_workload(arguments) as workload:
        inputs = workload.filled_topics(arguments.events, keys=2, partitions=2)
        print(f"A backlog of {arguments.events * workload.rows[0].nbytes / 2**20:,.0f} MB")
        turns = [[run_cluster(workload, inputs, n) for n in (1, 2)] for _ in range(arguments.turns)]
    one, two = np.median(turns, axis=0)
    for count, (rate, memory) in enumerate((one, two), 1):
        print(f"{count} process(es): {rate:,.0f} events a second, at most {memory:,.0f} MB each")
    print(f"Two over one: {two[0] / one[0]:.2f}")


if __name__ == "__main__":
    main()

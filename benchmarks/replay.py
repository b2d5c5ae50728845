"""The rate of a whole `boltzflow replay`, against the job's on the topics that it filled.

    python -m benchmarks.replay MODELS TABLE

The command is charged everything, from its imports on. The job works off the backlog in this
process, and is not charged for imports or for loading models and compiled code.
"""

import argparse
import time

import numpy as np

from benchmarks import cores, job
from benchmarks.commands import Usage, add_arguments, run_command
from benchmarks.targets import show
from benchmarks.workload import open_workload
from producers.tables.reader import open_table
from producers.tables.settings import TableSettings


def take_turns(workload, arguments):
    """The replay's usage and the job's, each on the flows' core."""
    topics, config = workload.new_topics(), workload.folder / "replay.toml"
    names = ("events", "labels", "decisions", "outcomes", "dead_letters")
    config.write_text("".join(f'topics.{name} = "{getattr(topics, name)}"\n' for name in names))
    brokers = workload.kafka.bootstrap_servers
    flags = "--models", workload.models, "--label-delay", arguments.label_delay, "--config", config
    with cores.on(cores.FLOW):
        replay = run_command("replay", arguments.table, *flags, "--brokers", brokers)
    start = time.monotonic()
    cpu, _ = job.job_cpu(workload, topics)
    return replay, Usage(cpu, time.monotonic() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_arguments(parser, turns=1)
    arguments = parser.parse_args()
    with open_table(arguments.table, TableSettings()) as table:
        events = table.rows
    with open_workload(arguments, pinned=True) as workload:
        job.warm_up(workload)
        turns = [take_turns(workload, arguments) for _ in range(arguments.turns)]
    (cpu, wall), (job_cpu, job_wall) = events / np.array(turns).transpose(1, 2, 0)
    for unit, ours, theirs, target in (
        ("per CPU second", cpu, job_cpu, 1),
        ("a second", wall, job_wall, None),
    ):
        print(f"Events {unit}: replay {np.median(ours):,.0f}, job {np.median(theirs):,.0f}")
        ratios = ours / theirs
        show(f"Replay's events {unit}, over the job's", np.median(ratios), ratios, at_least=target)


if __name__ == "__main__":
    main()

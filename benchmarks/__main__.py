"""`make bench`: each target on speed, with MODELS TABLE or else with models of EMBER's size."""

import argparse
import subprocess
import sys
import time

from benchmarks import cores, job, latency, quiet
from benchmarks.stage import open_stage

ON_A_TABLE = ("backtest", "replay")


def heading(name):
    print(f"\n== {name}", flush=True)


def run_apart(name, *arguments):
    heading(name)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)


def main():
    start = time.monotonic()
    with open_stage(argparse.ArgumentParser(description=__doc__)) as (stage, arguments):
        # They are paused from here on, so the wait for their last checkpoints costs nothing.
        stage.sides("job", "wide job", "copy")
        heading("job")
        full_load = job.run(stage.workload)
        heading("quiet")
        quiet.idle(stage)
        quiet.trickle(stage)
        heading("latency")
        latency.run(stage, full_load)
    given = [arguments.models, arguments.table] if arguments.models else []
    with cores.on(cores.FLOW):
        run_apart("scoring", *given)
        run_apart("calls", *given)
    run_apart("start", *given)
    for name in ON_A_TABLE:
        if given:
            run_apart(name, *given)
        else:
            heading(name)
            print('Skipped, since it needs a table: make bench FLAGS="MODELS TABLE"')
    print(f"\nThat took {time.monotonic() - start:.0f} seconds.")


if __name__ == "__main__":
    main()

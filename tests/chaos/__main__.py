"""`make chaos`."""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.chaos.scenario import SHARES, planned, run
from tests.support.cluster import Cluster

parser = argparse.ArgumentParser(description="Kill the job and its brokers under live traffic.")
parser.add_argument("--faults", type=int, default=100)
parser.add_argument("--only", choices=SHARES, nargs="+", help="take turns among these faults")
parser.add_argument("--seed", type=int, default=0)
given = parser.parse_args()
count, say = given.faults, partial(print, flush=True)
faults = (given.only * count)[:count] if given.only else planned(count, given.seed)

folder = Path(tempfile.mkdtemp(prefix="chaos-"))
say(f"Logs and state are in {folder}, and stay there after a failure.")
with Cluster(folder) as cluster:
    kafka = cluster.kafka
    sizes, found = run(faults, kafka, folder / "real", cluster=cluster, seed=given.seed, say=say)
    say(f"Messages and transactions: {sizes}\nWrong: {found or 'nothing'}")
    say("Now with the suppression of repeats switched off, which the checker must notice:")
    control = ["kill_job"] * 3, kafka, folder / "control"
    _, provoked = run(*control, module="tests.chaos.forgetful", say=say)
    say(f"Wrong: {provoked or 'nothing'}")
if found or not provoked:
    sys.exit(1)
shutil.rmtree(folder)

"""`make chaos`."""

import argparse
import shutil
import sys
import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from tests.chaos.scenario import SHARES, THEIR_SHARES, planned, run
from tests.support.cluster import Cluster
from tests.support.registry import Apicurio

KINDS = {"ours": SHARES, "theirs": THEIR_SHARES}

parser = argparse.ArgumentParser(description="Kill the job and its brokers under live traffic.")
parser.add_argument("--faults", type=int, default=100, help="shared among the --topics")
parser.add_argument("--topics", choices=KINDS, nargs="+", default=[*KINDS])
parser.add_argument("--only", choices=THEIR_SHARES, nargs="+", help="take turns among these faults")
parser.add_argument("--seed", type=int, default=0)
given = parser.parse_args()
count, say, wrong = given.faults // len(given.topics), partial(print, flush=True), False

folder = Path(tempfile.mkdtemp(prefix="chaos-"))
say(f"Logs and state are in {folder}, and stay there after a failure.")
with Cluster(folder) as cluster:
    kafka = cluster.kafka
    for kind in given.topics:
        only = [fault for fault in given.only or () if fault in KINDS[kind]]
        faults = (only * count)[:count] if given.only else planned(count, given.seed, KINDS[kind])
        say(f"Topics: {kind}")
        with Apicurio(folder) if kind == "theirs" else nullcontext() as registry:
            parts = {"cluster": cluster, "registry": registry, "seed": given.seed}
            sizes, found = run(faults, kafka, folder / kind, say=say, **parts)
        say(f"Messages and transactions: {sizes}\nWrong: {found or 'nothing'}")
        wrong |= bool(found)
    say("Now with the suppression of repeats switched off, which the checker must notice:")
    control = ["kill_job"] * 3, kafka, folder / "control"
    _, provoked = run(*control, module="tests.chaos.forgetful", say=say)
    say(f"Wrong: {provoked or 'nothing'}")
if wrong or not provoked:
    sys.exit(1)
shutil.rmtree(folder)

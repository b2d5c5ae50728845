"""`make chaos`."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.chaos.scenario import Plan, run
from tests.support.brokers import ApacheKafka

parser = argparse.ArgumentParser(description="Kill the job and Apache Kafka under live traffic.")
parser.add_argument("--kills", type=int, default=50)
parser.add_argument("--broker-restarts", type=int, default=5)
parser.add_argument("--count-changes", type=int, default=3)
parser.add_argument("--seed", type=int, default=0)
plan = Plan(**vars(parser.parse_args()))
say = partial(print, flush=True)

with tempfile.TemporaryDirectory() as folder, ApacheKafka(Path(folder, "kafka")) as broker:
    sizes, faults = run(plan, broker, Path(folder, "real"), say)
    say(f"Messages: {sizes}\nFaults: {faults or 'none'}")
    say("Now with the suppression of repeats switched off, which the checker must notice:")
    _, provoked = run(Plan(3, 0, 0, suppress_repeats=False), broker, Path(folder, "control"), say)
    say(f"Faults: {provoked or 'none'}")
sys.exit(bool(faults) or not provoked)

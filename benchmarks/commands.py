"""What a whole `boltzflow` command takes, from the interpreter's start to its exit."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    """In seconds."""

    cpu: float
    wall: float


def add_arguments(parser, turns):
    parser.add_argument("models", type=Path, help="binary LightGBM models")
    parser.add_argument("table", type=Path, help="a history for them")
    parser.add_argument("--label-delay", default="7d")
    parser.add_argument("--turns", type=int, default=turns)


def run_command(*arguments):
    """Its CPU is that of all its threads and child processes."""
    command = [sys.executable, "-m", "flows", *map(str, arguments)]
    before, start = os.times(), time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True)
    after, wall = os.times(), time.monotonic() - start
    if done.returncode:
        sys.exit(done.stderr)
    cpu = after.children_user + after.children_system
    return Usage(cpu - before.children_user - before.children_system, wall)

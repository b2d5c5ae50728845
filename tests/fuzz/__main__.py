"""Feed damaged input to our parsers, with numba's bounds checks on.

Each case must work, or be refused in one line by an error of our own. Any other exception, a crash,
a hang or a huge allocation is a failure.
"""

import argparse
import os
import secrets
import sys
from pathlib import Path

from tests.fuzz.campaign import campaign
from tests.fuzz.target import FAILED, REFUSED, TARGETS, WORKED


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--minutes", type=float, default=4, help="in all, without compiling")
    parser.add_argument("--seed", type=int, help="of the first case; the next has the next")
    parser.add_argument("--cases", type=int, default=10**9, help="at most, for each target")
    parser.add_argument("--keep", type=Path, default=Path("build/fuzz"), help="for failed inputs")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"no target is named {', '.join(unknown)}")
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    first = secrets.randbelow(10**9) if arguments.seed is None else arguments.seed
    names, failures = arguments.targets or list(TARGETS), 0
    for name in names:
        seeds, seconds = range(first, first + arguments.cases), 60 * arguments.minutes / len(names)
        outcomes = campaign(name, seeds, seconds, arguments.keep)
        counts = ", ".join(f"{outcomes[one]:,} {one}" for one in (WORKED, REFUSED, FAILED))
        print(f"{name}, from seed {first}: {counts}", flush=True)
        failures += outcomes[FAILED]
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

"""`boltzflow`, which at its end names the kernels that it loaded or compiled after "Deciding"."""

import logging
import sys

from flows.cli.app import main
from learners.compiled import KERNELS


def builds():
    return {(name, one) for name, kernel in KERNELS.items() for one in kernel.signatures}


def note_builds(record):
    if record.msg.startswith("Deciding with"):
        when_ready.update(builds())
    return True


if __name__ == "__main__":
    when_ready = set()
    logging.getLogger("flows.job.connectors").addFilter(note_builds)
    try:
        main()
    finally:
        print("Late:", sorted(name for name, _ in builds() - when_ready), file=sys.stderr)

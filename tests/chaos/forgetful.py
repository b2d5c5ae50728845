"""`boltzflow` with the suppression of repeats switched off, to show that the checker notices."""

import os

from msgspec.structs import replace

from flows.cli.app import main
from flows.job.recovery import Recovery


def start_from_the_checkpoint(self, processor):
    return replace(self._checkpoint.position, decisions=self._sink.decisions_end)


if __name__ == "__main__":
    Recovery.run = start_from_the_checkpoint
    # On a busy machine a checkpoint follows every batch, and a kill would leave nothing to repeat.
    os.environ["BOLTZFLOW_JOB_CHECKPOINT_INTERVAL"] = "1h"
    main()

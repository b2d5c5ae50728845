"""A command that waits for a signal."""

import time
from contextlib import suppress

with suppress(KeyboardInterrupt):
    print("Waiting", flush=True)
    while True:
        time.sleep(0.1)

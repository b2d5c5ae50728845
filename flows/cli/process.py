"""The interpreter's settings for a command that works through a table and exits."""

import atexit
import gc
import os
import sys

TABLE_COMMANDS = "backtest", "replay"
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


class _Hider:
    """An import finder under which some packages seem not to be installed."""

    def __init__(self, *names: str) -> None:
        self.names = set(names)

    def find_spec(self, name: str, path: object, target: object = None, /) -> None:
        if name in self.names:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


_unused = _Hider("pandas", "sklearn")
"""LightGBM and Arrow import these wherever they are installed, which takes a second."""


def tune_for_tables() -> None:
    """Call it before NumPy is imported, and only in a process that runs nothing else."""
    # The matrices are small, and between products the other threads would spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.meta_path.insert(0, _unused)
    # Imports make a great many objects that stay, and each collection would look at them again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def allow_all_imports() -> None:
    """For a command that needs scikit-learn after all."""
    _unused.names.clear()

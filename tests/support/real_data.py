"""Real streams and records that are not ours to redistribute."""

import os
from pathlib import Path

import pytest

from tests.support.tools import unavailable

FOLDER = Path(os.environ.get("REAL_DATA", Path(__file__).parents[3] / "shared" / "data"))
ABSENT = "needs the real data; set REAL_DATA to its folder"


def real_file(name):
    """A clone may be without the data, but in CI not without a part of it."""
    if not FOLDER.exists() and "REAL_DATA" not in os.environ:
        pytest.skip(ABSENT)
    if not (FOLDER / name).exists():
        unavailable(f"needs {FOLDER / name}")
    return FOLDER / name

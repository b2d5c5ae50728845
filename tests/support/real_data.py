"""Real streams and records that are not ours to redistribute."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("REAL_DATA", Path(__file__).parents[3] / "shared" / "data"))


def real_file(name):
    if not (FOLDER / name).exists():
        pytest.skip(f"needs the real data file {name}; set REAL_DATA to its folder")
    return FOLDER / name

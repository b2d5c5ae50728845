"""The packages' boundaries, and what `--help` loads."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("package", "others"),
    [("learners", "flows|producers|kafka|bytewax"), ("producers", "flows|learners")],
)
def test_packages_keep_to_themselves(package, others):
    sources = (ROOT / package).rglob("*.py")
    assert not [
        one for one in sources if re.search(rf"(from|import) ({others})\b", one.read_text())
    ]


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "flows", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", "lightgbm", "pyarrow", "bytewax", "kafka", "matplotlib"}

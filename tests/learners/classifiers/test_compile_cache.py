"""Compiled code is kept when the install cannot be written to."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import learners
from tests.support.models import examples, saved, trained

SCRIPT = """
import sys
from pathlib import Path
from learners.classifiers.kernel import forest
from learners.classifiers.scorer import load_scorer

load_scorer(Path(sys.argv[1]))
for kernel in (forest.blocks, forest.walk, forest._probabilities):
    print(len(kernel.stats.cache_misses), kernel.stats.cache_path)
"""


def test_a_read_only_install_compiles_once_into_the_users_cache(tmp_path):
    package = tmp_path / "install" / "learners"
    shutil.copytree(Path(learners.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    # Permissions do not bind root, but nobody can make a folder where a file is.
    for folder in [path.parent for path in package.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    models = saved(tmp_path / "models", model=trained(*examples()))
    home = tmp_path / "home"
    variables = {name: text for name, text in os.environ.items() if "CACHE" not in name}
    for compilations in ("1", "0"):
        result = subprocess.run(
            [sys.executable, "-c", SCRIPT, models],
            cwd=package.parent,
            env=variables | {"HOME": str(home)},
            capture_output=True,
            text=True,
        )
        lines = [line.split(" ", 1) for line in result.stdout.splitlines()]
        assert [misses for misses, _ in lines] == [compilations] * 3, result.stderr
        assert all(Path(path).is_relative_to(home) for _, path in lines)

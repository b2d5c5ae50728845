"""CatBoost's binary format as its JSON, by CatBoost in a process that a damaged file may crash."""

import subprocess
import sys
import tempfile
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from learners.categories import CATBOOST_ADVICE
from learners.classifiers.nodes import LimitError
from learners.classifiers.trees import DamageError

_MOST_SECONDS = 600
_MOST_MEMORY, _MEMORY_PER_BYTE = 4 << 30, 100
_SCRIPT = """
import resource, sys
import catboost
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_DATA)[0] < 0:
    resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[1]),) * 2)
model = catboost.CatBoost().load_model("model.cbm")
if model.get_text_feature_indices() or model.get_embedding_feature_indices():
    sys.exit(3)
model.save_model("model.json", format="json")
"""
_HAS_TEXT = 3
TEXT_FEATURES = "it has text or embedding features"


@lru_cache(maxsize=4)
def exported(content: bytes) -> bytes:
    if not find_spec("catboost"):
        raise LimitError(f"reading it {CATBOOST_ADVICE}")
    memory = str(_MOST_MEMORY + _MEMORY_PER_BYTE * len(content))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.cbm").write_bytes(content)
        command = [sys.executable, "-c", _SCRIPT, memory]
        try:
            run = subprocess.run(command, cwd=folder, capture_output=True, timeout=_MOST_SECONDS)
        except subprocess.TimeoutExpired:
            raise LimitError(f"CatBoost takes over {_MOST_SECONDS} seconds to read it") from None
        if run.returncode == _HAS_TEXT:
            raise LimitError(TEXT_FEATURES)
        if run.returncode:
            said = run.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise DamageError(f"CatBoost cannot read it ({said or 'it crashed':.200})")
        return Path(folder, "model.json").read_bytes()

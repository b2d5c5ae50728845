"""Which library wrote a file, told by how it begins, and why other files are no models."""

import json
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from learners.classifiers.catboost_export import exported
from learners.classifiers.catboost_file import parse_catboost
from learners.classifiers.lightgbm_file import parse_lightgbm
from learners.classifiers.model_file import Listings, ModelFile
from learners.classifiers.nodes import LimitError
from learners.classifiers.trees import DamageError
from learners.classifiers.ubjson import parse_ubjson
from learners.classifiers.xgboost_binary import parse_binary
from learners.classifiers.xgboost_file import parse_xgboost
from learners.errors import LearnerError

HEAD_BYTES = 1024
"""Enough to tell a format by."""
PICKLES = (".pkl", ".pickle", ".joblib", ".skops")
_TEXT = rb"(\xef\xbb\xbf)?\s*"


class Format(NamedTuple):
    """One way in which a library saves a model."""

    suffix: str
    opening: bytes
    is_text: bool
    decode: Callable[[bytes], Any]
    parse: Callable[[str, Any, Listings], ModelFile]


LIGHTGBM = Format(".txt", _TEXT + rb"tree[\r\n]", True, bytes, parse_lightgbm)
# XGBoost writes NaN into its JSON, which only the standard library reads.
_FORMATS = (
    LIGHTGBM,
    Format(
        ".json", _TEXT + rb'\{.*"learner"\s*:\s*\{\s*"attributes"', True, json.loads, parse_xgboost
    ),
    Format(".ubj", rb"\{L.{8}learner\{L.{8}attributes", False, parse_ubjson, parse_xgboost),
    Format(
        ".xgb",
        rb"(binf)?.{136}.\0{7}[\w:-]+[\4-\10]\0{7}(gb|dart)",
        False,
        parse_binary,
        parse_xgboost,
    ),
    Format(".json", _TEXT + rb'\{\s*"(ctr_data|features_info)"', True, json.loads, parse_catboost),
    Format(".cbm", b"CBM1", False, lambda content: json.loads(exported(content)), parse_catboost),
)


def format_of(content: bytes) -> Format | None:
    head = content[:HEAD_BYTES]
    return next((one for one in _FORMATS if re.match(one.opening, head, re.DOTALL)), None)


def parse_model(path: Path, content: bytes, listings: Listings | None = None) -> ModelFile:
    if not (own := format_of(content)):
        raise LearnerError(why_no_model(path, content))
    try:
        return own.parse(path.name, own.decode(content), listings or Listings())
    except LimitError as error:
        raise LearnerError(f"{path} cannot be used: {error}") from None
    except RecursionError:
        raise LearnerError(f"{path} is damaged: it is nested too deeply") from None
    except (DamageError, ValueError, msgspec.ValidationError) as error:
        raise LearnerError(f"{path} is damaged: {error!s:.300}") from None


def why_no_model(path: Path, content: bytes) -> str:
    if not content.strip():
        return f"{path} is empty"
    if content.startswith(b"version https://git-lfs"):
        return f"{path} is a Git LFS pointer, not the model; fetch that with `git lfs pull`"
    if path.suffix.lower() in PICKLES or re.match(rb"\x80[\2-\5]", content):
        return (
            f"{path} is a pickle, which is never loaded, since it can run any code. If you trust "
            f"it, convert it where it was trained: {_conversion(path)}"
        )
    if re.match(rb'booster\[0\]|\[\s*\{\s*"nodeid"|\{\s*"name"\s*:\s*"tree"', content):
        return f"{path} is a dump, which lacks parts of the model; write it with save_model"
    every = "; every .txt file in a folder must be one" * (path.suffix.lower() == ".txt")
    return (
        f"{path} is not a LightGBM text model, which starts with the line 'tree' in UTF-8, nor "
        f"what save_model writes in XGBoost or CatBoost{every}"
    )


def _conversion(path: Path) -> str:
    """Each library writes its own format under a suffix that it does not know."""
    load = "import joblib; m = joblib.load(sys.argv[1])"
    if path.suffix.lower() == ".skops":
        trusted = "s.get_untrusted_types(file=sys.argv[1])"
        load = f"import skops.io as s; m = s.load(sys.argv[1], {trusted})"
    code = f"import sys; {load}; getattr(m, 'booster_', m).save_model(sys.argv[2])"
    return f'python -c "{code}" {shlex.join(map(str, (path, path.with_suffix(".model"))))}'

"""A folder of models, with the names of their classes where `train` has written them."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import msgspec

from learners.classifiers.lightgbm_file import normalised
from learners.errors import LearnerError

CLASSES_FILE = "classes.json"


def model_paths(folder: Path) -> list[Path]:
    """In file-name order. Hidden files are left out, such as the `._deep.txt` that macOS adds."""
    paths = (path for path in folder.iterdir() if path.suffix.lower() == ".txt")
    return sorted((path for path in paths if path.name[0] != "."), key=lambda path: path.name)


def read_folder(folder: Path) -> dict[str, bytes]:
    if not folder.is_dir():
        problem = (
            "is a file; give the folder that holds it" if folder.exists() else "does not exist"
        )
        raise LearnerError(f"the models folder {folder} {problem}")
    try:
        paths = model_paths(folder)
        if not paths:
            raise LearnerError(
                f"{folder} holds no *.txt model; make some with `boltzflow train` or with "
                "LightGBM's Booster.save_model"
            )
        paths += folder.glob(CLASSES_FILE)
        return {path.name: normalised(path.read_bytes()) for path in paths}
    except OSError as error:
        raise LearnerError(f"cannot read {error.filename}: {error.strerror}") from None


def models_version(files: Mapping[str, bytes]) -> str:
    """A digest of the models in their order. Decisions and state folders carry it."""
    digests = (hashlib.sha256(files[name]).digest() for name in files if name != CLASSES_FILE)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:12]


def parse_class_names(path: Path, content: bytes, classes: int) -> tuple[str, ...]:
    try:
        names = tuple(map(str, msgspec.json.decode(content, type=list[str | int])))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise LearnerError(f"{path} is not a JSON list of class names: {error}") from None
    if not len(names) == len(set(names)) == classes:
        raise LearnerError(f"{path} must list {classes} different names, one for each class")
    return names

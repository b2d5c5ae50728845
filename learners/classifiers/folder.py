"""The files of a set of models, with the names of their classes and categories."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from learners.classifiers.formats import (
    HEAD_BYTES,
    LIGHTGBM,
    PICKLES,
    format_of,
    parse_model,
    why_no_model,
)
from learners.classifiers.lightgbm_file import normalised
from learners.classifiers.model_file import Listings, ModelFile
from learners.classifiers.pandas_categories import with_categories_placed
from learners.errors import LearnerError

CLASSES_FILE, CATEGORIES_FILE = LISTINGS = "classes.json", "categories.json"
_OUR_FILES = (*LISTINGS, "checksums.json")
_ALWAYS_MODELS = (".ubj", ".xgb", ".cbm", ".cb")
_MAYBE_MODELS = (".lgb", ".model", ".bst", ".bin", ".json")

log = logging.getLogger(__name__)


def model_paths(folder: Path) -> list[Path]:
    """In file-name order. Hidden files are left out, such as the `._deep.txt` that macOS adds."""
    paths = _with_suffix(folder, (".txt", *_ALWAYS_MODELS, *_MAYBE_MODELS))
    texts = [path for path in paths if path.suffix.lower() == ".txt"]
    if (folder / "MLmodel").exists():
        # MLflow adds a requirements.txt.
        texts = [path for path in texts if format_of(_head(path))]

    def is_model(path: Path) -> bool:
        if path.suffix.lower() not in _MAYBE_MODELS:
            return path in texts or path.suffix.lower() in _ALWAYS_MODELS
        own = format_of(_head(path))
        return bool(own) and not (own is LIGHTGBM and texts)

    return list(filter(is_model, paths))


def listing_paths(folder: Path, models: Mapping[str, bytes]) -> list[Path]:
    """LightGBM's files hold their own categories."""
    names = [CLASSES_FILE] if _are_lightgbm(models) else LISTINGS
    return [path for name in names for path in folder.glob(name)]


def read_folder(
    path: Path, categories: Sequence[str] = (), version: str | None = None
) -> dict[str, bytes]:
    """A folder's files, or a single model. `categories` is the setting `models.categories`.

    The result says all about the models, so a copy of it needs no setting. Files that already have
    this `version`, or the one that their folder is named for, are such a copy.
    """
    if not path.exists():
        raise LearnerError(f"the models folder {path} does not exist")
    try:
        folder = path if path.is_dir() else path.parent
        files = _models_in(path) if path.is_dir() else _single_model(path)
        files |= {one.name: normalised(one.read_bytes()) for one in listing_paths(folder, files)}
    except OSError as error:
        raise LearnerError(f"cannot read {error.filename}: {error.strerror}") from None
    if models_version(files) in (version, folder.resolve().name):
        return files
    return files | {
        name: with_categories_placed(folder / name, content, categories)
        for name, content in models_among(files).items()
        if format_of(content) is LIGHTGBM
    }


def models_among(files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {name: content for name, content in files.items() if name not in LISTINGS}


def model_names(files: Mapping[str, bytes]) -> tuple[str, ...]:
    """Without their suffixes, unless only those tell them apart."""
    stems = tuple(Path(name).stem for name in models_among(files))
    return stems if len({*stems}) == len(stems) else tuple(models_among(files))


def models_version(files: Mapping[str, bytes]) -> str:
    """A digest of all that the scores depend on. Decisions and state folders carry it."""
    counted = models if _are_lightgbm(models := models_among(files)) else files
    digests = (hashlib.sha256(content).digest() for content in counted.values())
    return hashlib.sha256(b"".join(digests)).hexdigest()[:12]


def parse_file(path: Path, files: Mapping[str, bytes], name: str) -> ModelFile:
    """One of the `files` that were read from `path`."""
    kind, wanted = dict[str, list[str | int]], "object that lists each feature's values"
    by_feature = _listed(path, files, CATEGORIES_FILE, kind, wanted) or {}
    categories = {feature: [*map(str, values)] for feature, values in by_feature.items()}
    listings = Listings(_listed_classes(path, files), categories)
    return parse_model(_beside(path, name), files[name], listings)


def class_names(
    path: Path, files: Mapping[str, bytes], models: Sequence[ModelFile]
) -> tuple[str, ...] | None:
    """Those that are listed, or else those that the models hold."""
    named = [model for model in models if model.class_names]
    if other := next((one for one in named if one.class_names != named[0].class_names), None):
        raise LearnerError(f"{named[0].name} and {other.name} name their classes differently")
    if CLASSES_FILE not in files:
        return named[0].class_names if named else None
    if not len(names := _listed_classes(path, files)) == len({*names}) == models[0].classes:
        raise LearnerError(
            f"{_beside(path, CLASSES_FILE)} must list {models[0].classes} different names, "
            "one for each class"
        )
    return names


def _listed_classes(path: Path, files: Mapping[str, bytes]) -> tuple[str, ...]:
    names = _listed(path, files, CLASSES_FILE, list[str | int], "list of class names")
    return tuple(map(str, names or ()))


def _listed(path: Path, files: Mapping[str, bytes], name: str, kind: Any, wanted: str) -> Any:
    try:
        return msgspec.json.decode(files[name], type=kind) if name in files else None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise LearnerError(f"{_beside(path, name)} is not a JSON {wanted}: {error}") from None


def _beside(path: Path, name: str) -> Path:
    return (path.parent if path.is_file() else path) / name


def _models_in(folder: Path) -> dict[str, bytes]:
    paths = model_paths(folder)
    others = [*_with_suffix(folder, PICKLES), *_with_suffix(folder, _MAYBE_MODELS)]
    others = [path for path in others if path not in paths and path.name not in _OUR_FILES]
    if others and not paths:
        raise LearnerError(why_no_model(others[0], _head(others[0])))
    if not paths:
        raise LearnerError(
            f"{folder} holds no *.txt model, nor one of XGBoost or CatBoost; make some with "
            "`boltzflow train` or with your library's save_model"
        )
    if others:
        log.info("In %s, these are not loaded: %s", folder, ", ".join(one.name for one in others))
    return {path.name: _read(path) for path in paths}


def _single_model(path: Path) -> dict[str, bytes]:
    """Under a name by which it is found again in a folder."""
    if not (own := format_of(_head(path))):
        raise LearnerError(why_no_model(path, _head(path)))
    is_found = path.suffix.lower() in (".txt", *_ALWAYS_MODELS, *_MAYBE_MODELS)
    name = path.name if is_found else path.name + own.suffix
    return {name.lstrip("."): _read(path)}


def _are_lightgbm(models: Mapping[str, bytes]) -> bool:
    return all(format_of(content) is LIGHTGBM for content in models.values())


def _with_suffix(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    paths = (path for path in folder.iterdir() if path.suffix.lower() in suffixes)
    return sorted((path for path in paths if path.name[0] != "."), key=lambda path: path.name)


def _head(path: Path) -> bytes:
    """Empty if it cannot be read, since it may be anything that lies beside the models."""
    try:
        with path.open("rb") as file:
            return file.read(HEAD_BYTES)
    except OSError:
        return b""


def _read(path: Path) -> bytes:
    own = format_of(content := path.read_bytes())
    return normalised(content) if own and own.is_text else content

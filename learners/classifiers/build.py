"""From files to `Model`s: the compiled forest wherever it agrees with a slower reference."""

import logging
from collections.abc import Sequence

import numpy as np

from learners.classifiers.kernel.forest import Forest, unsupported
from learners.classifiers.kernel.probes import probe_rows
from learners.classifiers.kernel.tables import MOST_CHANNELS, TooWideError
from learners.classifiers.layout import FeatureLayout
from learners.classifiers.library import LibraryModel
from learners.classifiers.lightgbm_file import LightGbmFile
from learners.classifiers.model import Model, Outputs, blank_outputs
from learners.classifiers.model_file import ModelFile
from learners.classifiers.plain import PlainModel
from learners.problem import LeafLayout

Reference = LibraryModel | PlainModel

_PROBE_ROWS = 64
_TOLERANCE = 1e-9

log = logging.getLogger(__name__)


def reference_models(
    files: Sequence[ModelFile], layout: FeatureLayout, leaves: LeafLayout | None, threads: int
) -> list[Reference]:
    return [
        LibraryModel(file, layout.columns[n], n, leaves, threads)
        if isinstance(file, LightGbmFile)
        else PlainModel(file, layout.columns[n], n, leaves)
        for n, file in enumerate(files)
    ]


def compiled_models(
    files: Sequence[ModelFile], layout: FeatureLayout, leaves: LeafLayout | None, threads: int
) -> list[Model]:
    """One forest for the files that it scores as their reference does, and that for each other."""
    references = reference_models(files, layout, leaves, threads)
    reasons = {n: reason for n, file in enumerate(files) if (reason := unsupported(file))}

    def build() -> list[Forest]:
        places = [place for place in range(len(files)) if place not in reasons]
        try:
            return [Forest(files, layout.columns, places, leaves, threads)] if places else []
        except TooWideError:
            reasons.update(dict.fromkeys(places, f"the models use over {MOST_CHANNELS:,} features"))
            return []

    if forests := build():
        compiled, wrong = [model for model in references if model.place not in reasons], []
        for rows in probe_rows(files, layout.columns, layout.extended_width, _PROBE_ROWS):
            shape = len(files), files[0].classes, leaves
            known = blank_outputs(len(rows), *shape)
            for model in compiled:
                model.score(rows, known)
            for picks, cuts in forests[0].trials(len(rows)):
                found = blank_outputs(len(picks), *shape)
                forests[0].run_kernels(rows[picks], found, cuts)
                expected = Outputs(known.scores[picks], known.leaves[picks])
                wrong += [model.place for model in compiled if not _agree(model, found, expected)]
        if wrong:
            reasons |= dict.fromkeys(wrong, "the compiled scorer failed its check on it")
            forests = build()
    for place, reason in reasons.items():
        other = "LightGBM" if isinstance(files[place], LightGbmFile) else "NumPy"
        log.warning("%s is scored by %s, which is slower: %s", files[place].name, other, reason)
    return [*forests, *(references[place] for place in reasons)]


def _agree(model: Reference, found: Outputs, expected: Outputs) -> bool:
    if model.has_leaves and not np.array_equal(found.leaves, expected.leaves):
        return False
    place = model.place
    return np.allclose(found.scores[:, place], expected.scores[:, place], _TOLERANCE, 1e-15)

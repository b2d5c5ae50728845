"""Loading the user's models as `[models]` says."""

from pathlib import Path

from flows.settings.tree import ModelSettings
from learners.classifiers.scorer import Scorer, load_scorer


def load_with(settings: ModelSettings, path: str | Path, *, compiled: bool = True) -> Scorer:
    return load_scorer(
        Path(path),
        leaf_model=settings.leaf_model,
        threads=settings.threads,
        categories=settings.categories,
        compiled=compiled,
    )

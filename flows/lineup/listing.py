"""The models that a state folder decides with, and the challengers that it still has."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from flows.errors import JobError
from flows.lineup.stored import LineupEditor
from flows.settings.setup import PRECOMPUTED
from flows.state.folder import StateFolder
from learners.adaptive.learner import weights_from
from learners.retraining import challenger


class Listed(NamedTuple):
    """One version of models."""

    version: str
    role: str
    weight: float | None
    """At the last checkpoint."""
    folder: Path | None


def list_models(state: StateFolder) -> list[Listed]:
    editor = LineupEditor(state)
    if not (stored := editor.stored) or stored.deployed == PRECOMPUTED:
        raise JobError(f"the state in {state.path} has no models")
    versions, shares = stored.versions, [np.array([one.share]) for one in editor.standings]
    weights = dict(zip(versions, weights_from(shares)[0], strict=True)) if shares else {}
    roles = dict.fromkeys(versions, "earlier") | {stored.deployed: "deployed"}
    files = sorted(state.path.glob(f"models/[!.]*/{challenger.FILE}"), key=_newest_first)
    roles |= {
        file.parent.name: "retired challenger" for file in files if file.parent.name not in roles
    }
    if stored.others.challenger:
        roles[stored.others.challenger.version] = "challenger"
    return [
        Listed(version, role, weights.get(version), folder if folder.is_dir() else None)
        for version, role in roles.items()
        for folder in [state.models_folder(version)]
    ]


def _newest_first(file: Path) -> float:
    return -file.stat().st_mtime

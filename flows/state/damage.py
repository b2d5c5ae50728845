"""The error for a state file that is not as it was written, and what to do about it."""

from pathlib import Path

from flows.errors import JobError
from learners.errors import DamageError

_RESTORE = "restore a backup, which catches up; with none, start with a new --state and --take-over"


class DamagedFileError(DamageError, JobError):
    """Damage in a state folder, with the advice that suits the file."""

    def __init__(self, path: Path, problem: str, advice: str | None = None) -> None:
        super().__init__(path, problem, advice or _advice(path))


def _advice(path: Path) -> str:
    """A warm start needs job.json, the checkpoints and the learners' logs, and nothing else."""
    if path.suffix == ".json" or path.name.startswith("learners"):
        return _RESTORE
    return f"{_RESTORE}, and keep the learners with --warm-start {path.parent.parent}"

"""The error for a state file that is not as it was written, and what to do about it."""

from pathlib import Path

from flows.errors import JobError

_RESTORE = "restore a backup, which catches up; with none, start with a new --state and --take-over"


class DamageError(JobError):
    """A state file is missing, fails its checksum, or holds a value that cannot be right."""

    def __init__(self, path: Path, problem: str, advice: str | None = None) -> None:
        self.finding = f"{path} is damaged ({problem})"
        super().__init__(f"{self.finding}; {advice or _advice(path)}")


def _advice(path: Path) -> str:
    """A warm start needs job.json, the checkpoints and the learners' logs, and nothing else."""
    if path.suffix == ".json" or path.name.startswith("learners"):
        return _RESTORE
    return f"{_RESTORE}, and keep the learners with --warm-start {path.parent.parent}"

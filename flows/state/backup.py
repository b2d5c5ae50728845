"""A copy of a state folder that is whole even if the job goes on writing."""

import os
import shutil
import tempfile
from pathlib import Path

import msgspec

from flows.errors import JobError
from flows.state.checkpoint import CHECKPOINT_FILE, read_checkpoint
from flows.state.folder import StateFolder
from flows.state.log import segment_lengths

_ATTEMPTS = 5


def back_up(state: StateFolder, target: Path) -> None:
    numbers = list(state.checkpoints())
    if target.exists() and any(target.iterdir()):
        raise JobError(f"{target} is not empty; name a new folder for the backup")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as staging:
        copy = StateFolder(Path(staging, "state"))
        copy.path.mkdir()
        for number in numbers:
            _copy_partition(state.partition(number), copy.partition(number))
        for name in ("models", "settings"):
            if (state.path / name).exists():
                shutil.copytree(state.path / name, copy.path / name)
        shutil.copy(state.identity_file, copy.identity_file)
        os.sync()
        copy.path.replace(target)


def _copy_partition(source: Path, target: Path) -> None:
    """A segment can vanish meanwhile, but then a later checkpoint no longer needs it."""
    target.mkdir()
    copied: dict[Path, int] = {}
    for attempts_left in reversed(range(_ATTEMPTS)):
        checkpoint = read_checkpoint(source)
        assert checkpoint
        try:
            for name, extent in checkpoint.decider.logs.items():
                for path, length in segment_lengths(source, name, extent):
                    if copied.get(path, 0) < length:
                        shutil.copy(path, target)
                        copied[path] = length
        except FileNotFoundError:
            if not attempts_left:
                raise
        else:
            (target / CHECKPOINT_FILE).write_bytes(msgspec.json.encode(checkpoint))
            return

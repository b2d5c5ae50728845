"""A partition's checkpoint: one small file that names all of its state."""

import fcntl
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec

from flows.engine.decider import Decider, SavedDecider
from flows.errors import JobError
from flows.state.damage import DamageError
from flows.state.files import (
    CHECKPOINT_FILE,
    FORMAT,
    UNCHECKED_FORMAT,
    read_versioned,
    sync,
    write_versioned,
)
from flows.state.position import Position
from producers.messages.times import now

_LAST_TIME = 253_402_300_799_999
_Version = Annotated[str, msgspec.Meta(pattern=r"\A\w{1,64}\Z")]


class Checkpoint(msgspec.Struct):
    """Where a partition stood in its topics, and its decider at that point."""

    format: int
    time: Annotated[int, msgspec.Meta(ge=0, le=_LAST_TIME)]
    position: Position
    models: _Version
    settings: _Version
    """The versions that made any decision after this position."""
    decider: SavedDecider


def read_checkpoint(folder: Path) -> Checkpoint | None:
    path = folder / CHECKPOINT_FILE
    # Records come only after the first checkpoint. Looking at them first cannot miss that.
    decided = any(folder.glob("records-*.bin"))
    if not decided and not path.exists():
        return None
    checkpoint = read_versioned(path, Checkpoint)
    saved = checkpoint.decider
    if checkpoint.format != UNCHECKED_FORMAT and saved.checksums.keys() != saved.logs.keys():
        raise DamageError(path, "it lacks the checksums of a log")
    offsets = checkpoint.position.events, checkpoint.position.labels, checkpoint.position.decisions
    if not saved.lineages or not saved.clock or not all(0 <= one < 2**63 for one in offsets):
        raise DamageError(path, "it lacks its learners, its clock or its offsets")
    return checkpoint


def new_marker(folder: Path) -> Path:
    """Exists until a partition's first checkpoint, which tells a new partition from a lost one."""
    return folder.with_name(f".{folder.name}.new")


def capture(decider: Decider, position: Position) -> tuple[Checkpoint, list[Path]]:
    """A checkpoint, and the files that must reach the disk before it does."""
    setup, saved = decider.setup, decider.save()
    versions = setup.models_version, setup.settings_version
    written = [path for log in decider.logs.values() for path in log.unsynced()]
    return Checkpoint(FORMAT, now(), position, *versions, saved), written


def commit(folder: Path, checkpoint: Checkpoint, written: list[Path]) -> None:
    """It touches no decider, so it can run beside one."""
    for path in (*written, folder):
        sync(path)
    write_versioned(folder / CHECKPOINT_FILE, checkpoint)
    new_marker(folder).unlink(missing_ok=True)


def release(decider: Decider, committed: Checkpoint) -> None:
    """Delete the segments that this checkpoint no longer needs."""
    for name, (start, _) in committed.decider.logs.items():
        decider.logs[name].delete_before(start)


def lock(folder: Path) -> BinaryIO:
    """Held until the file is closed or the process ends, however it ends."""
    folder.mkdir(exist_ok=True)
    file = (folder / "lock").open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise JobError(f"another boltzflow is using {folder}; stop it first") from None
    return file

"""Reads all that is live in a state folder, to find damage or to copy it. The job may run."""

from flows.state import resets
from flows.state.checkpoint import Checkpoint
from flows.state.damage import DamagedFileError
from flows.state.files import UNCHECKED_FORMAT, write_versioned
from flows.state.folder import StateFolder
from flows.state.store import FolderStore
from learners.state.store import MANIFEST

_ATTEMPTS = 10


def verify(state: StateFolder, copy: StateFolder | None = None) -> dict[int, Checkpoint]:
    """Returns the checkpoints that were found whole, and writes what they need to `copy`."""
    versions: set[tuple[str, str]] = set()
    return {
        number: _verify_partition(state, number, checkpoint, copy, versions)
        for number, checkpoint in state.checkpoints().items()
    }


def _verify_partition(
    state: StateFolder,
    number: int,
    checkpoint: Checkpoint,
    copy: StateFolder | None,
    versions: set[tuple[str, str]],
) -> Checkpoint:
    """A file can vanish meanwhile, but then a later checkpoint no longer needs it."""
    folder, target = state.partition(number), FolderStore(copy.partition(number)) if copy else None
    if target:
        target.path.mkdir()
    done: dict[str, int] = {}
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            checked = checkpoint.format != UNCHECKED_FORMAT
            checkpoint.engine.read_logs(FolderStore(folder), target, done, with_checksums=checked)
            state.check_values(number, checkpoint)
            if (checkpoint.models, checkpoint.settings) not in versions:
                _verify_kept(state, checkpoint, copy)
                versions.add((checkpoint.models, checkpoint.settings))
            break
        except DamagedFileError:
            earlier, checkpoint = checkpoint, state.checkpoints()[number]
            if checkpoint == earlier or not attempts_left:
                raise
    resets.pending(folder)
    if target:
        write_versioned(target.path / MANIFEST, checkpoint)
    return checkpoint


def _verify_kept(state: StateFolder, checkpoint: Checkpoint, copy: StateFolder | None) -> None:
    for path, content in state.kept_files(checkpoint.models, checkpoint.settings).items():
        if copy:
            target = copy.path / path.relative_to(state.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.touch(0o600)
            target.write_bytes(content)

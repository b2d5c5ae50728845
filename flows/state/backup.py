"""A copy of a state folder that is whole even if the job goes on writing."""

import os
import tempfile
from pathlib import Path

from flows.errors import JobError
from flows.state.checkpoint import new_marker
from flows.state.files import UNCHECKED_FORMAT, write_versioned
from flows.state.folder import StateFolder
from flows.state.verification import verify


def back_up(state: StateFolder, target: Path) -> None:
    """In the state's own format. A damaged state leaves no backup."""
    identity = state.identity()
    if target.exists() and any(target.iterdir()):
        raise JobError(f"{target} is not empty; name a new folder for the backup")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as staging:
        copy = StateFolder(Path(staging, "state"))
        copy.path.mkdir()
        begun = verify(state, copy)
        if identity.format != UNCHECKED_FORMAT:
            for number in set(range(identity.partitions)) - begun.keys():
                new_marker(copy.partition(number)).touch(0o600)
        write_versioned(copy.identity_file, identity)
        os.sync()
        copy.path.replace(target)

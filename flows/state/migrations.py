"""The chain of steps that brings a state folder from any earlier format to the present one.

A step adds files that the earlier format ignores, and returns the new content of `job.json` and
of the checkpoints. Replacing `job.json` is the commit: before it the earlier version still opens
the folder, and after it refuses to. A checkpoint that an interruption leaves in the earlier
format is still whole, and the next upgrade runs the step again for it.

Steps work on plain JSON, so that they stay right when the classes that read it change.
"""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import msgspec

from flows.state import kept
from flows.state.checkpoint import new_marker
from flows.state.files import (
    encode_versioned,
    read_versioned,
    sync,
    wait_for_lock,
    write_durably,
)
from flows.state.store import FolderStore
from learners.state.log import Log
from learners.state.store import MANIFEST

Documents = dict[Path, dict[str, Any]]
"""By path, JSON files that have a `format`."""
Step = Callable[[Path, Documents], None]
"""Takes the state folder, and changes in memory those documents that have its format."""


def _add_checksums(state: Path, documents: Documents) -> None:
    for path, document in documents.items():
        if path.name == MANIFEST:
            saved = document["decider"]
            saved["checksums"] = {}
            for name, (start, end) in saved["logs"].items():
                with closing(FolderStore(path.parent)) as store:
                    log = Log(store, name, (start, end))
                    saved["checksums"][name] = msgspec.to_builtins(log.save())
                for written in log.unsynced():
                    sync(path.parent / written)
            continue
        for folder in (state / f"partition-{n}" for n in range(document["partitions"])):
            if (folder / MANIFEST).exists():
                new_marker(folder).unlink(missing_ok=True)
            else:
                new_marker(folder).touch(0o600)
        sync(state)
        for models in state.glob("models/[!.]*"):
            write_durably(models / kept.MANIFEST_FILE, kept.manifest(kept.model_files(models)))


def _keep_as_is(state: Path, documents: Documents) -> None:
    """An engine reads these as they are. The new number only keeps earlier versions out."""


STEPS: dict[int, Step] = {1: _add_checksums, 2: _keep_as_is, 3: _keep_as_is}
"""By the format that each starts from."""


def migrate(identity_file: Path, checkpoint_files: list[Path], locks: ExitStack) -> None:
    """The caller holds the locks of `job.json` and of the partitions, in `locks`."""
    paths = [identity_file, *checkpoint_files]
    for start, step in sorted(STEPS.items()):
        documents: Documents = {path: read_versioned(path, dict) for path in paths}
        due = {path: one for path, one in documents.items() if one["format"] == start}
        for document in due.values():
            document.pop("checksum", None)
            document["format"] = start + 1
        step(identity_file.parent, due)
        # All is written before the commit, so that a full disk stops the upgrade in time.
        staged = {path: path.with_name(f".{path.name}.next") for path in due}
        for path, document in due.items():
            write_durably(staged[path], encode_versioned(path, document))
        if identity_file in due:
            locks.enter_context(wait_for_lock(staged[identity_file]))
        for path in due:
            os.replace(staged[path], path)
            sync(path.parent)

"""An engine in memory as a state folder, and back."""

import os
import shutil
import tempfile
from pathlib import Path

import msgspec

from flows.errors import JobError
from flows.library.partition import LocalPartition
from flows.settings.loading import Tables
from flows.state.checkpoint import Checkpoint, commit
from flows.state.files import FORMAT, sync
from flows.state.folder import StateFolder
from flows.state.kept import MANIFEST_FILE
from flows.state.store import FolderStore
from learners.state.store import MemoryStore


def save(partition: LocalPartition, path: Path) -> None:
    """The folder is written beside its place, so a crash leaves this save or the one before."""
    path = path.resolve()
    if path.exists() and not _is_replaceable(path):
        raise JobError(
            f"{path} would be replaced, but is in use for more than a saved engine; "
            "name another folder"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as staging:
        _write(partition, state := StateFolder(Path(staging, "state")))
        if path.exists():
            shutil.rmtree(_previous(path), ignore_errors=True)
            os.rename(path, _previous(path))
        os.rename(state.path, path)
        sync(path.parent)
    shutil.rmtree(_previous(path), ignore_errors=True)


def load(path: Path) -> tuple[StateFolder, MemoryStore, Checkpoint, Tables]:
    """With the settings that it was saved under, which name its copy of the models."""
    previous = _previous(path.resolve())
    state = StateFolder(previous if previous.exists() and not path.exists() else path)
    if not path.exists() and not state.path.exists():
        raise JobError(f"{path} does not exist")
    if not _is_saved_engine(state.path):
        raise JobError(
            f"{path} is not a saved engine; to start from what a backtest or a job has learned, "
            "give its folder to Engine as warm_start"
        )
    identity, checkpoint, store = state.identity(), state.checkpoints()[0], MemoryStore()
    checkpoint.engine.read_logs(FolderStore(state.partition(0)), store)
    tables = state.kept_tables(checkpoint.models, checkpoint.settings)
    # The checkpoint tells it, and knows whether an event has settled it yet.
    del tables["models"]["precomputed"]
    return state, store, checkpoint, tables | {"table": identity.table or {}}


def _write(partition: LocalPartition, state: StateFolder) -> None:
    table = msgspec.to_builtins(partition.setup.settings.table)
    state.create(msgspec.structs.replace(partition.identity, format=FORMAT, table=table))
    state.keep(partition.setup)
    state.partition(0).mkdir()
    checkpoint, store = partition.checkpoint(), FolderStore(state.partition(0))
    checkpoint.engine.read_logs(partition.store, store)
    commit(store.path, checkpoint, store.names())
    sync(state.path)


def _is_replaceable(path: Path) -> bool:
    if path.is_file() or path == Path.cwd():
        return False
    own = {"job.json", "models", "settings", "partition-0"}
    names = {entry.name for entry in path.iterdir()}
    own_models = all((entry / MANIFEST_FILE).exists() for entry in path.glob("models/*"))
    return not names or (names <= own and own_models and _is_saved_engine(path))


def _is_saved_engine(path: Path) -> bool:
    state = StateFolder(path)
    return state.exists() and state.identity().table is not None


def _previous(path: Path) -> Path:
    return path.with_name(f".{path.name}.previous")

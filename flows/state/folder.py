"""The state folder: who it belongs to, and the models and settings that its decisions used."""

import os
import secrets
import shutil
import tempfile
from pathlib import Path

import msgspec

from flows.engine.decider import Secrets
from flows.engine.setup import Setup, resolve_setup
from flows.errors import JobError
from flows.settings.tree import Settings
from flows.state.checkpoint import Checkpoint, read_checkpoint
from flows.state.files import FORMAT, read_versioned, sync, write_durably
from learners.classifiers.scorer import load_scorer

_IDENTITY_FILE = "job.json"


class Identity(msgspec.Struct):
    format: int
    job: str
    seed: str
    salt: str
    labels: list[str]
    actions: list[str]
    topics: dict[str, str]
    """Empty in a backtest's state, which only serves for a warm start."""
    partitions: int

    @property
    def secrets(self) -> Secrets:
        return Secrets(self.seed, self.salt)


def new_identity(setup: Setup, topics: dict[str, str], partitions: int) -> Identity:
    job, seed, salt = (secrets.token_hex(size) for size in (6, 16, 16))
    labels, actions = list(setup.vocabulary.labels), list(setup.vocabulary.actions)
    return Identity(FORMAT, job, seed, salt, labels, actions, topics, partitions)


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.identity_file = path / _IDENTITY_FILE

    def identity(self) -> Identity:
        if not self.identity_file.exists():
            raise JobError(f"{self.path} is no state folder: it has no {_IDENTITY_FILE}")
        return read_versioned(self.identity_file, Identity)

    def create(self, identity: Identity) -> None:
        """Of several processes that start together, the first one's identity stands."""
        self.path.mkdir(parents=True, exist_ok=True)
        found = [path.name for path in self.path.iterdir() if path.name[0] != "."]
        if set(found) - {"lost+found"} and not self.identity_file.exists():
            raise JobError(f"{self.path} is not empty, and is no state folder; name a new one")
        write_durably(self.identity_file, msgspec.json.encode(identity), replace=False)

    def partition(self, number: int) -> Path:
        return self.path / f"partition-{number}"

    def checkpoints(self) -> dict[int, Checkpoint]:
        """By partition, of those that have begun."""
        numbers = range(self.identity().partitions)
        return {n: found for n in numbers if (found := read_checkpoint(self.partition(n)))}

    def keep(self, setup: Setup) -> None:
        """Recovery must decide again with these, whatever the job is restarted with."""
        settings = self._settings_file(setup.settings_version)
        if not settings.exists():
            settings.parent.mkdir(exist_ok=True)
            write_durably(settings, msgspec.json.encode(setup.deciding_settings))
        models = self._models_folder(setup.models_version)
        if setup.scorer and not models.exists():
            models.parent.mkdir(exist_ok=True)
            staging = Path(tempfile.mkdtemp(prefix=".", dir=models.parent))
            for name, content in setup.scorer.files.items():
                write_durably(staging / name, content)
            try:
                os.rename(staging, models)
            except OSError:
                shutil.rmtree(staging)
                if not models.exists():
                    raise
            sync(models.parent)
        sync(self.path)

    def kept(self, models_version: str, settings_version: str) -> Setup:
        file, models = self._settings_file(settings_version), self._models_folder(models_version)
        try:
            settings = msgspec.json.decode(file.read_bytes(), type=Settings)
        except msgspec.DecodeError as error:
            raise JobError(f"{file} is damaged ({error}); restore it from a backup") from None
        if settings.models.precomputed:
            return resolve_setup(settings, None)
        return resolve_setup(settings, load_scorer(models, leaf_model=settings.models.leaf_model))

    def drop_unused_models(self, current: str) -> None:
        versions = {current, *(checkpoint.models for checkpoint in self.checkpoints().values())}
        for models in self.path.glob("models/[!.]*"):
            if models.name not in versions:
                shutil.rmtree(models, ignore_errors=True)

    def _settings_file(self, version: str) -> Path:
        return self.path / "settings" / f"{version}.json"

    def _models_folder(self, version: str) -> Path:
        return self.path / "models" / version


def check_fit(identity: Identity, setup: Setup, folder: Path) -> None:
    """Stored decisions hold labels and actions by their place in these lists."""
    for noun, stored, given in (
        ("labels", identity.labels, setup.vocabulary.labels),
        ("actions", identity.actions, setup.vocabulary.actions),
    ):
        if tuple(stored) != given:
            raise JobError(
                f"the state in {folder} has the {noun} {', '.join(stored)}, but the settings have "
                f"{', '.join(given)}; go back to those, or use a new state folder"
            )

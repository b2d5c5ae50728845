"""The state folder: who it belongs to, and the models and settings that its decisions used."""

import logging
import secrets
import shutil
from collections.abc import Collection
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from flows.errors import JobError
from flows.settings.setup import PRECOMPUTED, Setup, load_setup
from flows.settings.tree import Settings
from flows.state import kept, lineup, migrations
from flows.state.checkpoint import Checkpoint, lock, new_marker, read_checkpoint
from flows.state.damage import DamagedFileError
from flows.state.files import (
    FORMAT,
    UNCHECKED_FORMAT,
    read_versioned,
    sync,
    wait_for_lock,
    write_versioned,
)
from flows.state.lineup import StoredLineup
from flows.state.store import FolderStore
from learners.classifiers.scorer import Scorer
from learners.engine.config import Secrets
from learners.engine.consistency import check_logs, check_snapshot
from learners.state.store import MANIFEST

log = logging.getLogger(__name__)

_IDENTITY_FILE = "job.json"


class Identity(msgspec.Struct, omit_defaults=True):
    """What stays the same for the life of a state folder."""

    format: int
    job: str
    seed: str
    salt: str
    labels: list[str]
    actions: list[str]
    topics: dict[str, str]
    """Empty unless it is a job's state. A job can only start warm from any other."""
    partitions: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]
    table: dict[str, Any] | None = None
    """Only in what `boltzflow.Engine` saved: its `[table]` settings."""
    relayed: bool = False
    """The job began with a relay. One that came later shows in the checkpoints."""

    @property
    def is_backtest(self) -> bool:
        return not self.topics and self.table is None

    @property
    def secrets(self) -> Secrets:
        return Secrets(self.seed, self.salt)

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.labels), len(self.actions)


def new_identity(setup: Setup, topics: dict[str, str], partitions: int) -> Identity:
    job, seed, salt = (secrets.token_hex(size) for size in (6, 16, 16))
    labels, actions = list(setup.vocabulary.labels), list(setup.vocabulary.actions)
    return Identity(FORMAT, job, seed, salt, labels, actions, topics, partitions)


class StateFolder:
    """The state of a job, a backtest or a saved engine."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.identity_file = path / _IDENTITY_FILE
        self.lineup_file = path / lineup.FILE
        self._kept: list[str] = []

    def exists(self) -> bool:
        """False where a new state can begin. A state that has lost its identity is an error."""
        begun = any(self.path.glob(f"partition-*/{MANIFEST}"))
        if not (found := self.identity_file.exists()) and begun:
            raise DamagedFileError(self.identity_file, "it is missing")
        return found

    def identity(self) -> Identity:
        if not self.exists():
            raise JobError(f"{self.path} is no state folder: it has no {_IDENTITY_FILE}")
        identity = read_versioned(self.identity_file, Identity)
        if identity.topics and not identity.topics.keys() >= {"events", "labels", "decisions"}:
            raise DamagedFileError(self.identity_file, "it lacks a topic")
        return identity

    def is_relayed(self, checkpoints: dict[int, Checkpoint] | None = None) -> bool:
        """Whether its job's labels come through the relay. Give `checkpoints` if they are read."""
        relays = (one.position.relay for one in (checkpoints or self.checkpoints()).values())
        return self.identity().relayed or any(relays)

    def create(self, identity: Identity) -> None:
        """Of several processes that start together, the first one's identity stands.

        A state that is already there is upgraded.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        found = [path.name for path in self.path.iterdir() if path.name[0] != "."]
        if self.exists():
            self.upgrade()
            return
        if set(found) - {"lost+found"}:
            raise JobError(f"{self.path} is not empty, and is no state folder; name a new one")
        for number in range(identity.partitions):
            new_marker(self.partition(number)).touch(0o600)
        sync(self.path)
        write_versioned(self.identity_file, identity, replace=False)

    def upgrade(self) -> None:
        """Bring the state to the present format. Call it before locking any partition."""
        if self._oldest_format() not in migrations.STEPS:
            return
        with ExitStack() as locks:
            # The other processes of a cluster wait here, and then find nothing to do.
            locks.enter_context(wait_for_lock(self.identity_file))
            if (oldest := self._oldest_format()) not in migrations.STEPS:
                return
            folders = [path for path in self.path.glob("partition-*") if path.is_dir()]
            # Those with a lock file first, so that a refusal makes none.
            for folder in sorted(folders, key=lambda folder: not (folder / "lock").exists()):
                locks.enter_context(lock(folder))
            checkpoints = self.checkpoints()
            for number, checkpoint in checkpoints.items():
                self.check_values(number, checkpoint)
            files = [self.partition(number) / MANIFEST for number in checkpoints]
            migrations.migrate(self.identity_file, files, locks)
        log.info(
            "The state in %s is upgraded from format %d to %d, which earlier versions cannot open.",
            *(self.path, oldest, self.identity().format),
        )

    def partition(self, number: int) -> Path:
        return self.path / f"partition-{number}"

    def checkpoints(self) -> dict[int, Checkpoint]:
        """By partition, of those that have begun."""
        identity, checkpoints = self.identity(), {}
        for number in range(identity.partitions):
            folder = self.partition(number)
            # Before the checkpoint, since a running job writes that and then removes the marker.
            marked = new_marker(folder).exists()
            may_be_new = identity.topics and (marked or identity.format == UNCHECKED_FORMAT)
            if checkpoint := read_checkpoint(folder):
                check_snapshot(FolderStore(folder), checkpoint.engine, *identity.sizes)
                checkpoints[number] = checkpoint
            elif not may_be_new:
                raise DamagedFileError(folder / MANIFEST, "it is missing")
        return checkpoints

    def check_values(self, number: int, checkpoint: Checkpoint) -> None:
        """Without checksums, only the values in a partition's logs can show damage."""
        if checkpoint.format == UNCHECKED_FORMAT:
            with closing(FolderStore(self.partition(number))) as store:
                check_logs(store, checkpoint.engine, *self.identity().sizes)

    def keep(self, setup: Setup) -> None:
        """Recovery must decide again with these, whatever the job is restarted with."""
        if (versions := [*setup.engine.policy.versions, setup.settings_version]) == self._kept:
            return
        kept.keep_settings(self._settings_file(setup.settings_version), setup)
        for scorer in setup.scorers.all if setup.scorers else ():
            self.keep_models(scorer)
        sync(self.path)
        self._kept = versions

    def keep_models(self, scorer: Scorer) -> None:
        kept.keep_models(self.models_folder(scorer.version), scorer.files)

    def kept_files(self, models_version: str, settings_version: str) -> dict[Path, bytes]:
        """The copies of these versions, checked. A backtest keeps none."""
        if self.identity().is_backtest:
            return {}
        file = self._settings_file(settings_version)
        files = {file: kept.read_settings(file)}
        if models_version != PRECOMPUTED:
            files |= self.model_files(models_version)
        return files

    def model_files(self, version: str) -> dict[Path, bytes]:
        """Checked."""
        folder, listed = self.models_folder(version), self.identity().format != UNCHECKED_FORMAT
        return {
            folder / name: text for name, text in kept.read_models(folder, listed=listed).items()
        }

    def kept_tables(self, models_version: str, settings_version: str) -> dict[str, dict[str, Any]]:
        """The kept settings, with the path of the kept models."""
        file = self._settings_file(settings_version)
        tables = msgspec.json.decode(self.kept_files(models_version, settings_version)[file])
        try:
            msgspec.convert(tables, Settings)
        except msgspec.ValidationError as error:
            raise JobError(
                f"{file} is from a later boltzflow ({error}); upgrade this one"
            ) from None
        tables["decisions"].setdefault("sharing", "none")
        if models_version != PRECOMPUTED:
            tables["models"]["path"] = str(self.models_folder(models_version))
        return dict(tables)

    def kept(
        self, models_version: str, settings_version: str, now: Settings | None = None
    ) -> Setup:
        """Kept settings say how to read messages. Those of `now` say where messages and their
        schemas are."""
        settings = msgspec.convert(self.kept_tables(models_version, settings_version), Settings)
        if now:
            settings = replace(settings, topics=now.topics, schema_registry=now.schema_registry)
        return load_setup(settings)

    def lineup(self) -> StoredLineup | None:
        """Only a job has one."""
        if not self.lineup_file.exists():
            return None
        try:
            return read_versioned(self.lineup_file, StoredLineup)
        except DamagedFileError as error:
            advice = "delete it, and start the job with the --models that are to decide"
            raise DamagedFileError(self.lineup_file, error.problem, advice) from None

    def drop_models_but(self, versions: Collection[str]) -> None:
        for models in self.path.glob("models/[!.]*"):
            if models.name not in versions:
                shutil.rmtree(models, ignore_errors=True)

    def _oldest_format(self) -> int:
        return min([self.identity().format, *(one.format for one in self.checkpoints().values())])

    def _settings_file(self, version: str) -> Path:
        return self.path / "settings" / f"{version}.json"

    def models_folder(self, version: str) -> Path:
        return self.path / "models" / version


def check_fit(identity: Identity, setup: Setup, folder: Path | str) -> None:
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

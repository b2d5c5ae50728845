"""States that a released boltzflow wrote through its own commands, with the topics of their time.

To add a release's archive, give its executable, a broker and its version:

    python -m tests.flows.state.archives VENV/bin/boltzflow 127.0.0.1:19092 0.1.0

An archive holds:

- `crashed`: a job that was killed with decisions and outcomes past its checkpoint.
- `backup`: an earlier `state backup` of that job.
- `warm`: a backtest's state.
- `models`, and `topics.json` with the five topics as they were after the kill.
- `more.json`: further input. `continued.json` is what the release made of it from `crashed` and
  from `backup`, and `warmed.json` what it made of it on empty topics, starting from `warm`.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from confluent_kafka import Producer

from flows.state.files import read_versioned, write_versioned
from flows.state.folder import StateFolder
from producers.kafka.connection import librdkafka_config, open_admin
from producers.kafka.settings import KafkaSettings
from producers.kafka.topics import ensure_topics, partition_of
from tests.support.brokers import read_topic, unique_topics, variables
from tests.support.engine import Harness, is_event
from tests.support.jobs import wait_until
from tests.support.models import WIDTH, examples, saved, trained
from tests.support.traffic import messy_stream, tidy_stream

ARCHIVES = Path(__file__).parent / "releases"
VERSIONS = sorted(path.name.removesuffix(".tar.xz") for path in ARCHIVES.glob("*.tar.xz"))
ROLES = ("events", "labels", "decisions", "outcomes", "dead_letters")
PARTITIONS, KEYS = 2, ("pe", "pdf", "日本")
START = 1_700_000_000_000
SETTINGS = {
    "BOLTZFLOW_DECISIONS_SEED": "0",
    "BOLTZFLOW_COSTS_FALSE_POSITIVE": "2",
    "BOLTZFLOW_LEDGER_LABEL_WINDOW": "20m",
    "BOLTZFLOW_LEDGER_EARLY_WINDOW": "5m",
    "BOLTZFLOW_GUARDS_MAX_FPR": "0.3",
}


class Topics:
    """Five fresh topics. A record is [partition, offset, timestamp, key, value]."""

    def __init__(self, kafka, contents=None):
        self.kafka, self.names = kafka, unique_topics(PARTITIONS)
        # The records keep their timestamps, which any retention would have passed.
        lasting = {"num_partitions": PARTITIONS, "configs": {"retention.ms": "-1"}}
        with closing(open_admin(kafka)) as admin:
            admin.create_topics({getattr(self.names, role): lasting for role in ROLES})
        ensure_topics(kafka, self.names)
        self._producer = Producer(librdkafka_config(kafka) | {"max.in.flight": 1})
        self.append(contents or {})

    @property
    def variables(self):
        return SETTINGS | variables(self.kafka, self.names)

    def append(self, contents):
        misplaced = []
        for role, records in contents.items():
            for partition, offset, timestamp, key, value in records:

                def check(error, message, offset=offset):
                    if error or offset not in (None, message.offset()):
                        misplaced.append((error, offset))

                self._producer.produce(
                    getattr(self.names, role), value, key, partition, check, timestamp=timestamp
                )
        assert not self._producer.flush(60)
        assert not misplaced

    def records(self, role):
        return [
            [one.partition, one.offset, one.timestamp, key, one.value.decode()]
            for one in read_topic(self.kafka, getattr(self.names, role))
            for key in [one.key and one.key.decode()]
        ]

    def output(self):
        return {
            role: [json.loads(record[-1]) for record in self.records(role)]
            for role in ("decisions", "outcomes")
        }

    def adopt(self, state):
        """Point a state at these topics, and leave it in its format."""
        identity = read_versioned(state / "job.json", dict)
        identity.pop("checksum", None)
        identity["topics"] = {role: getattr(self.names, role) for role in identity["topics"]}
        write_versioned(state / "job.json", identity)


def unpacked(name, folder, source=ARCHIVES):
    with tarfile.open(source / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def released_setup(archive):
    state = StateFolder(archive / "crashed")
    checkpoint = state.checkpoints()[0]
    return state.kept(checkpoint.models, checkpoint.settings)


def opened(state, number, setup):
    """A partition's engine at its checkpoint."""
    harness = Harness(state.partition(number))
    harness._secrets = state.identity().secrets
    harness._open(setup, state.checkpoints()[number].engine)
    return harness


def as_records(messages):
    contents = {"events": [], "labels": []}
    for message in messages:
        key, time = message["key"], START + message["time"]
        record = [partition_of(key, PARTITIONS), None, time, key]
        contents["events" if is_event(message) else "labels"].append(
            [*record, json.dumps(message | {"time": time})]
        )
    return contents


class Release:
    """A release's command, run in `folder` so that it sees only relative paths."""

    def __init__(self, executable, kafka, folder):
        self.executable, self.kafka, self.folder = executable, kafka, folder

    def start(self, topics, *arguments, **more):
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        settings = inherited | (topics.variables if topics else SETTINGS) | more
        return subprocess.Popen([self.executable, *arguments], cwd=self.folder, env=settings)

    def run(self, topics, *arguments):
        assert self.start(topics, *arguments).wait() == 0

    def run_to_end(self, topics, state, *flags):
        self.run(topics, "run", "--until-end", "--models", "models", "--state", state, *flags)
        return topics.output()

    def crash(self, first, second, third):
        """Returns the topics' contents."""
        topics = Topics(self.kafka, as_records(first))
        topics.append({"events": [[0, None, START, "pe", "{cut off"]]})
        self.run_to_end(topics, "crashed")
        self.run(topics, "state", "backup", "backup", "--state", "crashed")
        topics.append(as_records(second))
        before = self.run_to_end(topics, "crashed")
        flags = "--models", "models", "--state", "crashed"
        job = self.start(topics, "run", *flags, BOLTZFLOW_JOB_CHECKPOINT_INTERVAL="1h")
        try:
            # In steps, so that the order of play depends on arrival and not only on time.
            decided = len(before["decisions"])
            for part in (third[: len(third) // 2], third[len(third) // 2 :]):
                topics.append(as_records(part))
                decided += sum(map(is_event, part))
                wait_until(lambda: len(topics.records("decisions")) == decided)  # noqa: B023
        finally:
            job.kill()
            job.wait()
        contents = {role: topics.records(role) for role in ROLES}
        for number in range(PARTITIONS):
            path = self.folder / "crashed" / f"partition-{number}" / "checkpoint.json"
            checkpoint = json.loads(path.read_text())
            ends = {role: sum(one[0] == number for one in contents[role]) for role in ROLES}
            assert checkpoint["position"]["decisions"] < ends["decisions"]
            assert checkpoint["decider"]["outcomes"] < ends["outcomes"]
        return contents

    def continued(self, state, contents, more):
        topics = Topics(self.kafka, contents)
        topics.append(more)
        topics.adopt(shutil.copytree(self.folder / state, self.folder / "copy"))
        output = self.run_to_end(topics, "copy")
        shutil.rmtree(self.folder / "copy")
        return output

    def warmed(self, more):
        stream = tidy_stream(3000, 1, keys=KEYS, features=True)
        labels = {one["id"]: one["label"] for one in stream if not is_event(one)}
        rows = [
            {"id": one["id"], "key": one["key"], "time": START + one["time"] - 4_000_000}
            | {"label": labels[one["id"]]}
            | {f"Column_{n}": float(one["features"][n]) for n in range(WIDTH)}
            for one in filter(is_event, stream)
        ]
        pq.write_table(pa.Table.from_pylist(rows), self.folder / "table.parquet")
        flags = "--models", "models", "--partitions", str(PARTITIONS), "--label-delay", "20s"
        self.run(None, "backtest", "table.parquet", "--out", "out", *flags)
        (self.folder / "out" / "state").rename(self.folder / "warm")
        return self.run_to_end(Topics(self.kafka, more), "warmed", "--warm-start", "warm")


def write(release, target):
    folder = release.folder
    saved(folder / "models", a=trained(*examples(0)), b=trained(*examples(1), num_leaves=8))
    stream = messy_stream(3300, keys=KEYS, features=True)
    for message in filter(is_event, stream):
        message["features"][0] = round(message["features"][0], 3)
    contents = release.crash(stream[:-2000], stream[-2000:-1400], stream[-1400:-800])
    more = as_records(stream[-800:])
    continued = release.continued("crashed", contents, more)
    assert release.continued("backup", contents, more) == continued
    new = {
        role: [one for one in messages if json.dumps(one) not in known]
        for role, messages in continued.items()
        for known in [{json.dumps(json.loads(record[-1])) for record in contents[role]}]
    }
    files = {"topics": contents, "more": more, "continued": new, "warmed": release.warmed(more)}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    pack(folder, ("crashed", "backup", "warm", "models", *(f"{n}.json" for n in files)), target)


def pack(folder, names, target):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(target, "x:xz") as archive:
        for name in names:
            archive.add(folder / name, name, filter=anonymous)


if __name__ == "__main__":
    executable, address, version = sys.argv[1:]
    kafka = KafkaSettings(bootstrap_servers=address, group=f"tests-{uuid.uuid4().hex[:10]}")
    ARCHIVES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        write(Release(executable, kafka, Path(scratch)), ARCHIVES / f"{version}.tar.xz")

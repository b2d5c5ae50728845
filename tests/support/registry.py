"""Apicurio Registry for tests, and messages in its wire format.

To keep one running: `python -m tests.support.registry PORT`.
With TEST_REGISTRY=URL, the tests use that one instead of starting their own.
"""

import argparse
import fcntl
import json
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from urllib.request import Request, urlopen

import fastavro
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from flows.codecs.schemas.proto_files import descriptors
from tests.support.brokers import _CACHE, free_ports

_VERSION = "2.3.1.Final"
_NAME = f"apicurio-registry-app-{_VERSION}"
_START_SECONDS = 120


def _jar():
    _CACHE.mkdir(parents=True, exist_ok=True)
    with (_CACHE / "registry-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (_CACHE / _NAME).exists():
            with tempfile.TemporaryDirectory(dir=_CACHE) as name:
                artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{_VERSION}:tar.gz:all"
                maven = ["mvn", "-q", "-B", "dependency:copy", artifact, "-DoutputDirectory=."]
                subprocess.run(maven, cwd=name, check=True)
                with tarfile.open(Path(name, f"{_NAME}-all.tar.gz")) as archive:
                    archive.extractall(Path(name, _NAME))
                Path(name, _NAME).rename(_CACHE / _NAME)
    return _CACHE / _NAME / f"{_NAME}-runner.jar"


class Registry:
    """Any registry at `url`, as a producer uses it."""

    def __init__(self, url):
        self.url = url

    def request(self, path, body=None, method=None):
        headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        data = None if body is None else json.dumps(body).encode()
        with urlopen(
            Request(f"{self.url}/{path}", data, headers, method=method), timeout=60
        ) as got:
            return json.load(got)

    def register(self, subject, schema, kind="AVRO", references=None):
        """Its id. `references` gives, by name, the subjects whose first versions it imports."""
        body = {"schema": schema if isinstance(schema, str) else json.dumps(schema)}
        body["schemaType"] = kind
        body["references"] = [
            {"name": name, "subject": other, "version": 1}
            for name, other in (references or {}).items()
        ]
        return self.request(f"subjects/{subject}/versions", body)["id"]

    def avro_writer(self, subject, schema):
        """Registers the schema, and gives a function from a record to its message."""
        schema_id, parsed = self.register(subject, schema), fastavro.parse_schema(schema)
        return lambda record: framed(schema_id, avro_body(parsed, record))


class Apicurio(Registry):
    """It keeps its schemas in memory: they outlast `pause`, but not `stop`."""

    def __init__(self, folder, *, port=None):
        self.folder, self._port = Path(folder), port or free_ports(1)[0]
        self.folder.mkdir(parents=True, exist_ok=True)
        self.process = None
        super().__init__(f"http://127.0.0.1:{self._port}/apis/ccompat/v6")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        flags = ["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
        flags += ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={self._port}"]
        log = self.folder / "registry.log"
        with log.open("w") as output:
            command = ["java", *flags, "-jar", _jar()]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                return self.request("subjects")
            time.sleep(0.1)
        self.stop()
        raise RuntimeError(f"Apicurio did not start:\n{log.read_text()[-3000:]}")

    def pause(self):
        """It then takes connections, and answers none."""
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def stop(self):
        self.process.kill()
        self.process.wait()


def framed(schema_id, body):
    """For Protobuf, the body begins with its message indexes: one zero byte for the first type."""
    return b"\0" + schema_id.to_bytes(4) + body


def avro_body(schema, record):
    fastavro.schemaless_writer(stream := BytesIO(), schema, record)
    return stream.getvalue()


def message_class(text, name):
    """What protoc would generate for a type in this .proto text."""
    pool = DescriptorPool()
    for file in descriptors(text, {}):
        pool.Add(file)
    return GetMessageClass(pool.FindMessageTypeByName(name))


def main():
    parser = argparse.ArgumentParser(description="Run Apicurio on loopback until interrupted.")
    parser.add_argument("port", type=int)
    port = parser.parse_args().port
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="registry-") as folder,
        Apicurio(folder, port=port) as registry,
    ):
        print(f'[schema_registry]\nurl = "{registry.url}"', flush=True)
        registry.process.wait()


if __name__ == "__main__":
    main()

"""Apache Kafka for tests and benchmarks.

To keep one running: `python -m tests.support.brokers PORT [--secured]`.
With TEST_KAFKA=HOST:PORT, the tests use that broker instead of starting their own.
"""

import argparse
import fcntl
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
import zlib
from collections import namedtuple
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from producers.kafka.connection import librdkafka_config, open_admin
from producers.kafka.settings import KafkaSettings, TopicSettings
from tests.support.certificates import issue, make_authority
from tests.support.token_endpoint import AUDIENCE, publish_key

_POM = Path(__file__).with_name("pom.xml")
_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "boltzflow-tests"
_SECURED_PROTOCOLS = ("SSL", "SASL_SSL", "SASL_PLAINTEXT")
_USERNAME = "boltzflow"
_START_SECONDS = 300
_LIGHT_BROKER = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "num.network.threads": 1,
    "num.io.threads": 2,
    "log.cleaner.dedupe.buffer.size": 2**21,
    "log.index.size.max.bytes": 2**20,
    # A killed broker cannot register again until its old session has lapsed.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 500,
}

Record = namedtuple("Record", "partition offset timestamp key value headers")


def missing_for_apache_kafka():
    """What must be installed before ApacheKafka can start, or None."""
    if not shutil.which("java"):
        return "Java 17 or later"
    return None if _jars().exists() or shutil.which("mvn") else "Maven"


def java(*arguments, heap="128m"):
    """The command that runs a class or a source file with Kafka's jars, at little CPU."""
    _CACHE.mkdir(parents=True, exist_ok=True)
    with (_CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _jars().exists():
            partial = _jars().with_suffix(".partial")
            maven = ["mvn", "-q", "-B", "-f", _POM, "dependency:copy-dependencies"]
            subprocess.run([*maven, f"-DoutputDirectory={partial}"], check=True)
            partial.rename(_jars())
    flags = [f"-Xmx{heap}", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
    flags += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    flags += ["-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"]
    return ["java", *flags, "-cp", str(_jars() / "*"), *map(str, arguments)]


def _jars():
    return _CACHE / f"kafka-{zlib.crc32(_POM.read_bytes()):08x}"


class ApacheKafka:
    """A one-node cluster, which comes back on the same ports and data after `stop` or `kill`.

    With `secured`, it also listens for SSL (with client certificates), SASL_SSL and SASL_PLAINTEXT.
    `port` is then that of SASL_SSL. `properties` override the broker's.
    """

    def __init__(
        self, folder, *, host="127.0.0.1", port=None, secured=False, heap="512m", properties=None
    ):
        self.folder, self.host, self._heap = Path(folder).resolve(), host, heap
        self.folder.mkdir(parents=True, exist_ok=True)
        listeners = ("CONTROLLER", "PLAINTEXT", *(_SECURED_PROTOCOLS if secured else ()))
        self._ports = dict(zip(listeners, free_ports(len(listeners), host), strict=True))
        if port:
            self._ports["SASL_SSL" if secured else "PLAINTEXT"] = port
        self.address = f"{host}:{self._ports['PLAINTEXT']}"
        self.password = secrets.token_hex(12) if secured else None
        self.process = None
        self._file = self.folder / "server.properties"
        lines = self._properties() | (self._secure() if secured else {}) | (properties or {})
        self._file.write_text("")
        self.configure(lines)

    @property
    def controller_address(self):
        return f"{self.host}:{self._ports['CONTROLLER']}"

    @property
    def _keys_url(self):
        return (self.folder / "jwks.json").as_uri()

    def configure(self, properties):
        """For the next start. Of two lines for a property, the later counts."""
        with self._file.open("a") as file:
            file.writelines(f"{name}={value}\n" for name, value in properties.items())

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.launch()
        self.wait_until_started()

    def launch(self):
        if not (self.folder / "data").exists():
            self._format()
        with (self.folder / "broker.log").open("w") as output:
            keys = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self._keys_url}"
            command = java(keys, "kafka.Kafka", self._file, heap=self._heap)
            self.process = subprocess.Popen(command, stdout=output, stderr=output)

    def wait_until_started(self):
        log, deadline = self.folder / "broker.log", time.monotonic() + _START_SECONDS
        while "Kafka Server started" not in log.read_text():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Apache Kafka did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.1)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def security(self, protocol="SASL_SSL", mechanism="SCRAM-SHA-512"):
        """The `[kafka]` table for one of the secured listeners. A TokenEndpoint adds its own."""
        table = {"bootstrap_servers": f"{self.host}:{self._ports[protocol]}"}
        table["security_protocol"] = protocol
        if protocol.endswith("SSL"):
            table["ssl_ca_location"] = str(self.folder / "ca.pem")
        if protocol == "SSL":
            return table | {
                "ssl_certificate_location": str(self.folder / "client.pem"),
                "ssl_key_location": str(self.folder / "client.key"),
                "ssl_key_password_file": str(self.folder / "password"),
            }
        if mechanism in ("OAUTHBEARER", "AWS_MSK_IAM"):
            return table | {"sasl_mechanism": mechanism}
        return table | {
            "sasl_mechanism": mechanism,
            "sasl_username": _USERNAME,
            "sasl_password_file": str(self.folder / "password"),
        }

    def _properties(self):
        listeners = [f"{name}://{self.host}:{port}" for name, port in self._ports.items()]
        protocols = ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in list(self._ports)[1:])]
        return _LIGHT_BROKER | {
            "log.dirs": self.folder / "data",
            "listeners": ",".join(listeners),
            "advertised.listeners": ",".join(listeners[1:]),
            "listener.security.protocol.map": ",".join(protocols),
            "controller.quorum.voters": f"1@{self.controller_address}",
        }

    def _secure(self):
        make_authority(self.folder)
        issue(self.folder, "broker", host=self.host)
        issue(self.folder, "client", password=self.password)
        (self.folder / "password").write_text(f"{self.password}\n")
        parts = [(self.folder / name).read_text() for name in ("broker.key", "broker.pem")]
        (self.folder / "keystore.pem").write_text("".join(parts))
        package = "org.apache.kafka.common.security"
        plain = f'{package}.plain.PlainLoginModule required user_{_USERNAME}="{self.password}";'
        scram = f"{package}.scram.ScramLoginModule required;"
        logins = {"PLAIN": plain, "SCRAM-SHA-256": scram, "SCRAM-SHA-512": scram}
        logins["OAUTHBEARER"] = f"{package}.oauthbearer.OAuthBearerLoginModule required;"
        publish_key(self.folder)
        validators = {
            f"listener.name.{listener}.oauthbearer.sasl.server.callback.handler.class": (
                f"{package}.oauthbearer.OAuthBearerValidatorCallbackHandler"
            )
            for listener in ("sasl_ssl", "sasl_plaintext")
        }
        return {
            **validators,
            "sasl.oauthbearer.jwks.endpoint.url": self._keys_url,
            # The default one checks neither the signature nor the audience.
            "sasl.oauthbearer.jwt.validator.class": f"{package}.oauthbearer.BrokerJwtValidator",
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.clock.skew.seconds": 0,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.folder / "ca.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(logins),
        } | {
            f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config": login
            for listener in ("sasl_ssl", "sasl_plaintext")
            for mechanism, login in logins.items()
        }

    def _format(self):
        arguments = ["format", "--config", self._file, "--cluster-id", "Ym9sdHpmbG93LXRlc3RzIQ"]
        for bits in (256, 512) if self.password else ():
            user = f"[name={_USERNAME},password={self.password}]"
            arguments += ["--add-scram", f"SCRAM-SHA-{bits}={user}"]
        result = subprocess.run(java("kafka.tools.StorageTool", *arguments), capture_output=True)
        if result.returncode:
            raise RuntimeError(f"Kafka's storage was not formatted:\n{result.stderr.decode()}")


def free_ports(count, host="127.0.0.1"):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((host, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def unique_topics(partitions=None):
    prefix, defaults = uuid.uuid4().hex[:10], TopicSettings()
    fields = ("events", "labels", "decisions", "outcomes", "dead_letters")
    names = {field: f"{prefix}-{getattr(defaults, field)}" for field in fields}
    return TopicSettings(**names, partitions=partitions)


def variables(*sections):
    """The BOLTZFLOW_* variables that give a command these KafkaSettings and TopicSettings."""
    tables = {KafkaSettings: "kafka", TopicSettings: "topics"}
    return {
        f"BOLTZFLOW_{tables[type(section)]}_{field}".upper(): (
            as_toml if field == "properties" else str
        )(value)
        for section in sections
        for field in section.__struct_fields__
        if (value := getattr(section, field)) not in (None, {})
    }


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{name}" = {as_toml(value[name])}' for name in value) + "}"
    return json.dumps(value, ensure_ascii=False)


def assert_connects(table):
    with closing(open_admin(KafkaSettings(**table, connect_timeout="30s"))) as admin:
        assert admin.describe_cluster()["brokers"]


def read_topic(kafka, topic):
    """All its committed records, partition by partition."""
    config = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
    config |= {"fetch.wait.max.ms": 2, "fetch.queue.backoff.ms": 5, "log_level": 0}
    with closing(Consumer(librdkafka_config(kafka) | config)) as consumer:
        unread, records = set(consumer.list_topics(topic, 60).topics[topic].partitions), []
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
        deadline = time.monotonic() + _START_SECONDS
        while unread:
            assert time.monotonic() < deadline, f"cannot read {topic}"
            if (one := consumer.poll(0.1)) is None:
                continue
            if not one.error():
                place = one.partition(), one.offset()
                records.append(
                    Record(*place, one.timestamp()[1], one.key(), one.value(), one.headers() or [])
                )
            elif one.error().code() == KafkaError._PARTITION_EOF:
                unread.discard(one.partition())
    return sorted(records, key=lambda record: (record.partition, record.offset))


def main():
    parser = argparse.ArgumentParser(description="Run Apache Kafka on loopback until interrupted.")
    parser.add_argument("port", type=int)
    parser.add_argument("--secured", action="store_true", help="ask for TLS and SCRAM on PORT")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="kafka-") as folder,
        ApacheKafka(folder, port=arguments.port, secured=arguments.secured, heap="1g") as broker,
    ):
        table = broker.security() if arguments.secured else {"bootstrap_servers": broker.address}
        lines = (f'{key} = "{value}"' for key, value in table.items())
        print("[kafka]", *lines, sep="\n", flush=True)
        broker.process.wait()


if __name__ == "__main__":
    main()

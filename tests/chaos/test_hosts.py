"""A cluster on separate hosts, which are network namespaces on a bridge of this test's own."""

import os
import shutil
import subprocess
import time

import pytest

from producers.kafka.settings import KafkaSettings
from tests.chaos.checker import check
from tests.support.brokers import ApacheKafka, missing_for_apache_kafka
from tests.support.command import command_line
from tests.support.engine import is_event, setup_from
from tests.support.jobs import PATIENCE, Deployment, wait_until
from tests.support.tools import unavailable
from tests.support.traffic import messy_stream

CUT_OFF_SECONDS = float(os.environ.get("TEST_CUT_OFF_SECONDS", 6))
NAME = f"bf{os.getpid()}"
# A range that is set aside for tests of networks.
NETWORK = f"198.18.{os.getpid() % 250}"


def ip(words, check=True):
    return subprocess.run(["ip", *words.split()], check=check, capture_output=True)


@pytest.fixture
def hosts():
    if not shutil.which("ip") or ip(f"link add {NAME} type bridge", check=False).returncode:
        unavailable("needs the right to make network namespaces")
    names = [f"{NAME}h{number}" for number in range(2)]
    try:
        ip(f"address add {NETWORK}.1/24 dev {NAME}")
        ip(f"link set {NAME} up")
        for number, name in enumerate(names, 2):
            ip(f"netns add {name}")
            ip(f"link add {name} master {NAME} up type veth peer name eth0 netns {name}")
            ip(f"-n {name} address add {NETWORK}.{number}/24 dev eth0")
            ip(f"-n {name} link set eth0 up")
        yield names
    finally:
        for name in names:
            ip(f"netns delete {name}", check=False)
        ip(f"link delete {NAME}")


@pytest.mark.slow
def test_two_hosts_share_the_work_and_wait_out_a_broker_that_is_cut_off(hosts, tmp_path):
    if missing := missing_for_apache_kafka():
        unavailable(f"needs Apache Kafka, which needs {missing}")
    stream, addresses = messy_stream(1500), f"{NETWORK}.2:2101,{NETWORK}.3:2101"
    with ApacheKafka(tmp_path / "kafka", host=f"{NETWORK}.1") as broker:
        kafka = KafkaSettings(bootstrap_servers=broker.address, connect_timeout="60s")
        with Deployment(kafka, tmp_path, 4) as job:
            flags = "run", "--addresses", addresses, "--process-id"
            processes = [
                job.start(command=["ip", "netns", "exec", host, *command_line(*flags, number)])
                for number, host in enumerate(hosts)
            ]
            job.send(stream[:1000])
            job.wait_for("decisions", sum(map(is_event, stream[:1000])), *processes)
            assert "partitions 1, 3 of" in processes[1].log.read_text()

            ip(f"link set {hosts[1]} down")
            job.send(stream[1000:2000])
            time.sleep(CUT_OFF_SECONDS)
            wait_until(lambda: "Kafka does not answer" in processes[1].log.read_text(), *processes)
            ip(f"link set {hosts[1]} up")
            job.wait_for("decisions", sum(map(is_event, stream[:2000])), *processes)

            processes[0].kill()
            assert processes[1].wait(PATIENCE)
            job.send(stream[2000:])
            job.run_to_end()
            sizes, faults = check(kafka, job.topics, setup_from(decisions={"seed": "0"}))
    assert not faults
    assert sizes["decisions"] == sum(map(is_event, stream))

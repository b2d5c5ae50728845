"""What the suite promises about itself."""

import os
import socket
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from flows.kafka import consumer, writer
from learners.compiled import compiled
from producers.kafka.connection import librdkafka_config, open_admin, open_producer
from producers.kafka.settings import KafkaSettings
from tests.support import default_broker
from tests.support.installation import ROOT
from tests.support.topics import open_consumer

SKIPPING = """
import pytest
from tests.support import real_data

def test_skip():
    pytest.skip("no reason")

def test_no_data(monkeypatch, tmp_path):
    monkeypatch.setattr(real_data, "FOLDER", tmp_path / "absent")
    monkeypatch.delenv("REAL_DATA", raising=False)
    real_data.real_file("a")

def test_part_of_the_data(monkeypatch, tmp_path):
    monkeypatch.setattr(real_data, "FOLDER", tmp_path)
    real_data.real_file("a")
"""


@pytest.mark.parametrize(("ci", "verdict"), [("true", "failure"), ("", "skipped")])
def test_in_ci_only_a_clone_without_real_data_may_skip_and_it_says_so(tmp_path, ci, verdict):
    (tmp_path / "test_a.py").write_text(SKIPPING)
    (tmp_path / "test_b.py").write_text("import pytest\npytest.importorskip('not_installed')")
    flags = ["-p", "tests.support.skips", "--disable-plugin-autoload", "--basetemp=temporary"]
    flags += ["--continue-on-collection-errors", "--junit-xml=results.xml"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *flags],
        cwd=tmp_path,
        env=os.environ | {"CI": ci, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    cases = ElementTree.parse(tmp_path / "results.xml").iter("testcase")
    assert {case.get("name"): case[0].tag.replace("error", "failure") for case in cases} == {
        "test_skip": verdict,
        "test_no_data": "skipped",
        "test_part_of_the_data": verdict,
        "test_b": verdict,
    }
    assert "test_a.py::test_no_data" in result.stdout.partition("NOT TESTED: 1 test")[2]


@pytest.mark.parametrize(
    "connect",
    [
        open_admin,
        open_consumer,
        open_producer,
        lambda kafka: consumer.Consumer(librdkafka_config(kafka) | {"group.id": "any"}),
        lambda kafka: writer.Producer(librdkafka_config(kafka)),
    ],
)
def test_no_client_reaches_for_the_default_broker(connect, monkeypatch):
    assert KafkaSettings().bootstrap_servers == f"localhost:{default_broker.PORT}"
    # A port of our own stands in for it, in case the guard fails.
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        monkeypatch.setattr(default_broker, "PORT", port := held.getsockname()[1])
        with pytest.raises(pytest.fail.Exception, match="default broker"):
            connect(KafkaSettings(bootstrap_servers=f"127.0.0.1:{port}", connect_timeout="100ms"))


def test_kernels_check_their_indices_unless_that_is_turned_off():
    @compiled
    def third(values):
        return values[2]

    # A view, so that the unchecked read stays inside the array.
    first_two = np.arange(3)[:2]
    if os.environ["NUMBA_BOUNDSCHECK"] == "0":
        assert third(first_two) == 2
    else:
        with pytest.raises(IndexError):
            third(first_two)

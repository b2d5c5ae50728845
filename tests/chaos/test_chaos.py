"""The short form of `make chaos`."""

from tests.chaos.scenario import Plan, run
from tests.support.brokers import ApacheKafka, missing_for_apache_kafka
from tests.support.tools import unavailable


def test_kills_a_broker_restart_and_another_process_count_leave_no_trace(tmp_path):
    if missing := missing_for_apache_kafka():
        unavailable(f"needs Apache Kafka, which needs {missing}")
    with ApacheKafka(tmp_path / "kafka") as broker:
        sizes, faults = run(Plan(kills=3, broker_restarts=1, count_changes=1), broker, tmp_path)
    assert not faults
    assert min(sizes["decisions"], sizes["outcomes"]) > 1000
    assert sizes["dead_letters"]


def test_the_checker_fails_when_repeats_are_not_suppressed(apache_kafka, tmp_path):
    _, faults = run(Plan(2, 0, 0, suppress_repeats=False), apache_kafka, tmp_path)
    assert faults["decisions repeated"]

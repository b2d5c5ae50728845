"""The job's reader and writer, at the limits of a broker and of the process."""

import json
import os
import re
import shlex
import signal
import time
from contextlib import closing

import pytest
from confluent_kafka import Producer
from kafka.errors import NotLeaderForPartitionError, RequestTimedOutError
from msgspec.structs import replace

from flows.codecs.codec import Messages, Output
from flows.errors import JobError
from flows.kafka import producers as pools
from flows.kafka.fetch_size import LARGEST, SMALLEST, FetchSize
from flows.kafka.plain_writer import PlainWriter
from flows.kafka.producers import Producers
from flows.kafka.reader import Reader
from flows.settings.tree import Settings
from flows.state.folder import StateFolder
from producers.kafka.connection import librdkafka_config
from producers.kafka.topics import ensure_topics
from tests.support.brokers import free_ports, read_topic
from tests.support.command import command_line
from tests.support.engine import event
from tests.support.jobs import PATIENCE, wait_until
from tests.support.kafka_proxy import KafkaProxy
from tests.support.topics import reconfigure
from tests.support.traffic import tidy_stream


def test_a_first_batch_that_must_be_retried_is_not_passed_by_the_second(
    apache_kafka, kafka, topics
):
    ensure_topics(kafka, topics)
    with closing(KafkaProxy(kafka)) as proxy:
        proxy.fail("Produce", NotLeaderForPartitionError)
        settings = Settings(kafka=proxy.kafka, topics=topics)
        with closing(Producers(settings.kafka, 1)) as producers:
            writer = PlainWriter(settings, 0, {topics.decisions: 0}, producers)
            writer.send(Output(Messages(["k"] * 2, [b"1", b"2"]), *[Messages([], [])] * 2))
            writer.flush()
        assert not proxy.pending
    assert [one.value for one in read_topic(kafka, topics.decisions)] == [b"1", b"2"]


@pytest.mark.parametrize("error", [NotLeaderForPartitionError, RequestTimedOutError])
def test_a_reader_waits_out_a_passing_error(apache_kafka, deploy, error):
    job = deploy()
    job.send([event("a"), event("b")])
    with closing(KafkaProxy(job.kafka)) as proxy:
        proxy.fail("Fetch", error)
        with closing(Reader(proxy.kafka, job.topics.events, 0, 0, 2)) as reader:
            found = []
            while not reader.at_end:
                found += [one.offset() for one in reader.fetch(10, 0.1)]
        assert not proxy.pending
    assert found == [0, 1]


def test_a_backlog_fits_topics_with_a_small_limit(deploy):
    job = deploy()
    for topic in (job.topics.decisions, job.topics.outcomes):
        reconfigure(job.kafka, topic, {"max.message.bytes": "20000"})
    job.send(tidy_stream(2000))
    job.run_to_end()
    assert len(job.read("decisions")) == len(job.read("outcomes")) == 2000


def test_large_compressed_events_are_fetched_a_few_at_a_time(apache_kafka, kafka, topics):
    ensure_topics(kafka, topics)
    producer = Producer(librdkafka_config(kafka) | {"compression.type": "zstd"})
    for _ in range(300):
        producer.produce(topics.events, b"x" * 900_000, partition=0)
    assert not producer.flush(PATIENCE)
    with closing(Reader(kafka, topics.events, 0, 0, 300)) as reader:
        sizes = []
        while not reader.at_end:
            # So that all of a fetch has been unpacked.
            time.sleep(0.3)
            sizes.append(len(reader.fetch(4096)))
    assert sum(sizes) == 300
    assert max(sizes) < 200


def test_a_reader_that_changes_its_fetch_size_misses_nothing(
    apache_kafka, kafka, topics, monkeypatch
):
    ensure_topics(kafka, topics)
    monkeypatch.setattr("flows.kafka.feeds._SIZING_MILLISECONDS", 50)
    producer = Producer(librdkafka_config(kafka) | {"batch.size": 10_000})
    for _ in range(5000):
        producer.produce(topics.events, b"x" * 500, partition=0)
    assert not producer.flush(PATIENCE)
    with closing(Reader(kafka, topics.events, 0, 0, 5000)) as reader:
        found = []
        while not reader.at_end:
            found += [one.offset() for one in reader.fetch(100, 0.1)]
            time.sleep(0.005)
        assert reader._feed.size.bytes > SMALLEST
    assert found == list(range(5000))


@pytest.mark.parametrize(
    ("size", "packed", "unpacked", "behind", "better"),
    [
        (SMALLEST, 10**6, 10**6, True, LARGEST),
        (SMALLEST, 2**20, 2**26, True, 2**19),
        (SMALLEST, 10**5, 10**9, True, None),
        (SMALLEST, SMALLEST, 0, True, None),
        (SMALLEST, 10**6, 10**6, False, None),
        (LARGEST, 10**5, 10**9, True, SMALLEST),
        (LARGEST, 0, 0, True, None),
        (LARGEST, 1000, 0, False, SMALLEST),
    ],
)
def test_the_fetch_size_follows_how_far_messages_unpack(size, packed, unpacked, behind, better):
    fetch = FetchSize(size)
    fetch.on_statistics(json.dumps({"rx_bytes": packed, "rxmsg_bytes": unpacked}))
    assert fetch.better(behind) == better


def test_a_lone_decision_does_not_pass_a_batch_that_must_be_retried(apache_kafka, kafka, topics):
    ensure_topics(kafka, topics)
    values, none = [b"%d" % number for number in range(21)], Messages([], [])
    with closing(KafkaProxy(kafka)) as proxy, closing(Producers(proxy.kafka, 1000)) as producers:
        settings = Settings(kafka=proxy.kafka, topics=topics)
        writer = PlainWriter(settings, 0, {topics.decisions: 0}, producers)

        def send(part):
            writer.send(Output(Messages(["k"] * len(part), part), none, none))

        # So that both producers are connected.
        for part in (values[:1], values[1:10]):
            send(part)
            writer.flush()
        proxy.fail("Produce", NotLeaderForPartitionError)
        send(values[10:20])
        wait_until(lambda: not proxy.pending)
        send(values[20:])
        writer.flush()
    assert [one.value for one in read_topic(kafka, topics.decisions)] == values


def test_partitions_that_share_producers_keep_their_own_accounts(apache_kafka, deploy):
    job, none = deploy(2), Messages([], [])
    settings, one = Settings(kafka=job.kafka, topics=job.topics), Messages(["k"], [b"{}"])
    ends = {job.topics.decisions: 0, job.topics.outcomes: 0}
    job.produce(job.topics.decisions, b"{}", partition=1)
    assert not job.producer.flush(PATIENCE)
    with closing(Producers(job.kafka, 1000)) as producers:
        first, second = (PlainWriter(settings, number, ends, producers) for number in range(2))
        second.send(Output(one, one, none))
        first.send(Output(one, one, none))
        first.flush()
        with pytest.raises(JobError, match="something else writes to partition 1"):
            second.flush()
    assert job.ends("outcomes") == [1, 0]


def test_a_pool_grows_while_its_producers_are_busy_and_shrinks_afterwards(
    apache_kafka, deploy, monkeypatch
):
    job, one, none = deploy(2), Messages(["k"], [b"{}"]), Messages([], [])
    monkeypatch.setattr(pools, "_CONNECTING_SECONDS", 0)
    with closing(KafkaProxy(job.kafka)) as proxy:
        settings, ends = Settings(kafka=proxy.kafka, topics=job.topics), {job.topics.decisions: 0}
        # A batch that must be retried waits this long.
        slow = replace(
            proxy.kafka, properties={"retry.backoff.ms": 1000, "retry.backoff.max.ms": 1000}
        )
        with closing(Producers(slow, 1000)) as producers:
            first, second = (PlainWriter(settings, n, ends, producers) for n in range(2))
            proxy.fail("Produce", NotLeaderForPartitionError)
            first.send(Output(one, none, none))
            wait_until(lambda: not proxy.pending)
            carrier = producers.prompt.least_busy()
            assert len(producers.prompt) == 2
            assert producers.prompt.least_busy() is not carrier
            second.send(Output(one, none, none))
            second.flush()
            first.flush()
            monkeypatch.setattr(pools, "_UNUSED_SECONDS", 0)
            producers.shrink()
            assert len(producers.prompt) == 1
    assert job.ends("decisions") == [1, 1]


@pytest.mark.slow
def test_idle_partitions_take_no_clients_and_write_no_checkpoints(deploy):
    job = deploy(16, job_checkpoint_interval="100ms")
    started = job.started()
    assert len(os.listdir(f"/proc/{started.pid}/task")) < 40
    assert len(os.listdir(f"/proc/{started.pid}/fd")) < 16 + 64
    saved = StateFolder(job.state).checkpoints()
    job.send([event("a", key="pe")])
    job.wait_for("decisions", 1, started)
    # Past a round of progress, in which each partition has its turn.
    time.sleep(6)
    later = StateFolder(job.state).checkpoints()
    changed = [
        one.position.events for number, one in later.items() if one.time > saved[number].time
    ]
    assert changed == [1]


@pytest.mark.slow
def test_too_few_open_files_are_named_with_a_limit_that_works(deploy):
    job = deploy(8)
    job.send([event("a")])

    def run_under(ulimit):
        script = f"{ulimit} && exec {shlex.join(command_line('run', '--until-end'))}"
        process = job.start(command=["bash", "-c", script])
        return process.wait(PATIENCE), process.log.read_text()

    status, said = run_under("ulimit -n 160")
    assert status == 1
    assert "more than the 160 open files" in said
    # The soft limit is the job's own to raise.
    assert run_under(re.search(r"ulimit -n \d+", said)[0] + " && ulimit -Sn 160")[0] == 0
    assert job.decided() == ["a"]


@pytest.mark.slow
def test_a_paused_process_holds_up_no_other(deploy):
    job, addresses = deploy(2), ",".join(f"127.0.0.1:{port}" for port in free_ports(2))
    processes = [job.start("--addresses", addresses, "--process-id", n) for n in range(2)]
    # The key pe is on partition 0, and elf on the other.
    job.send([event("a", key="pe"), event("b", key="elf")])
    job.wait_for("decisions", 2, *processes)
    processes[1].send_signal(signal.SIGSTOP)
    # Past the end of Bytewax's usual epoch.
    time.sleep(12)
    job.send([event("c", key="pe")])
    job.wait_for("decisions", 3, *processes)
    assert job.decided() == ["a", "c", "b"]

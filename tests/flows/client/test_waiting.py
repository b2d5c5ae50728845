"""`Client.decide` on a broker without a job, where the test gives or withholds the answers."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest
from confluent_kafka import Producer
from kafka.errors import OutOfOrderSequenceNumberError, TopicAuthorizationFailedError
from msgspec.structs import replace

from boltzflow import Decision, InputError
from flows.client import outbox
from flows.client.calls import Call
from flows.messages import Offsets, Versions
from producers.kafka.connection import librdkafka_config
from producers.kafka.embedded import embedded_broker
from producers.kafka.settings import KafkaSettings
from producers.kafka.tokens import TokenProvider
from producers.kafka.topics import ensure_topics
from tests.support.brokers import read_topic
from tests.support.jobs import PATIENCE, wait_until
from tests.support.token_endpoint import TokenEndpoint
from tests.support.topics import Transactions, connect, create_topics, limited, reconfigure

pytestmark = pytest.mark.usefixtures("apache_kafka")
slow = pytest.mark.slow


def decision(id, offset, action):
    chosen = action, {action: 1.0}, [0.5], action, "test"
    return Decision(1, id, "default", 0, *chosen, Versions("m", "s", "j"), Offsets(0, offset, 0))


def publish(producer, topics, *answer):
    producer.produce(topics.decisions, msgspec.json.encode(decision(*answer)), "default", 0)


def arrived(kafka, topics, count):
    wait_until(lambda: len(read_topic(kafka, topics.events)) == count)


def ask(client, id="a", timeout=PATIENCE, **more):
    return client.decide(id, scores=[0.5], timeout=timeout, **more)


def own_threads():
    return {one for one in threading.enumerate() if one.name.startswith("boltzflow-")}


@slow
def test_neither_a_late_nor_an_aborted_decision_is_taken_for_the_answer(kafka, topics):
    create_topics(kafka, topics)
    producer = Transactions(kafka)._producer
    with connect(kafka, topics) as client, ThreadPoolExecutor() as pool:
        assert ask(client, timeout=0).cause == "timeout"
        retry = pool.submit(ask, client)
        arrived(kafka, topics, 2)
        for offset, action, end in (
            (0, "late", producer.commit_transaction),
            (1, "aborted", producer.abort_transaction),
            (1, "right", producer.commit_transaction),
        ):
            producer.begin_transaction()
            publish(producer, topics, "a", offset, action)
            producer.flush()
            end(30)
        assert retry.result().action == "right"


def test_an_answer_may_come_before_the_acknowledgement(proxy, kafka, topics):
    create_topics(kafka, topics)
    producer = Producer(librdkafka_config(kafka))
    with connect(proxy.kafka, topics) as client:

        def answer_first(_):
            publish(producer, topics, "a", 0, "block")
            wait_until(lambda: client._line().calls._early)

        proxy.edit("Produce", answer_first, times=1)
        assert ask(client).action == "block"


@slow
@pytest.mark.parametrize("is_connected", [False, True])
def test_a_broker_that_hangs_holds_up_no_call(proxy, kafka, topics, is_connected):
    create_topics(kafka, topics)
    answering = threading.Event()
    with connect(proxy.kafka, topics) as client:
        if is_connected:
            client.connect()
        for api in ("Metadata", "Produce"):
            proxy.edit(api, lambda _: answering.wait(PATIENCE))
        answers = [ask(client, timeout=0.05, fallback="allow")]
        answers.append(asyncio.run(client.decide_async("b", [1], timeout=0.05, fallback="allow")))
        answering.set()
    reason = "Kafka has not acknowledged the event" if is_connected else "still connecting"
    assert all((one.action, one.cause) == ("allow", "timeout") for one in answers)
    assert all(reason in one.reason for one in answers)
    assert len(read_topic(kafka, topics.events)) == 2


def test_callers_who_leave_are_forgotten_and_their_events_sent(kafka, topics):
    create_topics(kafka, topics)

    async def leave(client):
        tasks = [asyncio.create_task(client.decide_async(n, [1], timeout=60)) for n in range(50)]
        await asyncio.sleep(0)
        assert len(client._line().calls) == 50
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert all(task.cancelled() for task in tasks)

    before = own_threads()
    with connect(kafka, topics) as client:
        asyncio.run(leave(client))
        client.flush()
        assert "the job has not answered" in ask(client, timeout=0.5).reason
        gc.collect()
        assert not [one for one in gc.get_objects() if type(one) is Call and one.event.id == "7"]
    assert len(read_topic(kafka, topics.events)) == 51
    assert own_threads() <= before
    with pytest.raises(InputError, match="the client is closed"):
        ask(client)


def test_undelivered_events_take_bounded_memory(proxy, kafka, topics, monkeypatch):
    monkeypatch.setattr(outbox, "BACKLOG_BYTES", 2**20)
    create_topics(kafka, topics)
    answering, row = threading.Event(), np.zeros(25_000, np.float32)
    with connect(proxy.kafka, topics) as client:
        proxy.edit("Produce", lambda _: answering.wait(PATIENCE))
        causes = [client.decide(n, row, timeout=0).cause for n in range(20)]
        answering.set()
        client.flush()
        assert ask(client, timeout=0).cause == "timeout"
    assert causes == 11 * ["timeout"] + 9 * ["undelivered"]
    assert len(read_topic(kafka, topics.events)) == 12


def test_a_lost_event_is_told_to_its_caller_or_else_by_flush(proxy, topics, caplog):
    create_topics(proxy.kafka, topics)
    with connect(proxy.kafka, topics) as client:
        proxy.fail("Produce", TopicAuthorizationFailedError)
        assert ask(client).cause == "undelivered"
    with connect(proxy.kafka, topics) as client:
        proxy.fail("Produce", TopicAuthorizationFailedError)
        ask(client, "b", timeout=0)
        with pytest.raises(InputError, match=r"1 message\(s\) not delivered; the first was b to"):
            client.flush()
    assert "lost after its timeout" in caplog.text


@slow
def test_an_event_that_is_too_large_says_what_it_needs(kafka, topics):
    create_topics(kafka, topics, events=limited(2000))
    with connect(kafka, topics) as client:
        answer = client.decide("a", row := np.ones(1000, np.float32), timeout=PATIENCE)
        assert answer.cause == "undelivered"
        reconfigure(kafka, topics.events, {"max.message.bytes": answer.reason.split()[-3]})
        client.decide("a", row, timeout=0)
    assert len(read_topic(kafka, topics.events)) == 1


@slow
def test_it_starts_over_after_a_fatal_error(proxy, kafka, topics, caplog):
    create_topics(kafka, topics)
    with connect(proxy.kafka, topics) as client:
        proxy.fail("Produce", OutOfOrderSequenceNumberError)
        assert ask(client).cause == "undelivered"
        wait_until(lambda: "connects again" in caplog.text)
        ask(client, "b", timeout=0)
    assert len(read_topic(kafka, topics.events)) == 1


@slow
def test_a_missing_topic_is_named_and_awaited(kafka, topics):
    create_topics(kafka, topics, decisions=None)
    with connect(kafka, topics, connect_timeout="2s") as client:
        with pytest.raises(InputError, match=f"Kafka has no topic {topics.decisions}"):
            client.connect()
        assert topics.decisions in ask(client, timeout=0.01).reason
        arrived(kafka, topics, 1)
        ensure_topics(kafka, topics)
        client.connect()


def test_a_client_that_is_dropped_delivers_and_ends_its_threads(kafka, topics):
    create_topics(kafka, topics)
    before = own_threads()
    ask(connect(kafka, topics), timeout=0)
    gc.collect()
    wait_until(lambda: own_threads() <= before)
    assert len(read_topic(kafka, topics.events)) == 1


def test_closing_ends_the_wait(kafka, topics):
    create_topics(kafka, topics)
    with ThreadPoolExecutor() as pool:
        with connect(kafka, topics) as client:
            waiting = pool.submit(ask, client)
            arrived(kafka, topics, 1)
        assert waiting.result().reason == "the client was closed meanwhile"


def test_bad_arguments_send_nothing(kafka, topics):
    create_topics(kafka, topics)
    with connect(kafka, topics) as client:
        for timeout in (-1, None, "50ms", float("nan"), float("inf")):
            with pytest.raises(InputError, match="timeout must be a number of seconds"):
                ask(client, timeout=timeout)
        with pytest.raises(InputError, match="give either features or scores"):
            client.decide("a")
    assert not read_topic(kafka, topics.events)
    with pytest.raises(InputError, match=r"schema_registry: .*unknown field `address`"):
        connect(kafka, topics, schema_registry={"address": "x"})


@slow
def test_a_broker_that_is_gone_gives_fallbacks_and_a_failed_flush(proxy, topics, monkeypatch):
    monkeypatch.setattr(outbox, "RETRY_SECONDS", 1)
    create_topics(proxy.kafka, topics)
    client = connect(proxy.kafka, topics, connect_timeout="1s")
    proxy.close()
    assert ask(client, timeout=0.01).cause == "timeout"
    with pytest.raises(InputError, match="cannot read decisions: Kafka does not answer"):
        client.connect()
    with pytest.raises(InputError, match="not delivered; the first was a to"):
        client.close()


def test_on_the_embedded_broker(topics):
    with embedded_broker() as kafka, connect(kafka, topics) as client, ThreadPoolExecutor() as pool:
        producer, waiting = Producer(librdkafka_config(kafka)), pool.submit(ask, client)
        arrived(kafka, topics, 1)
        answer = decision("a", 0, "block")
        answer.offsets.partition = read_topic(kafka, topics.events)[0].partition
        producer.produce(topics.decisions, msgspec.json.encode(answer), "default")
        assert waiting.result() == answer


@slow
@pytest.mark.parametrize("login", ["password", "token", "token through a callback"])
def test_behind_tls_and_a_login(secured_kafka, topics, login, monkeypatch):
    monkeypatch.setattr(TokenProvider, "gives_jwts", login == "token")
    plain = KafkaSettings(bootstrap_servers=secured_kafka.address, connect_timeout="30s")
    create_topics(plain, topics)
    producer = Producer(librdkafka_config(plain))
    with TokenEndpoint(secured_kafka) as endpoint, ThreadPoolExecutor() as pool:
        table = secured_kafka.security() if login == "password" else endpoint.login()
        secured = replace(plain, bootstrap_servers=table.pop("bootstrap_servers"))
        with connect(secured, topics, **table) as client:
            waiting = pool.submit(ask, client)
            arrived(plain, topics, 1)
            publish(producer, topics, "a", 0, "block")
            assert waiting.result().action == "block"

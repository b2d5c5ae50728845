import gc
import json
import subprocess
import sys
from collections import defaultdict

import pytest
from kafka.errors import TopicAuthorizationFailedError

from producers import InputError
from tests.support.brokers import read_topic
from tests.support.topics import connect, create_topics

pytestmark = pytest.mark.usefixtures("apache_kafka")


def test_each_process_delivers_its_own_messages_once(kafka, topics):
    create_topics(kafka, topics)
    service = [sys.executable, "-W", "ignore::DeprecationWarning", "-m"]
    service += ["tests.producers.kafka.forking", kafka.bootstrap_servers, *topics.names[:2]]
    result = subprocess.run(service, capture_output=True, text=True, timeout=90)
    assert (result.returncode, result.stderr) == (0, "")
    arrived = defaultdict(list)
    for record in read_topic(kafka, topics.events):
        arrived[record.key.decode()].append(int(json.loads(record.value)["id"]))
    senders = ["before", "during", "after", "closes", "child", "grandchild", "multiprocessing"]
    senders += ["thread-0", "thread-1", "thread-2", "main thread", "late thread"]
    assert arrived == {key: list(range(50)) for key in senders}


def test_a_client_that_is_never_closed_says_what_it_lost(proxy, topics, caplog):
    create_topics(proxy.kafka, topics)
    client = connect(proxy.kafka, topics)
    proxy.fail("Produce", TopicAuthorizationFailedError)
    client.event("a", [1])
    del client
    gc.collect()
    assert "lost messages: '1 message(s) not delivered; the first was a to" in caplog.text


def test_a_closed_client_stays_closed(kafka, topics):
    create_topics(kafka, topics)
    with connect(kafka, topics) as client:
        client.close()
        client.flush()
    with pytest.raises(InputError, match="the client is closed"):
        client.event("a", [1])

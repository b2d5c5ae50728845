"""Topics with chosen settings on Apache Kafka, and a client for them."""

import time
import uuid
from contextlib import closing

import msgspec
from confluent_kafka import Producer
from kafka import KafkaConsumer
from kafka.admin import ConfigResource

from boltzflow import Client
from producers.kafka.connection import librdkafka_config, open_admin
from producers.kafka.topics import topic_configs

_ROLES = ("events", "labels", "decisions", "outcomes", "dead_letters")


def connect(kafka, topics, **options):
    names = {"events_topic": topics.events, "labels_topic": topics.labels}
    names |= {"decisions_topic": topics.decisions, "dead_letters_topic": topics.dead_letters}
    own = {"embedded": kafka.embedded, "connect_timeout": kafka.connect_timeout}
    return Client(kafka.bootstrap_servers, **own | names | options)


def open_consumer(kafka, **options):
    """kafka-python's, on a broker without security. It commits nothing."""
    return KafkaConsumer(
        bootstrap_servers=kafka.bootstrap_servers,
        api_version=(2, 3) if kafka.embedded else None,
        enable_auto_commit=False,
        **options,
    )


def create_topics(kafka, topics, **changes):
    """`changes` gives, by field of `topics`, what that topic is created with, or None for not."""
    wanted = {
        getattr(topics, role): {"num_partitions": 1} | change
        for role, change in ({role: {} for role in _ROLES} | changes).items()
        if change is not None
    }
    with closing(open_admin(kafka)) as admin:
        admin.create_topics(wanted, wait_for_metadata=True)


def limited(size):
    return {"configs": {"max.message.bytes": str(size)}}


def reconfigure(kafka, topic, configs):
    with closing(open_admin(kafka)) as admin:
        admin.alter_configs([ConfigResource("topic", topic, dict(configs))])
    deadline = time.monotonic() + 30
    while not topic_configs(kafka, [topic])[topic].items() >= configs.items():
        assert time.monotonic() < deadline


class Transactions:
    """Writes to partition 0 of any topics. Bytes go as they are, anything else as JSON."""

    def __init__(self, kafka):
        own = {"transactional.id": uuid.uuid4().hex, "retry.backoff.ms": 10, "linger.ms": 1}
        self._producer = Producer(librdkafka_config(kafka) | own)
        # It would otherwise look for its coordinator only after half a second.
        self._producer.list_topics("__transaction_state", 30)
        self._producer.init_transactions(30)

    def begin(self, messages):
        """`messages` has a list for each topic."""
        self._producer.begin_transaction()
        for topic, values in messages.items():
            self._producer.list_topics(topic, 30)
            for value in values:
                encoded = value if isinstance(value, bytes) else msgspec.json.encode(value)
                self._producer.produce(topic, encoded, partition=0)
        assert self._producer.flush(30) == 0

    def commit(self, messages):
        self.begin(messages)
        self._producer.commit_transaction(30)

    def abort(self, messages=None):
        """Without messages, the one that is open."""
        if messages:
            self.begin(messages)
        self._producer.abort_transaction(30)

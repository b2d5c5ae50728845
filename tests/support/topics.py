"""Topics with chosen settings on Apache Kafka, and a client for them."""

import time
from contextlib import closing

from kafka.admin import ConfigResource

from producers import Client
from producers.kafka.connection import open_admin
from producers.kafka.topics import topic_configs

_ROLES = ("events", "labels", "decisions", "outcomes", "dead_letters")


def connect(kafka, topics, **options):
    names = {"events_topic": topics.events, "labels_topic": topics.labels}
    own = {"embedded": kafka.embedded, "connect_timeout": kafka.connect_timeout}
    return Client(kafka.bootstrap_servers, **own | names | options)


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

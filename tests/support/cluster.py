"""Three brokers of Apache Kafka, whose topics have three replicas and need two in sync."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from confluent_kafka import KafkaException, Producer
from kafka import TopicPartition
from kafka.protocol.admin import ElectionType

from producers.kafka.connection import open_admin
from producers.kafka.settings import KafkaSettings
from tests.support.brokers import ApacheKafka

_REPLICATED = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "num.io.threads": 4,
}
_HEAL_SECONDS = 300


class Cluster:
    """`brokers` are by node id. Each is also a controller, so one can be down at a time."""

    def __init__(self, folder):
        self.brokers = {
            node: ApacheKafka(folder / f"broker-{node}", properties=_REPLICATED | {"node.id": node})
            for node in (1, 2, 3)
        }
        voters = (f"{node}@{one.controller_address}" for node, one in self.brokers.items())
        quorum = {"controller.quorum.voters": ",".join(voters)}
        for broker in self.brokers.values():
            broker.configure(quorum)
        self.address = ",".join(broker.address for broker in self.brokers.values())
        self.kafka = KafkaSettings(bootstrap_servers=self.address, connect_timeout="120s")

    def __enter__(self):
        try:
            self.start(*self.brokers)
        except BaseException:
            self.__exit__()
            raise
        quiet = {"log_level": 0, "reconnect.backoff.max.ms": 500}
        self._metadata = Producer({"bootstrap.servers": self.address} | quiet)
        return self

    def __exit__(self, *_):
        self._metadata = None
        for broker in self.brokers.values():
            if broker.process:
                broker.kill()

    def start(self, *nodes):
        with ThreadPoolExecutor() as pool:
            list(pool.map(ApacheKafka.start, [self.brokers[node] for node in nodes]))

    def wait_for(self, condition):
        """Until `condition` holds of the topics' partitions, by topic. Returns those."""
        deadline = time.monotonic() + _HEAL_SECONDS
        while time.monotonic() < deadline:
            with suppress(KafkaException):
                topics = self._metadata.list_topics(timeout=2).topics
                if condition(found := {name: one.partitions for name, one in topics.items()}):
                    return found
            time.sleep(0.1)
        raise TimeoutError("the cluster did not get there")

    def move(self, topics, nodes):
        """Make these the replicas of the topics' one partition."""
        with closing(open_admin(self.kafka)) as admin:
            admin.alter_partition_reassignments({TopicPartition(one, 0): nodes for one in topics})
        self.wait_for(lambda now: all({*now[one][0].isrs} == {*nodes} for one in topics))

    def elect_uncleanly(self, topics):
        with closing(open_admin(self.kafka)) as admin:
            admin.elect_leaders(ElectionType.UNCLEAN, {topic: [0] for topic in topics})

    def in_sync(self):
        return self.wait_for(
            lambda topics: all(
                one.leader > 0 and len(one.isrs) == len(one.replicas)
                for partitions in topics.values()
                for one in partitions.values()
            )
        )

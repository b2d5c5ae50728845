"""How long `explain` searches a topic of millions, against reading the topic with no search.

python -m benchmarks.explain HOST:PORT [--decisions N]
"""

import argparse
import time
import uuid
from collections.abc import Callable
from contextlib import closing

import msgspec
from confluent_kafka import Producer

from flows.kafka.topic_reader import TopicReader
from flows.messages import VERSION, Decision, Offsets, Outcome, Versions
from flows.operations.lookup import find_history
from flows.settings.tree import Settings
from producers.kafka.connection import librdkafka_config, open_admin
from producers.kafka.settings import KafkaSettings, TopicSettings
from producers.kafka.topics import ensure_topics, partition_of
from producers.messages.times import duration, now

PARTITIONS = 4
KEYS = [f"tenant-{number}" for number in range(16)]
SPAN = duration("1d")


def fill(settings: Settings, count: int) -> None:
    """A day of decisions with three scores, and an outcome for each but the newest tenth."""
    producer = Producer(librdkafka_config(settings.kafka) | {"linger.ms": 50})
    homes = [partition_of(key, PARTITIONS) for key in KEYS]
    versions, start = Versions("0" * 12, "1" * 12, "2" * 12), now() - SPAN
    chances, scores = {"allow": 1.0, "block": 0.0}, [1 / 3, 1 / 7, 1 / 11]
    for n in range(count):
        home, moment = homes[n % len(KEYS)], start + n * SPAN // count
        event = VERSION, f"event-{n}", KEYS[n % len(KEYS)], moment
        action, offsets = ("allow", chances, scores), Offsets(home, n, n)
        decision = Decision(*event, *action, "allow", "threshold", versions, offsets)
        messages: dict[str, object] = {settings.topics.decisions: decision}
        if n < 0.9 * count:
            label = moment, 0, versions.job, n, "labelled", "0"
            messages[settings.topics.outcomes] = Outcome(
                *event, *label, *action, 0.0, "allow", 0.0, 1.0
            )
        for topic, message in messages.items():
            producer.produce(topic, msgspec.json.encode(message), partition=home, timestamp=moment)
        if n % 20_000 == 0:
            producer.flush()
    producer.flush()


def read_all(settings: Settings) -> None:
    topic = settings.topics.decisions
    with closing(TopicReader(settings.kafka, [topic])) as reader:
        for _ in reader.read_topic(topic):
            pass


def timed(work: Callable[..., object], *arguments: object) -> tuple[float, float, object]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work(*arguments)
    return time.perf_counter() - wall, time.process_time() - cpu, result


def measure(settings: Settings, count: int) -> None:
    wall, whole, _ = timed(read_all, settings)
    print(f"{'only reading the decisions':<28}{wall:6.1f} s {whole:6.1f} CPU s")
    for title, name, key in (
        ("a recent event", f"event-{count - 1000}", None),
        ("the oldest, with --key", "event-0", KEYS[0]),
        ("the oldest", "event-0", None),
    ):
        wall, cpu, history = timed(find_history, settings, name, key)
        assert [decision.id for decision in history.decisions] == [name]
        print(f"{title:<28}{wall:6.1f} s {cpu:6.1f} CPU s {cpu / whole:6.2f} of that")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "brokers", help="an Apache Kafka, on which five topics are made and deleted"
    )
    parser.add_argument("--decisions", type=int, default=2_000_000)
    arguments = parser.parse_args()
    kafka = KafkaSettings(bootstrap_servers=arguments.brokers, connect_timeout="30s")
    roles, prefix = TopicSettings.__struct_fields__[:5], uuid.uuid4().hex[:10]
    topics = TopicSettings(**{role: f"{prefix}-{role}" for role in roles}, partitions=PARTITIONS)
    settings = Settings(kafka=kafka, topics=topics)
    ensure_topics(kafka, topics)
    try:
        fill(settings, arguments.decisions)
        measure(settings, arguments.decisions)
    finally:
        with closing(open_admin(kafka)) as admin:
            admin.delete_topics(list(topics.names))


if __name__ == "__main__":
    main()

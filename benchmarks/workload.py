"""Models, rows and topics for the benchmarks of the whole job."""

import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path

import numpy as np
from confluent_kafka import Producer
from msgspec.structs import replace

from benchmarks import cores
from benchmarks.ember_size import ember_size
from benchmarks.scoring import ROWS, table_rows
from flows.settings.tree import Settings
from learners.classifiers.scorer import load_scorer
from producers.kafka.connection import librdkafka_config, open_admin
from producers.kafka.settings import KafkaSettings
from producers.kafka.topics import ensure_topics
from producers.messages.formats import Header, binary_event
from tests.support.brokers import ApacheKafka, unique_topics

LABEL_DELAY = 500
"""In events."""


def add_arguments(parser):
    parser.add_argument("models", nargs="?", type=Path, help="binary models; else EMBER's size")
    parser.add_argument("table", nargs="?", type=Path, help="rows for them")


@contextmanager
def open_workload(arguments, pinned=False):
    """On an Apache Kafka of its own, unless TEST_KAFKA names one.

    If `pinned`, that broker and this thread keep off the flows' core.
    """
    if arguments.models and not arguments.table:
        sys.exit("Give a table of rows with the models.")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        address = os.environ.get("TEST_KAFKA")
        if pinned:
            stack.enter_context(cores.on(cores.OTHERS))
            print(cores.describe(own_broker=not address), flush=True)
        with ThreadPoolExecutor() as pool:
            if not address:
                starting = pool.submit(
                    stack.enter_context, ApacheKafka(folder / "kafka", heap="1g")
                )
            with cores.on(cores.FLOW) if pinned else nullcontext():
                loaded = _load(arguments.models, arguments.table)
            address = address or starting.result().address
        kafka = KafkaSettings(bootstrap_servers=address, connect_timeout="30s")
        yield stack.enter_context(closing(Workload(kafka, folder, *loaded)))


def _load(models, table):
    models, rows = (models, None) if models else ember_size(ROWS)
    scorer = load_scorer(models)
    return models, scorer, table_rows(table, scorer) if rows is None else rows


class Workload:
    def __init__(self, kafka, folder, models, scorer, rows):
        self.kafka, self.folder = kafka, folder
        self.models, self.scorer, self.rows = models, scorer, rows
        chances = self.scorer.score(self.rows)[0][:, :, 1].mean(axis=1)
        self._labels = (np.random.default_rng(0).random(ROWS) < chances**0.5).astype(int).tolist()
        # At the default linger of 5 ms. With none, the broker fills a core and its queue is timed.
        self.producer = Producer(librdkafka_config(kafka) | {"log_level": 3})
        self._made = set()

    def new_topics(self, partitions=1, inputs=None):
        """With `inputs`, only the output topics are new."""
        topics = unique_topics(partitions)
        if inputs:
            topics = replace(topics, events=inputs.events, labels=inputs.labels)
        ensure_topics(self.kafka, topics)
        self._made |= {*topics.names, topics.control_name, Settings(topics=topics).relay_topic}
        return topics

    def filled_topics(self, events, *, keys=1, partitions=1, as_json=False, start=0):
        """Events are a millisecond apart, from the time `start` on."""
        topics = self.new_topics(partitions)
        for number in range(events + LABEL_DELAY):
            if number < events:
                self.send_event(topics, number, keys, as_json, start)
            if number >= LABEL_DELAY:
                self.send_label(topics, number - LABEL_DELAY, keys, start)
            if number % 4096 == 0:
                self.producer.flush()
        self.producer.flush()
        return topics

    def send_event(self, topics, number, keys=1, as_json=False, start=0, producer=None):
        name, key, row = f"{number:064x}", f"key{number % keys}", self.rows[number % ROWS]
        if as_json:
            value = json.dumps(
                {"id": name, "key": key, "time": start + number, "features": row.tolist()}
            )
        else:
            value = binary_event(Header(name, key, start + number), row.data)
        producer = self.producer if producer is None else producer
        producer.produce(topics.events, value, key, number % keys % topics.partitions)

    def send_label(self, topics, number, keys=1, start=0):
        key, label = f"key{number % keys}", self._labels[number % ROWS]
        value = {
            "id": f"{number:064x}",
            "key": key,
            "time": start + number + LABEL_DELAY,
            "label": label,
        }
        self.producer.produce(
            topics.labels, json.dumps(value), key, number % keys % topics.partitions
        )

    def close(self):
        self.producer.close()
        with closing(open_admin(self.kafka)) as admin:
            admin.delete_topics(list(self._made & set(admin.list_topics())))

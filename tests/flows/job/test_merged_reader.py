import time
from contextlib import closing

from flows.codecs.decoding import Decoder
from flows.job.merged_reader import MergedReader, TimeOrder
from flows.kafka.config import consumer_config
from flows.kafka.reader import Reader
from flows.processor import Processor
from learners.engine.engine import Engine
from learners.state.store import MemoryStore
from producers.kafka.topics import ensure_topics
from tests.support.engine import SECRETS, setup_from
from tests.support.job_outputs import publish
from tests.support.jobs import wait_until


def test_what_arrives_during_decoding_holds_back_nothing_older(kafka, topics, monkeypatch):
    ensure_topics(kafka, topics)
    # Under steady traffic no fetch comes back empty, so the end is never reported.
    steady = consumer_config(kafka) | {"enable.partition.eof": False}
    monkeypatch.setattr("flows.kafka.consumer.consumer_config", lambda *_: steady)
    reader, decode = Reader(kafka, topics.events, 0, 0), Decoder.events

    def arrive(numbers):
        events = [{"id": str(number), "time": number, "scores": [0.5]} for number in numbers]
        publish(kafka, topics.events, events)
        wait_until(lambda: reader.high > numbers[-1])

    def decode_under_traffic(decoder, values, stamp):
        if values:
            arrive([reader.high])
        return decode(decoder, values, stamp)

    monkeypatch.setattr(Decoder, "events", decode_under_traffic)
    no_labels = Reader(kafka, topics.labels, 0, 0, end=0)
    setup = setup_from()
    processor = Processor(setup, Engine(setup.engine, MemoryStore(), SECRETS), "job", 0)
    with closing(MergedReader(processor, reader, no_labels)) as inflow:
        arrive(range(20))
        # The end is known a moment before its messages can be read.
        time.sleep(1)
        assert len(TimeOrder(inflow, 0, None).take().events.values) == 20
